package conformance

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
)

// A rejectsAfterPeek is a limiter from another module that rejects rejectionCount
// requests that its Peek allowed, with no RetryAfter.
type rejectsAfterPeek struct {
	weir.Limiter
	rejectionCount int
}

func (r *rejectsAfterPeek) AllowN(n int) bool { return r.Decide(n).Allowed }

func (r *rejectsAfterPeek) Decide(int) weir.Decision {
	r.rejectionCount--
	return weir.Decision{Allowed: r.rejectionCount < 0}
}

func TestAllRollsBackWhenLastMemberRejects(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		hourly := s.newMember(t, newLimit(400, time.Hour)).Limiter
		limiter := weir.All(&rejectsAfterPeek{weir.All(), 5}, hourly)
		assert.False(t, limiter.AllowN(3))
		assert.False(t, limiter.Decide(400).Allowed)
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: 400}, hourly.Peek(400))
		assert.Positive(t, measureWait(t, limiter, 399))
		assert.Equal(t, 1, countAdmitted(hourly, 5))
	})
}

func TestAllKeepsFirstMemberWhenSecondIsTakenAfterPeek(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		global := s.newMember(t, newLimit(1, time.Hour)).Limiter
		// The first member's clock runs another caller between the peek and the acquisition.
		var isArmed bool
		// It is keyed, so that it is acquired first.
		keys, err := keyedFixtures[token].keyed(newLimit(1, time.Hour), func() time.Duration {
			if isArmed {
				global.Allow()
			}
			return 0
		}, 1)
		require.NoError(t, err)
		hourly := weir.BindKey[string](keys, "key")
		isArmed = true
		assert.False(t, weir.All(hourly, global).Decide(1).Allowed)
		assert.True(t, hourly.Allow())
	})
}

// A ring's rollback copies it, and so would allocate.
func TestAllDoesNotRollBackWithoutRace(t *testing.T) {
	if atomics.PairAllocates {
		t.Skip("every admission to a ring allocates on this platform")
	}
	forEachLimiterInBubble(t, singleFixtures, func(t *testing.T, s fixture) {
		ample, scarce := s.newLimiter(t, newLimit(100, time.Second)), s.newLimiter(t, newLimit(10, time.Second))
		limiter, random := weir.All(ample, scarce), rand.New(rand.NewPCG(1, 2))
		rejectedCount := 0
		assert.Zero(t, testing.AllocsPerRun(1, func() {
			for call := range 2000 {
				time.Sleep(time.Duration(random.Int64N(int64(time.Second) / int64(2+call/100%2*40))))
				if !limiter.Allow() {
					rejectedCount++
				}
			}
		}))
		assert.Positive(t, rejectedCount)
	})
}

func TestCombinedDecisionsDoNotAllocate(t *testing.T) {
	if atomics.PairAllocates {
		t.Skip("every admission of a key allocates on this platform")
	}
	forEachLimiterInBubble(t, keyedFixtures, func(t *testing.T, s fixture) {
		keys, err := s.keyed(newLimit(1e6, time.Second), nil, 10)
		require.NoError(t, err)
		mapped := weir.MapKey[string, string](keys, func(key string) string { return key[1:] })
		for _, member := range []weir.Keyed[string]{mapped, weir.Select(func(string) weir.Keyed[string] { return mapped })} {
			limiter, results := weir.AllKeyed(member, weir.AnyKey[string](s.newMember(t, newLimit(1e6, time.Second)).Limiter)), make([]weir.PolicyDecision, 0, 2)
			assert.Zero(t, testing.AllocsPerRun(10, func() {
				limiter.Allow("key")
				limiter.Decide("key", 1)
				limiter.Peek("key", 1)
				weir.DecideEach(results, limiter, "key", 1)
			}))
		}
	}, token, fixed)
}

func TestAllCountsRepeatedMemberTogether(t *testing.T) {
	forEachLimiterInBubble(t, allFixtures, func(t *testing.T, s fixture) {
		once := s.newMember(t, newLimit(3, time.Hour)).Limiter
		twice := weir.All(once, once)
		assert.Equal(t, weir.Decision{Remaining: 3, RetryAfter: weir.Never}, twice.Peek(2))
		assert.Equal(t, twice.Peek(2), twice.Decide(2))
		require.True(t, twice.Allow())
		assert.False(t, twice.Allow())
		assert.Equal(t, once.Peek(2), twice.Decide(1))
		assert.Equal(t, 1, countAdmitted(once, 3))
	})
}
