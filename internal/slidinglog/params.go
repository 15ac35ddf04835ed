package slidinglog

import (
	"cmp"
	"fmt"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/fixedpoint"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
)

const (
	// maxEntries bounds a ring at 256 MiB.
	maxEntries     = 1 << 24
	defaultBuckets = 10

	// maxElapsed is when time stops, after 146 years, so that a sum of one unit per
	// nanosecond fits in 62 bits.
	maxElapsed = 1<<62 - 1
)

// A Limit is a validated configuration: Rate.Count in any Span consecutive buckets,
// which make up Rate.Per.
type Limit struct {
	Rate rate.Rate
	Span int64
}

// NewLogLimit returns the limit of a sliding log, whose buckets are nanoseconds.
func NewLogLimit(r rate.Rate) (Limit, error) {
	if err := validate.CheckWindow(r, validate.MaxRingTokensPerNanosecond); err != nil {
		return Limit{}, err
	}
	if r.Count > maxEntries && r != rate.Unlimited {
		return Limit{}, validate.NewFieldError("Rate.Count", r.Count, fmt.Sprintf("at most %d in a log, which takes 16 bytes for each", maxEntries))
	}
	return Limit{r, int64(r.Per)}, nil
}

// NewWindowLimit returns the limit of a sliding window.
func NewWindowLimit(r rate.Rate, buckets int) (Limit, error) {
	if err := validate.CheckWindow(r, validate.MaxRingTokensPerNanosecond); err != nil {
		return Limit{}, err
	}
	maxBuckets := int64(maxEntries)
	if r != rate.Unlimited {
		maxBuckets = min(maxBuckets, int64(r.Per))
	}
	if buckets < 0 || int64(buckets) > maxBuckets {
		return Limit{}, validate.NewFieldError("Buckets", buckets, fmt.Sprintf("from 1 to %d at %v", maxBuckets, r))
	}
	return Limit{r, cmp.Or(int64(buckets), min(defaultBuckets, maxBuckets))}, nil
}

// params is a Limit on a clock. It is immutable. All times in this package are
// nanoseconds since origin.
type params struct {
	clock  clock.Source
	origin time.Duration

	count           uint64
	maxFastPathCost uint64 // count, or 0 if unlimited
	per             int64
	maxTime         int64  // requests are evaluated no later
	bucketWidth     uint64 // rounded down
	// headState is stateOpen if a bucket's admissions share an entry, which they do
	// if that makes the ring smaller.
	headState   uint64
	hasBuckets  bool // longer than a nanosecond
	isUnlimited bool
	// generation orders the reconfigurations of a keyed limiter's tiers. epoch counts
	// those that forget all usage, by setting rate.Unlimited.
	generation, epoch uint32

	bucketsPerNanosecond fixedpoint.Ratio
	limit                Limit
}

func newParams(limit Limit, source clock.Source, origin time.Duration) *params {
	p := new(params)
	p.init(limit, source, origin)
	return p
}

func (p *params) init(limit Limit, source clock.Source, origin time.Duration) {
	p.clock, p.origin, p.limit, p.count, p.per = source, origin, limit, uint64(limit.Rate.Count), int64(limit.Rate.Per)
	p.isUnlimited = limit.Rate == rate.Unlimited
	if !p.isUnlimited {
		p.maxFastPathCost = p.count
	}
	p.maxTime = maxElapsed - p.per
	p.bucketWidth = uint64(p.per / limit.Span)
	p.hasBuckets = limit.Span != p.per
	if p.count > uint64(limit.Span) {
		p.headState = stateOpen
	}
	p.bucketsPerNanosecond = fixedpoint.NewRatio(uint64(limit.Span), uint64(p.per))
}

// withLimit returns the params for another limit on the same clock and in the same generation.
func (p *params) withLimit(limit Limit) *params {
	next := newParams(limit, p.clock, p.origin)
	next.generation, next.epoch = p.generation, p.epoch
	return next
}

// computeMaxSize returns the most slots that a ring needs: its live entries and the tail.
func (p *params) computeMaxSize() int {
	if p.isUnlimited {
		return 0
	}
	return int(min(p.count, uint64(p.limit.Span))) + 1
}

func (p *params) readTime() int64 { return int64(p.clock.Now() - p.origin) }

// computeExpiry returns when an admission at now expires.
func (p *params) computeExpiry(now int64) int64 {
	return int64(p.bucketsPerNanosecond.InverseCeil(p.bucketsPerNanosecond.Floor(uint64(now)))) + p.per
}

// getReportTime returns the time that a Decision's durations count from, for a
// request read at requestTime and evaluated at now. The two differ if another caller
// read the clock in between, or if a custom clock went backwards.
func (p *params) getReportTime(requestTime, now int64) int64 {
	if requestTime < now {
		return p.readReportTime(now)
	}
	return now
}

func (p *params) readReportTime(now int64) int64 {
	if !p.clock.IsCustom() {
		return now
	}
	return max(min(now, p.readTime()), -maxElapsed)
}

func (p *params) durationUntil(expiry, now int64) time.Duration {
	if expiry > p.maxTime {
		return decision.Never
	}
	return time.Duration(expiry - now)
}

// buildDecision returns the decision for a cost of n that is not acquired. The usage
// has all expired at resetAt, and enough of it for n at retryAt.
func (p *params) buildDecision(n int, used uint64, now, resetAt, retryAt int64) decision.Decision {
	d := decision.Decision{Remaining: int(p.count - min(used, p.count))}
	if used > 0 {
		d.ResetAfter = p.durationUntil(resetAt, now)
	}
	switch {
	case uint64(n) > p.count:
		d.RetryAfter = decision.Never
	case n > d.Remaining:
		d.RetryAfter = p.durationUntil(retryAt, now)
	default:
		d.Allowed = true
	}
	return d
}

func (p *params) decideUnlimited(n int) decision.Decision { return p.buildDecision(n, 0, 0, 0, 0) }
