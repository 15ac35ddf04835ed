package conformance

import (
	"net/netip"
	"runtime"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/logring"
	"github.com/weir/weir/ringwindow"
)

type batchLimiter[K comparable] interface {
	weir.Keyed[K]
	AllowBatch(keys []K, costs []int, allowed []bool) int
}

// forEachKeyedEntryPoint runs test with each way to admit a key, on each keyed type,
// under a limit of one request per key.
func forEachKeyedEntryPoint[K comparable](t *testing.T, maxKeys int, test func(t *testing.T, allow func(K) bool)) {
	l, clock := newLimit(1, time.Hour), func() time.Duration { return 0 }
	for typeName, build := range map[string]func() (batchLimiter[K], error){
		"token":   func() (batchLimiter[K], error) { return atomicbucket.NewKeyed[K](l.bucket(clock), maxKeys) },
		"fixed":   func() (batchLimiter[K], error) { return ringwindow.NewKeyedFixed[K](l.fixed(clock), maxKeys) },
		"sliding": func() (batchLimiter[K], error) { return ringwindow.NewKeyedSliding[K](l.sliding(clock), maxKeys) },
		"log":     func() (batchLimiter[K], error) { return logring.NewKeyed[K](l.log(clock), maxKeys) },
	} {
		for methodName, allow := range map[string]func(batchLimiter[K], K) bool{
			"Allow":           batchLimiter[K].Allow,
			"AllowN":          func(k batchLimiter[K], key K) bool { return k.AllowN(key, 1) },
			"Decide":          func(k batchLimiter[K], key K) bool { return k.Decide(key, 1).Allowed },
			"AllowBatch":      func(k batchLimiter[K], key K) bool { return k.AllowBatch([]K{key}, nil, []bool{false}) == 1 },
			"Wait":            func(k batchLimiter[K], key K) bool { return k.Peek(key, 1).Allowed && k.Wait(t.Context(), key) == nil },
			"AllKeyed.Decide": func(k batchLimiter[K], key K) bool { return weir.AllKeyed[K](k).Decide(key, 1).Allowed },
			"AllKeyed":        func(k batchLimiter[K], key K) bool { return weir.AllKeyed[K](k).Allow(key) },
		} {
			t.Run(typeName+"/"+methodName, func(t *testing.T) {
				limiter, err := build()
				require.NoError(t, err)
				test(t, func(key K) bool { return allow(limiter, key) })
			})
		}
	}
}

func TestInterfaceKeysAreEqualAsInMap(t *testing.T) {
	type (
		userID   int
		tenantID int
		pair     struct{ first, second any }
	)
	keys := []any{
		nil, 42, userID(42), tenantID(42), uint(42), "42", 0.0, (*int)(nil), (*string)(nil), struct{}{}, [0]int{},
		pair{userID(1), tenantID(1)}, pair{tenantID(1), userID(1)}, pair{nil, 1}, pair{1, nil}, [1]any{userID(1)}, [1]any{tenantID(1)},
	}
	forEachKeyedEntryPoint(t, 100, func(t *testing.T, allow func(any) bool) {
		seen := map[any]bool{}
		for _, key := range append(keys, keys...) {
			assert.Equal(t, !seen[key], allow(key), "%#v", key)
			seen[key] = true
		}
	})
}

func TestPointerKeysStayDistinctAcrossCollections(t *testing.T) {
	type connection struct{ _ [64]byte }
	forEachKeyedEntryPoint(t, 10_000, func(t *testing.T, allow func(*connection) bool) {
		for i := range 10_000 {
			require.True(t, allow(new(connection)))
			if i%2000 == 0 {
				runtime.GC()
			}
		}
	})
}

// assertStaysEqual requires that a key, which makeKey recreates, is admitted only once.
func assertStaysEqual[K comparable](t *testing.T, makeKey func() K) {
	forEachKeyedEntryPoint(t, 10, func(t *testing.T, allow func(K) bool) {
		require.True(t, allow(makeKey()))
		for range 3 {
			runtime.GC()
			require.False(t, allow(makeKey()))
		}
	})
}

func TestInternedKeysStayEqualAcrossCollections(t *testing.T) {
	assertStaysEqual(t, func() unique.Handle[string] { return unique.Make("client") })
	assertStaysEqual(t, func() any { return unique.Make("client") })
	assertStaysEqual(t, func() netip.Addr { return netip.MustParseAddr("fe80::1%eth0") })
	assertStaysEqual(t, func() netip.AddrPort { return netip.MustParseAddrPort("[fe80::1%eth0]:80") })
}
