package weir_test

import (
	"maps"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/logring"
)

func newBucket(t *testing.T, rate weir.Rate) *atomicbucket.Bucket {
	t.Helper()
	bucket, err := atomicbucket.New(atomicbucket.Config{Rate: rate})
	require.NoError(t, err)
	return bucket
}

func newKeyedBucket(t *testing.T, rate weir.Rate, burst int) *atomicbucket.Keyed[string] {
	t.Helper()
	keyed, err := atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: rate, Burst: burst}, 100)
	require.NoError(t, err)
	return keyed
}

func getOrganization(user string) string {
	organization, _, _ := strings.Cut(user, "/")
	return organization
}

func TestMapKeySharesQuotaOfMappedKey(t *testing.T) {
	limiter := weir.MapKey(newKeyedBucket(t, weir.PerHour(1), 0), getOrganization)
	assert.True(t, limiter.Allow("a/1"))
	assert.False(t, limiter.Peek("a/2", 1).Allowed)
	assert.False(t, limiter.Decide("a/2", 1).Allowed)
	assert.NoError(t, limiter.Wait(t.Context(), "b/1"))
}

func TestMapCostChargesMappedCost(t *testing.T) {
	requests, tokens := newBucket(t, weir.PerHour(10)), newBucket(t, weir.PerHour(1000))
	perRequest := weir.MapCost(requests, func(int) int { return 1 })
	assert.True(t, weir.All(perRequest, tokens).AllowN(300))
	assert.True(t, perRequest.AllowN(300))
	assert.Equal(t, weir.Never, perRequest.Decide(-1).RetryAfter)
	assert.Equal(t, 8, requests.Peek(0).Remaining)
	assert.Equal(t, 700, tokens.Peek(0).Remaining)

	keyed := newKeyedBucket(t, weir.PerHour(10), 0)
	byLength := weir.MapCostKeyed(keyed, func(key string, n int) int { return n * len(key) })
	assert.Equal(t, 4, weir.BindKey(byLength, "abc").Decide(2).Remaining)
}

func TestSelectRejectsNilResult(t *testing.T) {
	limiters := map[string]weir.Keyed[string]{
		"known":     newKeyedBucket(t, weir.PerHour(2), 0),
		"exempt":    weir.AllKeyed[string](),
		"typed nil": (*atomicbucket.Keyed[string])(nil),
	}
	selected := weir.Select(func(key string) weir.Keyed[string] { return limiters[key] })
	for _, limiter := range []weir.Keyed[string]{selected, weir.AllKeyed(selected)} {
		assert.True(t, limiter.Allow("known"))
		assert.True(t, limiter.Allow("exempt"))
		for _, key := range []string{"unknown", "typed nil"} {
			assert.False(t, limiter.Allow(key))
			assert.Equal(t, weir.Decision{RetryAfter: weir.Never}, limiter.Decide(key, 1))
			require.ErrorIs(t, limiter.Wait(t.Context(), key), weir.ErrCost)
		}
	}
	assert.False(t, selected.Allow("known"))
}

func TestCombinatorsOmitNilMembers(t *testing.T) {
	var (
		bucket *atomicbucket.Bucket
		keyed  *atomicbucket.Keyed[string]
	)
	limiter := weir.AllKeyed(
		nil, keyed, weir.MapKey(keyed, getOrganization), weir.WithName("nil", keyed),
		weir.MapCostKeyed(keyed, func(_ string, n int) int { return n }),
		weir.AnyKey[string](weir.All(bucket, weir.BindKey(keyed, ""), weir.MapCost(bucket, func(n int) int { return n }))),
	)
	assert.True(t, limiter.Allow("key"))
	assert.Empty(t, maps.Collect(weir.Inspect(limiter, "key", 1)))
	assert.Empty(t, maps.Collect(weir.Inspect(keyed, "key", 1)))
}

func TestInspectAndDecideEachReportEveryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		perUser := newKeyedBucket(t, weir.PerSecond(1), 5)
		global, err := logring.New(logring.Config{Rate: weir.PerHour(3)})
		require.NoError(t, err)
		mapKeyCalls := 0
		limiter := weir.WithName("default", weir.AllKeyed(
			weir.AnyKey[string](global),
			weir.WithName("user", weir.MapKey(perUser, func(key string) string { mapKeyCalls++; return key })),
		))
		globalPolicy := weir.Policy{Name: "default", Rate: weir.PerHour(3), Quota: 3}
		userPolicy := weir.Policy{Name: "user", Rate: weir.PerSecond(1), Quota: 5}

		merged, results := weir.DecideEach(nil, limiter, "a", 2)
		assert.Equal(t, weir.Decision{Allowed: true, Remaining: 1, ResetAfter: time.Hour}, merged)
		assert.Equal(t, []weir.PolicyDecision{
			{Policy: globalPolicy, Decision: merged},
			{Policy: userPolicy, Decision: weir.Decision{Allowed: true, Remaining: 3, ResetAfter: 2 * time.Second}},
		}, results)
		assert.Equal(t, 1, mapKeyCalls)

		merged, results = weir.DecideEach(results[:0], limiter, "a", 2)
		assert.Equal(t, weir.Decision{Remaining: 1, RetryAfter: time.Hour, ResetAfter: time.Hour}, merged)
		assert.Equal(t, []weir.PolicyDecision{
			{Policy: globalPolicy, Decision: merged},
			{Policy: userPolicy, Decision: perUser.Peek("a", 2)},
		}, results)

		require.NoError(t, global.Reconfigure(logring.Config{Rate: weir.PerHour(100)}))
		assert.Equal(t, map[weir.Policy]weir.Decision{
			{Name: "default", Rate: weir.PerHour(100), Quota: 100}: global.Peek(4),
			userPolicy: perUser.Peek("a", 4),
		}, maps.Collect(weir.Inspect(limiter, "a", 4)))
		for policy := range weir.Inspect(limiter, "a", 4) {
			assert.Equal(t, "default", policy.Name)
			break
		}
	})
}

// closedBucket and closedKeyed embed a built-in limiter and override its decisions.
type (
	closedBucket struct{ *atomicbucket.Bucket }
	closedKeyed  struct{ *atomicbucket.Keyed[string] }
)

func (closedBucket) AllowN(int) bool                 { return false }
func (closedBucket) Decide(int) weir.Decision        { return weir.Decision{} }
func (closedKeyed) AllowN(string, int) bool          { return false }
func (closedKeyed) Decide(string, int) weir.Decision { return weir.Decision{} }

func TestAllCallsOverridesOfEmbeddingType(t *testing.T) {
	assert.False(t, weir.All(closedBucket{newBucket(t, weir.PerHour(5))}).Allow())
	keyed := closedKeyed{newKeyedBucket(t, weir.PerHour(5), 0)}
	assert.False(t, weir.AllKeyed[string](keyed).Decide("key", 1).Allowed)
	assert.Contains(t, maps.Collect(weir.Inspect[string](keyed, "key", 1)), weir.Policy{})
}

func TestAllKeyedRetainsKeysComparedByAddress(t *testing.T) {
	keyed, err := atomicbucket.NewKeyed[unique.Handle[string]](atomicbucket.Config{Rate: weir.PerHour(1)}, 10)
	require.NoError(t, err)
	limiter := weir.AllKeyed(weir.MapKey(keyed, unique.Make[string]))
	require.True(t, limiter.Allow("decided"))
	require.NoError(t, limiter.Wait(t.Context(), "waited"))
	for range 3 {
		runtime.GC()
		assert.False(t, limiter.Allow("decided"))
		assert.False(t, limiter.Allow("waited"))
	}
}

type panickingLimiter struct{ weir.Limiter }

func (panickingLimiter) Peek(int) weir.Decision { panic("Peek failed") }

func TestAllWaitReleasesQueuesOnPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := newBucket(t, weir.PerSecond(1))
		bucket.Pause(time.Second)
		assert.Panics(t, func() { _ = weir.All(bucket, panickingLimiter{}).Wait(t.Context()) })
		assert.NoError(t, bucket.Wait(t.Context()))
	})
}
