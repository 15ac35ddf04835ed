package refmodel

import (
	"slices"
	"time"

	"github.com/weir/weir"
)

// Window is the sliding window, represented by its admissions. With one bucket
// it is the fixed window, and with a bucket for each nanosecond the sliding log.
type Window struct {
	rate     weir.Rate
	buckets  int64
	admitted []admission // oldest first
}

type admission struct {
	bucket int64
	cost   int
}

// NewWindow returns an empty sliding window.
func NewWindow(rate weir.Rate, buckets int) Window {
	return Window{rate: rate, buckets: int64(buckets)}
}

// NewLog returns an empty sliding log.
func NewLog(rate weir.Rate) Window { return Window{rate: rate, buckets: int64(rate.Per)} }

// listUnexpired returns the bucket index of now and the admissions still in the
// window. A timestamp before the latest admission is clamped to that admission.
func (w Window) listUnexpired(now time.Duration) (int64, []admission) {
	bucket := floor(mul(newRational(now, 1), newRational(w.buckets, int64(w.rate.Per))))
	if len(w.admitted) > 0 {
		bucket = max(bucket, w.admitted[len(w.admitted)-1].bucket)
	}
	unexpired := w.admitted
	for len(unexpired) > 0 && unexpired[0].bucket <= bucket-w.buckets {
		unexpired = unexpired[1:]
	}
	return bucket, unexpired
}

// computeExpiry returns the time at which a leaves the window.
func (w Window) computeExpiry(a admission) time.Duration {
	return time.Duration(ceil(mul(newRational(a.bucket+w.buckets, 1), newRational(w.rate.Per, w.buckets))))
}

// Peek implements Model.
func (w Window) Peek(now time.Duration, n int) weir.Decision {
	var d weir.Decision
	_, unexpired := w.listUnexpired(now)
	remaining := w.rate.Count
	for _, a := range unexpired {
		remaining -= a.cost
	}
	if len(unexpired) > 0 {
		d.ResetAfter = w.computeExpiry(unexpired[len(unexpired)-1]) - now
	}
	d.Remaining = max(0, remaining)
	switch {
	case n < 0 || n > w.rate.Count:
		d.RetryAfter = weir.Never
	case n > d.Remaining:
		for remaining+unexpired[0].cost < n {
			remaining, unexpired = remaining+unexpired[0].cost, unexpired[1:]
		}
		d.RetryAfter = w.computeExpiry(unexpired[0]) - now
	default:
		d.Allowed = true
	}
	return d
}

// Acquire implements Model.
func (w Window) Acquire(now time.Duration, n int) Model {
	bucket, unexpired := w.listUnexpired(now)
	w.admitted = append(slices.Clip(unexpired), admission{bucket, n})
	return w
}

// Refund implements Model. It removes the latest admissions first.
func (w Window) Refund(_ time.Duration, n int) Model {
	w.admitted = slices.Clone(w.admitted)
	for last := len(w.admitted) - 1; last >= 0 && n > 0; last-- {
		refunded := min(n, w.admitted[last].cost)
		n -= refunded
		w.admitted[last].cost -= refunded
		if w.admitted[last].cost == 0 {
			w.admitted = w.admitted[:last]
		}
	}
	return w
}

// Reconfigure implements Model.
func (w Window) Reconfigure(_ time.Duration, rate weir.Rate, _ int) Model {
	w.rate = rate
	return w
}

// Withdraw returns the window without a cost of n that was admitted at admittedAt.
func (w Window) Withdraw(admittedAt time.Duration, n int) Window {
	bucket := floor(mul(newRational(admittedAt, 1), newRational(w.buckets, int64(w.rate.Per))))
	if index := slices.Index(w.admitted, admission{bucket, n}); index >= 0 {
		w.admitted = slices.Delete(slices.Clone(w.admitted), index, index+1)
	}
	return w
}
