package redislimit_test

import (
	"math/big"
	"time"

	"github.com/weir/weir"
)

// A model computes an algorithm in exact fractions. It shares no arithmetic with the scripts.
type model interface {
	// computeUsage returns the cost that counts at now, and a function that gives the
	// delay until that cost is at most target.
	computeUsage(now time.Duration) (usage int64, delayUntil func(target int64) time.Duration)
	// addUsage records cost n at now.
	addUsage(now time.Duration, n int)
}

// decideOnModel evaluates cost n against limit, and records an admission if acquire is set.
func decideOnModel(m model, limit int, now time.Duration, n int, acquire bool) weir.Decision {
	var d weir.Decision
	usage, delayUntil := m.computeUsage(now)
	switch {
	case n < 0 || n > limit:
		d.RetryAfter = weir.Never
	case n > 0 && usage+int64(n) > int64(limit):
		d.RetryAfter = delayUntil(int64(limit - n))
	default:
		d.Allowed = true
	}
	if d.Allowed && acquire && n > 0 {
		m.addUsage(now, n)
		usage, delayUntil = m.computeUsage(now)
	}
	d.Remaining, d.ResetAfter = int(max(0, int64(limit)-usage)), delayUntil(0)
	return d
}

func multiplyRatio(x *big.Rat, num, den int64) *big.Rat {
	return new(big.Rat).Mul(x, big.NewRat(num, den))
}

func floorRatio(x *big.Rat) int64 { return new(big.Int).Div(x.Num(), x.Denom()).Int64() }
func ceilRatio(x *big.Rat) int64  { return -floorRatio(new(big.Rat).Neg(x)) }

type bucketModel struct {
	rate      weir.Rate
	used      big.Rat
	updatedAt time.Duration
}

func (b *bucketModel) computeUsed(now time.Duration) *big.Rat {
	refilled := multiplyRatio(big.NewRat(int64(now-b.updatedAt), 1), int64(b.rate.Count), int64(b.rate.Per))
	if refilled.Cmp(&b.used) > 0 {
		return new(big.Rat)
	}
	return refilled.Sub(&b.used, refilled)
}

func (b *bucketModel) computeUsage(now time.Duration) (int64, func(int64) time.Duration) {
	used := b.computeUsed(now)
	return ceilRatio(used), func(target int64) time.Duration {
		excess := new(big.Rat).Sub(used, big.NewRat(target, 1))
		return time.Duration(ceilRatio(multiplyRatio(excess, int64(b.rate.Per), int64(b.rate.Count))))
	}
}

func (b *bucketModel) addUsage(now time.Duration, n int) {
	b.used.Add(b.computeUsed(now), big.NewRat(int64(n), 1))
	b.updatedAt = now
}

type windowModel struct {
	per     time.Duration
	buckets int64
	entries []windowModelEntry // oldest first
}

type windowModelEntry struct {
	expiry time.Duration
	cost   int64
}

func (w *windowModel) computeUsage(now time.Duration) (int64, func(int64) time.Duration) {
	for len(w.entries) > 0 && w.entries[0].expiry <= now {
		w.entries = w.entries[1:]
	}
	var usage int64
	for _, entry := range w.entries {
		usage += entry.cost
	}
	return usage, func(target int64) (delay time.Duration) {
		for i, left := 0, usage; left > target; i++ {
			left -= w.entries[i].cost
			delay = w.entries[i].expiry - now
		}
		return delay
	}
}

func (w *windowModel) addUsage(now time.Duration, n int) {
	bucket := floorRatio(multiplyRatio(big.NewRat(int64(now), 1), w.buckets, int64(w.per)))
	expiry := ceilRatio(multiplyRatio(big.NewRat(bucket+w.buckets, 1), int64(w.per), w.buckets))
	w.entries = append(w.entries, windowModelEntry{time.Duration(expiry), int64(n)})
}
