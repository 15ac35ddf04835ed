package atomicbucket_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
)

const year = 365 * 24 * time.Hour

func newBucket(t *testing.T, rate weir.Rate, burst int) (*atomicbucket.Bucket, *time.Duration) {
	t.Helper()
	now := new(time.Duration)
	b, err := atomicbucket.New(atomicbucket.Config{Rate: rate, Burst: burst, Clock: func() time.Duration { return *now }})
	require.NoError(t, err)
	return b, now
}

func reserveTokens(t *testing.T, b *atomicbucket.Bucket, count int) (all []atomicbucket.Reservation) {
	t.Helper()
	for range count {
		r, err := b.Reserve(1, weir.Never)
		require.NoError(t, err)
		all = append(all, r)
	}
	return all
}

func TestReservationCancelInReverseOrderRefundsAll(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(60), 1)
	for _, r := range slices.Backward(reserveTokens(t, b, 3)) {
		r.Cancel()
		r.Cancel()
	}
	assert.Equal(t, []bool{true, false}, []bool{b.Allow(), b.Allow()})
}

func TestReservationCancelBeforeLaterOneRefundsNothing(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(1), 1)
	all := reserveTokens(t, b, 3)
	for i, r := range all {
		assert.Equal(t, time.Duration(i)*time.Second, r.Delay())
	}
	all[1].Cancel()
	assert.Equal(t, 3*time.Second, reserveTokens(t, b, 1)[0].Delay())
}

func TestReservationCopyCancelsOnlyOnce(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(1), 1)
	first := reserveTokens(t, b, 1)[0]
	duplicate := first
	first.Cancel()
	reserveTokens(t, b, 1)
	duplicate.Cancel()
	assert.False(t, b.Allow())
}

func TestReservationCancelAfterReconfigureRefundsNothing(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(1), 1)
	r := reserveTokens(t, b, 2)[1]
	require.NoError(t, b.Reconfigure(b.Config()))
	r.Cancel()
	assert.Equal(t, time.Second, r.Delay())
	assert.Equal(t, 2*time.Second, b.Peek(1).RetryAfter)
}

func TestReserveFailureAcquiresNothing(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(1), 1)
	_, err := b.Reserve(1, -time.Second)
	require.NoError(t, err, "no wait was needed")
	for n, expected := range map[int]error{1: weir.ErrDeadline, 2: weir.ErrCost, -1: weir.ErrCost} {
		r, err := b.Reserve(n, time.Second-1)
		require.ErrorIs(t, err, expected)
		r.Cancel()
		assert.Zero(t, r.Delay())
	}
	atomicbucket.Reservation{}.Cancel()
	assert.Zero(t, atomicbucket.Reservation{}.Delay())
	assert.Equal(t, time.Second, b.Peek(1).RetryAfter)
}

func TestWaitsAndDebtAreCapped(t *testing.T) {
	b, now := newBucket(t, weir.Every(year), 1)
	assert.Equal(t, 20*year, reserveTokens(t, b, 21)[20].Delay())
	_, err := b.Reserve(1, weir.Never)
	require.ErrorIs(t, err, weir.ErrDeadline)

	*now = 30 * year
	for range 3 {
		b.Charge(math.MaxInt)
	}
	assert.Equal(t, 21*year, b.Peek(1).RetryAfter)
	b.Refund(math.MaxInt)
	assert.Equal(t, weir.Decision{Allowed: true, Remaining: 1}, b.Peek(1))
}

func TestChargeAndRefundIgnoreNegatives(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(10), 0)
	b.Charge(4)
	b.Charge(-1)
	b.Refund(math.MinInt)
	assert.Equal(t, 6, b.Peek(0).Remaining)
}

func TestAllowUpTo(t *testing.T) {
	b, now := newBucket(t, weir.PerSecond(10), 0)
	assert.Equal(t, []int{0, 0, 4, 6, 0}, []int{b.AllowUpTo(-1), b.AllowUpTo(0), b.AllowUpTo(4), b.AllowUpTo(math.MaxInt), b.AllowUpTo(1)})
	*now = 250 * time.Millisecond
	assert.Equal(t, 2, b.AllowUpTo(5))
	assert.Equal(t, 50*time.Millisecond, b.Peek(1).RetryAfter, "the half token stays")
}

func TestConfigFillsInDefaults(t *testing.T) {
	cfg := atomicbucket.Config{Rate: weir.PerSecond(7)}
	bucket, err := atomicbucket.New(cfg)
	require.NoError(t, err)
	sharded, err := atomicbucket.NewSharded(cfg)
	require.NoError(t, err)
	keyed, err := atomicbucket.NewKeyed[int](cfg, 1)
	require.NoError(t, err)
	cfg.Burst = 7
	assert.Equal(t, []atomicbucket.Config{cfg, cfg, cfg}, []atomicbucket.Config{bucket.Config(), sharded.Config(), keyed.Config()})
}

func TestControlsAllocateNothing(t *testing.T) {
	if testing.CoverMode() != "" {
		t.Skip("coverage counters stop Reserve from being inlined")
	}
	b, _ := newBucket(t, weir.PerSecond(10), 0)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		b.Charge(b.AllowUpTo(1))
		b.Refund(2)
		r, _ := b.Reserve(1, time.Second)
		r.Cancel()
	}))
}

func TestReservationCancelAfterRefund(t *testing.T) {
	b, _ := newBucket(t, weir.PerSecond(1), 10)
	b.Charge(4)
	r, err := b.Reserve(5, 0)
	require.NoError(t, err)
	b.Refund(1)
	r.Cancel()
	assert.Equal(t, 7, b.Peek(0).Remaining)
}

func TestKeyedReserve(t *testing.T) {
	keyed, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(1), Clock: func() time.Duration { return 0 }}, 10)
	require.NoError(t, err)
	require.True(t, keyed.Allow("a"))
	_, err = keyed.Reserve("a", 1, time.Second-1)
	require.ErrorIs(t, err, weir.ErrDeadline)
	reservation, err := keyed.Reserve("a", 1, time.Second)
	require.NoError(t, err)
	assert.Equal(t, time.Second, reservation.Delay())
	assert.True(t, keyed.Allow("b"))
	reservation.Cancel()
	assert.Equal(t, time.Second, keyed.Peek("a", 1).RetryAfter)

	reservation, err = keyed.Reserve("a", 1, time.Second)
	require.NoError(t, err)
	keyed.Reset("a")
	require.True(t, keyed.Allow("a"))
	reservation.Cancel()
	assert.False(t, keyed.Allow("a"), "Reset has already returned the reservation")
}
