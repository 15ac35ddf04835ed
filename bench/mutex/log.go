package mutex

import (
	"time"

	"github.com/weir/weir"
)

// Log is the baseline for logring.Log or, with a coarse granularity, for ringwindow.Sliding.
type Log struct {
	lockedLimiter
	entries
}

// NewLog returns a limiter with its full quota.
func NewLog(rate weir.Rate, granularity time.Duration, clock Clock) *Log {
	l := &Log{entries: newEntries(rate, granularity)}
	l.init(clock, &l.entries)
	return l
}

// Allow implements weir.Limiter.
func (l *Log) Allow() bool { return l.AllowN(1) }

// AllowN implements weir.Limiter.
func (l *Log) AllowN(n int) bool {
	l.mu.Lock()
	ok := l.tryAcquire(l.clock.now(), n)
	l.mu.Unlock()
	return ok
}

// entries is a queue of unexpired admissions. Admissions in one interval of length
// granularity share an entry. Each entry is removed once, in amortized constant time.
type entries struct {
	per, granularity time.Duration
	count, remaining int
	queue            []entry
	oldest, newest   int // indexes
	entryCount       int
}

type entry struct {
	expiry time.Duration
	cost   int
}

func newEntries(rate weir.Rate, granularity time.Duration) entries {
	size := min(int64(rate.Count), int64(rate.Per/granularity))
	return entries{per: rate.Per, granularity: granularity, count: rate.Count, remaining: rate.Count, queue: make([]entry, size), newest: -1}
}

func (e *entries) nextIndex(i int) int {
	if i+1 == len(e.queue) {
		return 0
	}
	return i + 1
}

func (e *entries) tryAcquire(now time.Duration, n int) bool {
	for e.entryCount > 0 && e.queue[e.oldest].expiry <= now {
		e.remaining += e.queue[e.oldest].cost
		e.oldest, e.entryCount = e.nextIndex(e.oldest), e.entryCount-1
	}
	if n > e.remaining || n == 0 {
		return n == 0
	}
	e.remaining -= n
	if e.entryCount > 0 && now+e.per < e.queue[e.newest].expiry+e.granularity {
		e.queue[e.newest].cost += n
		return true
	}
	if e.granularity > 1 {
		now -= now % e.granularity
	}
	e.newest, e.entryCount = e.nextIndex(e.newest), e.entryCount+1
	e.queue[e.newest] = entry{now + e.per, n}
	return true
}

func (e *entries) buildDecision(now time.Duration, n int) weir.Decision {
	d := weir.Decision{Allowed: n <= e.remaining, Remaining: e.remaining}
	if e.entryCount > 0 {
		d.ResetAfter = e.queue[e.newest].expiry - now
	}
	if n > e.count {
		d.RetryAfter = weir.Never
		return d
	}
	for i, remaining := e.oldest, e.remaining; remaining < n; i = e.nextIndex(i) {
		remaining, d.RetryAfter = remaining+e.queue[i].cost, e.queue[i].expiry-now
	}
	return d
}
