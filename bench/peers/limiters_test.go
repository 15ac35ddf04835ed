package peers_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/RussellLuo/slidingwindow"
	"github.com/go-chi/httprate"
	juju "github.com/juju/ratelimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	uber "go.uber.org/ratelimit"
	xrate "golang.org/x/time/rate"

	"github.com/weir/weir"
	"github.com/weir/weir/atomicbucket"
	"github.com/weir/weir/bench/workload"
)

type (
	single = workload.Implementation[workload.Allower]
	keyed  = workload.Implementation[workload.KeyedAllower]
)

// findWeirLimiter returns weir's limiter for an algorithm.
func findWeirLimiter(algo string) single {
	all := workload.ListLimiters()
	s := all[slices.IndexFunc(all, func(s workload.Implementation[weir.Limiter]) bool { return s.Algo == algo })]
	return single{Algo: algo, Impl: s.Impl, New: func(r weir.Rate, keys int) workload.Allower { return s.New(r, keys) }}
}

func toTokensPerSecond(r weir.Rate) float64 { return float64(r.Count) / r.Per.Seconds() }

type jujuBucket struct{ *juju.Bucket }

func (b jujuBucket) Allow() bool { return b.TakeAvailable(1) == 1 }

// uberLimiter can only wait, so it has no rejection to time.
type uberLimiter struct{ uber.Limiter }

func (l uberLimiter) Allow() bool { return !l.Take().IsZero() }

var singlePeers = []single{
	findWeirLimiter("token"),
	{Algo: "token", Impl: "x-time-rate", New: func(r weir.Rate, _ int) workload.Allower {
		return xrate.NewLimiter(xrate.Limit(toTokensPerSecond(r)), r.Count)
	}},
	{Algo: "token", Impl: "juju", New: func(r weir.Rate, _ int) workload.Allower {
		return jujuBucket{juju.NewBucketWithRate(toTokensPerSecond(r), int64(r.Count))}
	}},
	{Algo: "token", Impl: "uber", New: func(r weir.Rate, _ int) workload.Allower {
		return uberLimiter{uber.New(r.Count, uber.Per(r.Per), uber.WithSlack(r.Count))}
	}},
	findWeirLimiter("sliding"),
	{Algo: "sliding", Impl: "slidingwindow", New: func(r weir.Rate, _ int) workload.Allower {
		l, _ := slidingwindow.NewLimiter(r.Per, int64(r.Count), func() (slidingwindow.Window, slidingwindow.StopFunc) {
			return slidingwindow.NewLocalWindow()
		})
		return l
	}},
}

func BenchmarkPeerAdmit(b *testing.B) { workload.RunEach(b, singlePeers, workload.TimeAdmissions) }

func BenchmarkPeerReject(b *testing.B) {
	workload.RunEach(b, slices.DeleteFunc(slices.Clone(singlePeers), func(s single) bool { return s.Impl == "uber" }), workload.TimeRejections)
}

func BenchmarkPeerReserve(b *testing.B) {
	rate := workload.NonLimitingRate("token")
	workload.Run(b, "algo=token/impl=weir", func(b *testing.B) {
		l := workload.Must(atomicbucket.New(atomicbucket.Config{Rate: rate}))
		workload.TimeCalls(b, workload.Admitted, func(int) bool {
			_, err := l.Reserve(1, time.Second)
			return err == nil
		})
	})
	workload.Run(b, "algo=token/impl=x-time-rate", func(b *testing.B) {
		l := xrate.NewLimiter(xrate.Limit(toTokensPerSecond(rate)), rate.Count)
		workload.TimeCalls(b, workload.Admitted, func(int) bool { return l.Reserve().OK() })
	})
}

type keyedFunc func(key string) bool

func (f keyedFunc) Allow(key string) bool { return f(key) }

func listKeyedPeers(b *testing.B) []keyed {
	ctx := context.Background()
	return []keyed{
		workload.ListKeyedLimiters()[0],
		{Algo: "token", Impl: "weir-decide", New: func(r weir.Rate, keys int) workload.KeyedAllower {
			l := workload.Must(atomicbucket.NewKeyed[string](atomicbucket.Config{Rate: r}, keys))
			return keyedFunc(func(key string) bool { return l.Decide(key, 1).Allowed })
		}},
		{Algo: "token", Impl: "sethvargo", New: func(r weir.Rate, keys int) workload.KeyedAllower {
			store := workload.Must(memorystore.New(&memorystore.Config{Tokens: uint64(r.Count), Interval: r.Per, InitialAlloc: keys}))
			b.Cleanup(func() { _ = store.Close(ctx) })
			return keyedFunc(func(key string) bool {
				_, _, _, ok, _ := store.Take(ctx, key)
				return ok
			})
		}},
		{Algo: "token", Impl: "throttled", New: func(r weir.Rate, _ int) workload.KeyedAllower {
			// With no bound on keys it uses a plain map, which is faster than its LRU.
			quota := throttled.RateQuota{MaxRate: throttled.PerDuration(r.Count, r.Per), MaxBurst: r.Count - 1}
			l := workload.Must(throttled.NewGCRARateLimiterCtx(workload.Must(memstore.NewCtx(0)), quota))
			l.SetMaxCASAttemptsLimit(1000)
			return keyedFunc(func(key string) bool {
				limited, _, err := l.RateLimitCtx(ctx, key, 1)
				return err == nil && !limited
			})
		}},
		// The counter alone, without the lock that its middleware holds around both calls.
		{Algo: "token", Impl: "httprate", New: func(r weir.Rate, _ int) workload.KeyedAllower {
			counter := httprate.NewLocalLimitCounter(r.Per)
			return keyedFunc(func(key string) bool {
				now := time.Now().UTC()
				window := now.Truncate(r.Per)
				current, previous, _ := counter.Get(key, window, window.Add(-r.Per))
				weight := float64(r.Per-now.Sub(window)) / float64(r.Per)
				return int(float64(previous)*weight)+current < r.Count && counter.Increment(key, window) == nil
			})
		}},
	}
}

func BenchmarkPeerKeysThousand(b *testing.B) {
	workload.TimeKeyed(b, listKeyedPeers(b), 1000, weir.PerMinute(1e9), workload.Admitted)
}

func BenchmarkPeerKeysMillion(b *testing.B) {
	workload.TimeKeyed(b, listKeyedPeers(b), 1_000_000, weir.PerHour(1e6), workload.Admitted)
}
