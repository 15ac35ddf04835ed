package mutex

import (
	"time"

	"github.com/weir/weir"
)

// Fixed is the baseline for ringwindow.Fixed.
type Fixed struct {
	lockedLimiter
	window
}

// NewFixed returns a limiter with its full quota.
func NewFixed(rate weir.Rate, clock Clock) *Fixed {
	l := &Fixed{window: newWindow(rate)}
	l.init(clock, &l.window)
	return l
}

// Allow implements weir.Limiter.
func (l *Fixed) Allow() bool { return l.AllowN(1) }

// AllowN implements weir.Limiter.
func (l *Fixed) AllowN(n int) bool {
	l.mu.Lock()
	ok := l.tryAcquire(l.clock.now(), n)
	l.mu.Unlock()
	return ok
}

type window struct {
	rate      weir.Rate
	end       time.Duration
	remaining int
}

func newWindow(rate weir.Rate) window { return window{rate: rate} }

func (w *window) tryAcquire(now time.Duration, n int) bool {
	if now >= w.end {
		w.end, w.remaining = now-now%w.rate.Per+w.rate.Per, w.rate.Count
	}
	if n > w.remaining {
		return false
	}
	w.remaining -= n
	return true
}

func (w *window) buildDecision(now time.Duration, n int) weir.Decision {
	d := weir.Decision{Allowed: n <= w.remaining, Remaining: w.remaining}
	if w.remaining < w.rate.Count {
		d.ResetAfter = w.end - now
	}
	if !d.Allowed {
		d.RetryAfter = w.end - now
	}
	return d
}
