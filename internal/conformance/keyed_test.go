package conformance

import (
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strconv"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/refmodel"
	"github.com/weir/weir/ringwindow"
)

func measureLiveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestKeyedLimitsEachKeyIndependently(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		// The set of live keys changes continuously, so every slot is reused many times.
		l, random := newLimit(5, time.Second).withBuckets(4), rand.New(rand.NewPCG(2, 0))
		limiter, now := s.newKeyedWithManualClock(t, l, 24)
		models := map[string]refmodel.Model{}
		for call := range 20_000 {
			*now += time.Duration(random.IntN(40)) * time.Millisecond
			key, n := strconv.Itoa(call/40+random.IntN(12)), random.IntN(4)
			if models[key] == nil || random.IntN(50) == 0 {
				limiter.Reset(key)
				models[key] = s.newModel(l)
			}
			var expected weir.Decision
			models[key], expected = refmodel.Decide(models[key], *now, n)
			if call%2 == 0 {
				require.Equal(t, expected, limiter.Decide(key, n))
			} else {
				require.Equal(t, expected.Allowed, limiter.AllowN(key, n))
			}
			if call%1000 == 0 {
				liveKeyCount := 0
				for _, model := range models {
					liveKeyCount += int(min(1, model.Peek(*now, 0).ResetAfter))
				}
				require.Equal(t, liveKeyCount, limiter.Len())
			}
		}
		assert.Zero(t, limiter.Overflows())
	})
}

func TestKeyedHoldsMaxKeysWithoutOverflow(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		const maxKeys = 20_000
		limiter, now := s.newKeyedWithManualClock(t, newLimit(1, time.Second), maxKeys)
		for round := range 3 {
			*now += time.Second
			require.Zero(t, limiter.Len())
			for key := range maxKeys {
				require.Equal(t, 1, countAdmitted(boundKey{limiter, strconv.Itoa(round*maxKeys + key)}, 2))
			}
			require.Equal(t, maxKeys, limiter.Len())
		}
		assert.Zero(t, limiter.Overflows())
	})
}

func TestKeyedOverflowPreservesLiveKeysInBoundedMemory(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newKeyedWithManualClock(t, newLimit(1, time.Hour), 1000)
		require.True(t, limiter.Allow("exhausted"))
		admitted := make([]bool, 100_000)
		var heapWhenFull int64
		for key := range admitted {
			admitted[key] = limiter.Allow(strconv.Itoa(key))
			if key == 10_000 {
				heapWhenFull = measureLiveHeap()
			}
		}
		assert.Less(t, measureLiveHeap()-heapWhenFull, int64(16<<10))
		assert.False(t, limiter.Allow("exhausted"))
		for key := range admitted {
			require.False(t, admitted[key] && limiter.Allow(strconv.Itoa(key)), "key %d was admitted twice", key)
		}
		assert.Greater(t, limiter.Overflows(), uint64(90_000))

		*now = time.Hour
		overflows := limiter.Overflows()
		for key := range 1000 {
			require.True(t, limiter.Allow("later"+strconv.Itoa(key)))
		}
		assert.Equal(t, overflows, limiter.Overflows(), "no key overflows after the excess keys have expired")
	})
}

func TestKeyedOverflowKeepsEachKeyWithinLimit(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		l, random := newLimit(4, time.Second).withBuckets(2), rand.New(rand.NewPCG(3, 0))
		limiter, now := s.newKeyedWithManualClock(t, l, 1)
		models, admitted := map[string]refmodel.Model{}, 0
		for range 40_000 {
			*now += time.Duration(random.IntN(4)) * time.Millisecond
			key, n := strconv.Itoa(random.IntN(90)), 1+random.IntN(3)
			if models[key] == nil {
				models[key] = s.newModel(l)
			}
			if limiter.AllowN(key, n) {
				require.True(t, models[key].Peek(*now, n).Allowed)
				models[key] = models[key].Acquire(*now, n)
				admitted++
			}
		}
		assert.Greater(t, admitted, 5000)
		assert.Greater(t, limiter.Overflows(), uint64(1000))
	})
}

func TestKeyedEvictionDoesNotOverAdmitAtStaleTimestamp(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newKeyedWithManualClock(t, newLimit(1, time.Second), 1)
		require.True(t, limiter.Allow("key"))
		*now = time.Second
		for other := range 64 {
			require.True(t, limiter.Allow(strconv.Itoa(other)))
		}
		// The key used its quota for the first second, so only one more call conforms.
		admittedCount := 0
		for _, *now = range []time.Duration{0, time.Second} {
			admittedCount += countAdmitted(boundKey{limiter, "key"}, 2)
		}
		assert.Equal(t, 1, admittedCount)
	})
}

func TestKeyedAcceptsKeyAliasingMutableBuffer(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newKeyedWithManualClock(t, newLimit(3, time.Hour), 10)
		for expected := 2; expected >= 0; expected-- {
			buffer := []byte("client")
			assert.Equal(t, expected, limiter.Decide(unsafe.String(&buffer[0], len(buffer)), 1).Remaining)
			clear(buffer)
		}
	})
}

func assertNoAllocations[K comparable](t *testing.T, makeKey func(int) K) {
	t.Helper()
	const maxKeys = 100_000
	l := newLimit(2, time.Hour)
	for _, build := range []func() (weir.Keyed[K], error){
		func() (weir.Keyed[K], error) { return atomicbucket.NewKeyed[K](l.bucket(nil), maxKeys) },
		func() (weir.Keyed[K], error) { return ringwindow.NewKeyedFixed[K](l.fixed(nil), maxKeys) },
	} {
		var (
			limiter weir.Keyed[K]
			err     error
		)
		assert.LessOrEqual(t, measureAllocatedBytes(func() { limiter, err = build() }), uint64(48*maxKeys))
		require.NoError(t, err)
		if atomics.PairAllocates {
			continue // Without a 128-bit CAS, a write to a slot allocates.
		}
		next := 0
		assert.Zero(t, testing.AllocsPerRun(500, func() {
			next++
			limiter.Allow(makeKey(next))
			limiter.Decide(makeKey(next), 1)
			limiter.Peek(makeKey(next), 1)
		}))
	}
}

func TestKeyedGCRAHasBoundedMemoryAndDoesNotAllocate(t *testing.T) {
	const text = "a long enough string to cut keys from, of more than thirty-two bytes"
	assertNoAllocations(t, func(i int) string { return text[i%20 : 20+i/20] })
	assertNoAllocations(t, func(i int) int { return i })
	assertNoAllocations(t, func(i int) netip.Addr { return netip.AddrFrom16([16]byte{0x20, 1, byte(i), byte(i >> 8)}) })
	assertNoAllocations(t, func(i int) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i)) })
}

func floodKeys(limiter keyedLimiter) {
	for key := range 1000 {
		countAdmitted(boundKey{limiter, strconv.Itoa(key)}, 5)
	}
}

func TestKeyedResetDuringOverflowRestoresFullQuota(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, _ := s.newKeyedWithManualClock(t, newLimit(5, time.Hour), 10)
		require.True(t, limiter.Allow("user"))
		floodKeys(limiter)
		for range 3 {
			limiter.Reset("user")
			assert.Equal(t, 5, countAdmitted(boundKey{limiter, "user"}, 10))
		}
	})
}

func TestKeyedResetAtStaleTimestampRestoresOneQuota(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		limiter, now := s.newKeyedWithManualClock(t, newLimit(10, time.Second), 10)
		*now = time.Second
		require.True(t, limiter.AllowN("key", 10))
		*now = 0
		limiter.Reset("key")
		admittedCount := countAdmitted(boundKey{limiter, "key"}, 20)
		*now = time.Second
		assert.Equal(t, 10, admittedCount+countAdmitted(boundKey{limiter, "key"}, 20))
	})
}

func TestKeyedRingMemoryFollowsLiveEntries(t *testing.T) {
	forEachLimiter(t, keyedFixtures, func(t *testing.T, s fixture) {
		if atomics.PairAllocates {
			t.Skip("without a 128-bit CAS, each entry is a separate allocation")
		}
		const maxKeys = 5000
		initialHeap := measureLiveHeap()
		source := newKeySource(t, s, newLimit(10_000, time.Hour), maxKeys)
		emptyHeap := measureLiveHeap()
		require.Zero(t, source.send(maxKeys, 0))
		assert.Less(t, measureLiveHeap()-initialHeap, int64(256*maxKeys), "one request per key")

		// One key at a time is live, with many entries.
		for key := range 300 {
			*source.now += time.Hour
			for range 1000 {
				*source.now += time.Second
				require.True(t, source.limiter.Allow(strconv.Itoa(key)))
			}
		}
		assert.Less(t, measureLiveHeap()-emptyHeap, int64(128<<10), "expired rings are released")
		runtime.KeepAlive(source)
	}, sliding, log)
}
