package bench_test

import (
	"math/rand/v2"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/bench/mutex"
	"github.com/weir/weir/bench/workload"
	"github.com/weir/weir/logring"
)

type keyedImplementation = workload.Implementation[workload.KeyedAllower]

var keyedLimiterPairs = workload.ListKeyedLimiters()

func BenchmarkKeysThousand(b *testing.B) {
	workload.TimeKeyed(b, filterByAlgorithm(keyedLimiterPairs, "token", "fixed", "sliding"), 1000, weir.PerMinute(1e9), workload.Admitted)
	workload.TimeKeyed(b, filterByAlgorithm(keyedLimiterPairs, "log"), 1000, weir.Rate{Count: 100, Per: time.Millisecond}, workload.Mixed)
}

func BenchmarkKeysReject(b *testing.B) {
	workload.TimeKeyed(b, keyedLimiterPairs, 1000, workload.ExhaustedRate, workload.Rejected)
}

func BenchmarkKeysMillion(b *testing.B) {
	workload.TimeKeyed(b, filterByAlgorithm(keyedLimiterPairs, "token", "fixed", "sliding"), 1_000_000, weir.PerHour(1e6), workload.Admitted)
	workload.TimeKeyed(b, filterByAlgorithm(keyedLimiterPairs, "log"), 1_000_000, weir.PerHour(10), workload.Mixed)
}

func BenchmarkKeysTenMillion(b *testing.B) {
	workload.TimeKeyed(b, filterByAlgorithm(keyedLimiterPairs, "token"), 10_000_000, weir.PerHour(1e6), workload.Admitted)
}

// timeKeyType times a token bucket with 1,000 keys of type K.
func timeKeyType[K comparable](b *testing.B, createKey func(index uint64) K) {
	type allower interface{ Allow(key K) bool }
	keys := make([]K, 1<<16)
	for i := range keys {
		keys[i] = createKey(hashIndex(i) % 1000)
	}
	workload.RunEach(b, []workload.Implementation[allower]{
		{Algo: "token", Impl: "weir", New: func(r weir.Rate, maxKeys int) allower {
			return workload.Must(atomicbucket.NewKeyed[K](atomicbucket.Config{Rate: r}, maxKeys))
		}},
		{Algo: "token", Impl: workload.Mutex, New: func(r weir.Rate, _ int) allower { return mutex.NewKeyedBucket[K](r) }},
	}, func(b *testing.B, s workload.Implementation[allower]) {
		l := s.New(weir.PerMinute(1e9), 1000)
		workload.TimeCalls(b, workload.Admitted, func(i int) bool { return l.Allow(keys[i&(len(keys)-1)]) })
	})
}

func BenchmarkKeysInteger(b *testing.B) { timeKeyType(b, func(index uint64) uint64 { return index }) }

func BenchmarkKeysAddress(b *testing.B) {
	timeKeyType(b, func(index uint64) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(index >> 8), byte(index)}) })
}

func BenchmarkKeysStruct(b *testing.B) {
	type routeKey struct {
		route  string
		userID uint64
	}
	timeKeyType(b, func(index uint64) routeKey { return routeKey{"/v1/orders", index} })
}

// A keyedDecider is what timeKeysUnderGlobal needs of either implementation.
type keyedDecider interface {
	workload.KeyedAllower
	Decide(key string, n int) weir.Decision
}

// allowByDecide adapts Decide to workload.KeyedAllower.
type allowByDecide struct{ keyedDecider }

func (l allowByDecide) Allow(key string) bool { return l.Decide(key, 1).Allowed }

// timeKeysUnderGlobal times a limit for each of 1,000 keys, under a global one whose type is the algorithm.
func timeKeysUnderGlobal(b *testing.B, wrap func(weir.Keyed[string]) weir.Keyed[string], callsDecide bool) {
	var implementations []keyedImplementation
	for _, s := range filterByAlgorithm(limiterPairs, "token", "sharded") {
		global := workload.NonLimitingRate(s.Algo)
		implementations = append(implementations, keyedImplementation{Algo: s.Algo, Impl: s.Impl, New: func(r weir.Rate, maxKeys int) workload.KeyedAllower {
			var l keyedDecider = mutex.NewKeyedUnderGlobal(r, global)
			if s.Impl != workload.Mutex {
				clients := workload.Must(atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: r}, maxKeys))
				l = weir.AllKeyed(wrap(clients), weir.AnyKey[string](s.New(global, 1)))
			}
			if callsDecide {
				return allowByDecide{l}
			}
			return l
		}})
	}
	workload.TimeKeyed(b, implementations, 1000, weir.PerMinute(1e9), workload.Admitted)
}

func wrapInNothing(l weir.Keyed[string]) weir.Keyed[string] { return l }

func wrapInMapKey(l weir.Keyed[string]) weir.Keyed[string] {
	return weir.MapKey(l, func(key string) string { return key })
}

func wrapInSelect(l weir.Keyed[string]) weir.Keyed[string] {
	return weir.Select(func(string) weir.Keyed[string] { return l })
}

func BenchmarkKeysUnderGlobal(b *testing.B)       { timeKeysUnderGlobal(b, wrapInNothing, false) }
func BenchmarkKeysUnderGlobalDecide(b *testing.B) { timeKeysUnderGlobal(b, wrapInNothing, true) }
func BenchmarkKeysMappedUnderGlobal(b *testing.B) { timeKeysUnderGlobal(b, wrapInMapKey, false) }

// With weir.Select among its members, AllKeyed must resolve them on every call.
func BenchmarkKeysSelectedUnderGlobal(b *testing.B) { timeKeysUnderGlobal(b, wrapInSelect, false) }

// weir.Select chooses one of two tiers by the key's last byte. The baseline has one limit.
func BenchmarkKeysSelect(b *testing.B) {
	implementations := filterByAlgorithm(keyedLimiterPairs, "token")
	implementations[0].New = func(r weir.Rate, maxKeys int) workload.KeyedAllower {
		free := workload.Must(atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: r}, maxKeys))
		tiers := [2]weir.Keyed[string]{free, workload.Must(free.NewTier(atomicbucket.Config{Rate: r, Burst: 2 * r.Count}))}
		return weir.Select(func(key string) weir.Keyed[string] { return tiers[key[len(key)-1]%2] })
	}
	workload.TimeKeyed(b, implementations, 1000, weir.PerMinute(1e9), workload.Admitted)
}

// timeKeySequence times calls that cycle through keys, whose length is a power of 2.
func timeKeySequence(b *testing.B, keys []string, rate weir.Rate, maxKeys int) {
	workload.RunEach(b, keyedLimiterPairs, func(b *testing.B, s keyedImplementation) {
		l := s.New(rate, maxKeys)
		for _, key := range keys[:min(len(keys), 3*maxKeys)] {
			l.Allow(key)
		}
		workload.TimeCalls(b, workload.Mixed, func(i int) bool { return l.Allow(keys[i&(len(keys)-1)]) })
	})
}

// A few of 100,000 clients make most of the calls, and are over their limit.
func BenchmarkKeysZipf(b *testing.B) {
	pool, keys := workload.GenerateKeys(100_000), make([]string, 1<<18)
	zipf := rand.NewZipf(rand.New(rand.NewPCG(1, 1)), 1.1, 1, uint64(len(pool)-1))
	for i := range keys {
		keys[i] = pool[zipf.Uint64()]
	}
	timeKeySequence(b, keys, weir.PerSecond(20), len(pool))
}

// Every call is a new key, which replaces an expired one.
func BenchmarkKeysChurn(b *testing.B) {
	timeKeySequence(b, workload.GenerateKeys(1<<20), weir.Rate{Count: 5, Per: time.Millisecond}, 50_000)
}

// Live keys far outnumber maxKeys. The mutex baseline has no such bound, and
// stores them all.
func BenchmarkKeysHighCardinality(b *testing.B) {
	timeKeySequence(b, workload.GenerateKeys(1<<20), weir.PerHour(5), 10_000)
}

// Every call is a new key. With 100 times maxKeys it evicts a live one, and the
// baseline is the same limiter with enough slots, whose keys have expired on reuse.
func BenchmarkKeysEviction(b *testing.B) {
	const maxKeys = 10_000
	keys := workload.GenerateKeys(1 << 20)
	for _, s := range keyedLimiterPairs {
		if s.Impl != "weir" {
			continue
		}
		workload.RunEach(b, []keyedImplementation{s, {Algo: s.Algo, Impl: "insertion", New: s.New}}, func(b *testing.B, s keyedImplementation) {
			rate := weir.PerHour(100_000)
			if s.Impl == "insertion" {
				rate = weir.Rate{Count: 5, Per: 100 * time.Microsecond}
			}
			l := s.New(rate, maxKeys)
			for _, key := range keys[len(keys)-10*maxKeys:] {
				l.Allow(key)
			}
			workload.TimeCalls(b, workload.Mixed, func(i int) bool { return l.Allow(keys[i&(len(keys)-1)]) })
		})
	}
}

// The baseline is a limiter that has no tiers.
func BenchmarkKeysTier(b *testing.B) {
	newTokenTier := func(rate weir.Rate, maxKeys int) workload.KeyedAllower {
		root := workload.Must(atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: weir.PerSecond(1)}, maxKeys))
		return workload.Must(root.NewTier(atomicbucket.Config{Rate: rate}))
	}
	newLogTier := func(rate weir.Rate, maxKeys int) workload.KeyedAllower {
		root := workload.Must(logring.NewKeyed[string](logring.Config{Rate: weir.Rate{Count: 1, Per: rate.Per}}, maxKeys))
		return workload.Must(root.NewTier(logring.Config{Rate: rate}))
	}
	pairWithPlain := func(algo string, newTier func(weir.Rate, int) workload.KeyedAllower) []keyedImplementation {
		return []keyedImplementation{{Algo: algo, Impl: "weir", New: newTier}, {Algo: algo, Impl: "plain", New: filterByAlgorithm(keyedLimiterPairs, algo)[0].New}}
	}
	workload.TimeKeyed(b, pairWithPlain("token", newTokenTier), 1000, weir.PerMinute(1e9), workload.Admitted)
	workload.TimeKeyed(b, pairWithPlain("log", newLogTier), 1000, weir.Rate{Count: 100, Per: time.Millisecond}, workload.Admitted)
}

type batchAllower interface {
	workload.KeyedAllower
	AllowBatch(keys []string, costs []int, allowed []bool) int
}

// timeBatches times one key of AllowBatch, and of a loop of Allow on the same limiter.
func timeBatches(b *testing.B, keyCount int, rate weir.Rate, algos ...string) {
	const batchLength = 64
	getKeys := sync.OnceValue(func() []string { return workload.SampleKeys(keyCount) })
	for _, algo := range algos {
		getLimiter := sync.OnceValue(func() batchAllower {
			l := filterByAlgorithm(keyedLimiterPairs, algo)[0].New(rate, keyCount).(batchAllower)
			for _, key := range getKeys() {
				l.Allow(key)
			}
			runtime.GC()
			return l
		})
		workload.Run(b, "algo="+algo+"/impl=weir", func(b *testing.B) {
			l, keys := getLimiter(), getKeys()
			workload.TimeParallel(b, workload.Admitted, func(from, to int) (admittedCount int) {
				allowed := make([]bool, batchLength)
				for from < to {
					batch := keys[from&(len(keys)-1):]
					batch = batch[:min(batchLength, to-from, len(batch))]
					admittedCount += l.AllowBatch(batch, nil, allowed[:len(batch)])
					from += len(batch)
				}
				return admittedCount
			})
		})
		workload.Run(b, "algo="+algo+"/impl=loop", func(b *testing.B) {
			l, keys := getLimiter(), getKeys()
			workload.TimeCalls(b, workload.Admitted, func(i int) bool { return l.Allow(keys[i&(len(keys)-1)]) })
		})
	}
}

func BenchmarkKeysBatchThousand(b *testing.B) {
	timeBatches(b, 1000, weir.PerMinute(1e9), "token", "sliding")
}

func BenchmarkKeysBatchMillion(b *testing.B) {
	timeBatches(b, 1_000_000, weir.PerHour(1e6), "token", "sliding")
}

func BenchmarkKeysBatchTenMillion(b *testing.B) {
	timeBatches(b, 10_000_000, weir.PerHour(1e6), "token")
}
