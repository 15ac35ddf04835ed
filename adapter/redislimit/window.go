package redislimit

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir"
)

// A Window is a sliding or fixed window for each key, stored on the server. A cost is
// admitted if, added to the usage of the current bucket and the Buckets-1 before it,
// it is at most Rate.Count. Buckets count from the Unix epoch, so a fixed window of
// 24 hours starts at midnight UTC; see [WindowConfig.TimeZone] for calendar windows.
// A Window is safe for concurrent use.
type Window struct {
	limiter *limiter
	config  WindowConfig
}

// NewWindow returns a window on client's server. It does not connect, and fails only
// for an invalid config.
func NewWindow(client redis.UniversalClient, cfg WindowConfig) (*Window, error) {
	err := cfg.Validate()
	if err != nil {
		return nil, err
	}
	cfg = cfg.applyDefaults()
	algorithm, err := newWindowAlgorithm(cfg)
	if err != nil {
		return nil, wrapConfigError(err)
	}
	l, err := newLimiter(client, params{
		keys:      newKeyEncoder(cfg.KeyPrefix, "window", cfg.Name),
		rate:      cfg.Rate,
		quota:     cfg.Rate.Count,
		algorithm: algorithm,
		script:    windowScript,
		timeout:   cfg.Timeout,
		fallback:  cfg.Fallback,
		onOutage:  cfg.OnOutage,
	})
	if err != nil {
		return nil, err
	}
	return &Window{l, cfg}, nil
}

// Decide acquires n of key's quota if it fits. It fails as [Bucket.Decide] does.
func (w *Window) Decide(ctx context.Context, key string, n int) (weir.Decision, error) {
	return w.limiter.decideCost(ctx, key, n, modeAcquire)
}

// Peek returns the Allowed and RetryAfter that Decide would, but acquires nothing.
func (w *Window) Peek(ctx context.Context, key string, n int) (weir.Decision, error) {
	return w.limiter.decideCost(ctx, key, n, modePeek)
}

// WaitN blocks until it has acquired n of key's quota. Its order and its errors are
// those of [Bucket.WaitN].
func (w *Window) WaitN(ctx context.Context, key string, n int) error {
	return w.limiter.waitForCost(ctx, key, n)
}

// Reset clears key's usage. It fails as [Bucket.Reset] does.
func (w *Window) Reset(ctx context.Context, key string) error {
	return w.limiter.resetKey(ctx, key, "reset")
}

// Config returns the config in force, with defaults applied.
func (w *Window) Config() WindowConfig { return w.config }

func newWindowAlgorithm(cfg WindowConfig) (algorithm, error) {
	calendar, err := cfg.toFixedConfig().LoadCalendar()
	if err != nil {
		return nil, stripPackagePrefix(err)
	}
	quota, bucketCount := int64(cfg.Rate.Count), int64(cfg.Buckets)
	if calendar != nil && bucketCount == 1 {
		c := &calendarWindow{findWindow: calendar.FindWindow, quota: quota}
		c.updateLimitArg(time.Now().UnixMicro())
		return c, nil
	}
	slide := newRationalRate(cfg.Buckets, cfg.Rate)
	return &slidingWindow{slide, bucketCount, encodeWords(slide.num, slide.den, quota, bucketCount, 0, 0)}, nil
}

// The indexes of the remaining words in the reply of window.lua.
const (
	windowCalendarEnd = replyExtra
	windowEntries     = replyExtra + 1 // a time and a cost for each bucket in use, oldest first
)

type slidingWindow struct {
	slide       rationalRate
	bucketCount int64
	limitArg    any
}

func (s *slidingWindow) getLimitArg() any         { return s.limitArg }
func (s *slidingWindow) updateLimitArg(int64) any { return s.limitArg }

func (s *slidingWindow) computeDelay(r reply, remaining, required int64) time.Duration {
	// If the entries release too little, the rest is claimed or was acquired at the reply's time.
	blockingTime := r.getWord(replyTime)
	for i := windowEntries; i < r.countWords(); i += 2 {
		remaining += r.getWord(i + 1)
		if remaining >= required {
			blockingTime = r.getWord(i)
			break
		}
	}
	return computeTimeUntil(r, blockingTime) + s.slide.computeDuration(s.bucketCount, s.slide.computePhase(blockingTime))
}

// A calendarWindow is a fixed window between civil boundaries. The server has no time
// zone data, so each command carries an interval. If the server's time is outside it,
// the script returns that time, and the command is resent with the right interval.
type calendarWindow struct {
	findWindow func(time.Time) (start, end time.Time)
	quota      int64
	limitArg   atomic.Value // for the server's latest known time
}

func (c *calendarWindow) getLimitArg() any { return c.limitArg.Load() }

func (c *calendarWindow) updateLimitArg(serverTime int64) any {
	start, end := c.findWindow(time.UnixMicro(serverTime))
	var limitArg any = encodeWords(1, 1, c.quota, 1, start.UnixMicro(), end.UnixMicro())
	c.limitArg.Store(limitArg)
	return limitArg
}

func (c *calendarWindow) computeDelay(r reply, _, _ int64) time.Duration {
	return computeTimeUntil(r, r.getWord(windowCalendarEnd))
}

// computeTimeUntil returns the time from the server's clock in r to the Unix microsecond at.
func computeTimeUntil(r reply, at int64) time.Duration {
	return convertMicroseconds(at - r.getWord(replyTime) + r.getWord(replyLag))
}
