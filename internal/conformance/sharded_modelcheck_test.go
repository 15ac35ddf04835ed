//go:build modelcheck

package conformance

import (
	"fmt"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/modelcheck"
	"github.com/weir/weir/internal/percpu"
)

// The smallest sharded bucket with the production proportions: two leases of 2
// are a twentieth of its burst.
const (
	shardedBurst   = 80
	shardLeaseSize = 2
)

// inAll is the first processor ID whose calls are those of a member of weir.All.
const inAll = 64

// newShardedScenario uses an op's key as the ID of the processor that it runs on.
// GOMAXPROCS can change, so a thread's ID may differ between calls, equal another
// thread's, or exceed the last shard index.
func newShardedScenario(setup []op, threads ...[]op) modelcheck.Scenario {
	s := scenario{algorithm: token, limit: newLimit(shardedBurst, shardedBurst*unit), setup: setup, threads: threads}
	verified := historyCache{}
	return func(run *modelcheck.Run) {
		h, bucket := newHistory(run), new(gcra.Sharded)
		h.anyInstant = true // acquiring from a lease does not read the clock
		bucket.Init(s.newGCRALimit(s.limit), h.newClock(), 2, shardLeaseSize)
		do := func(o op) weir.Decision {
			percpu.SimulatedProcID = uint(o.key) // read before the call's first step
			switch {
			case o.opcode == decide:
				return weir.Decision{Allowed: bucket.Decide(o.n).Allowed}
			case o.opcode == allow && o.key >= inAll:
				allowed, _ := bucket.AllowIf(percpu.ProcID(), o.n, func() bool { return true })
				return weir.Decision{Allowed: allowed}
			}
			return weir.Decision{Allowed: o.opcode == allow && bucket.Allow(o.n)}
		}
		s.start(h, do)
		run.Check(func() error {
			// Acquire all remaining tokens, on both shards.
			for n := 64; n > 0; n /= 2 {
				h.perform(do, allow.of(n).on(n/2))
			}
			h.perform(do, allow.of(1).on(1), allow.of(1))
			return verified.check(h, false, func() bool { return isWithinTolerance(h, s.limit) })
		})
		run.Check(func() error {
			d := bucket.Peek(1)
			if d.Allowed {
				return fmt.Errorf("Peek(1) on an exhausted bucket returned %+v", d)
			}
			return checkRejectionsWriteNothing(run, do)
		})
	}
}

// isWithinTolerance reports whether an exact bucket could have made every admission,
// and had a surplus of less than a tenth of its burst at every rejection.
func isWithinTolerance(h *history, l limit) bool {
	var calls []modelcheck.Call[modelState]
	for _, c := range h.calls {
		calls = append(calls, modelcheck.Call[modelState]{Start: c.start, End: c.end, Apply: func(m modelState) (next []modelState) {
			for _, now := range h.during(c) {
				remaining := m.model.Peek(now, 0).Remaining
				switch {
				case c.result.Allowed && remaining >= c.n:
					next = append(next, modelState{keyModel: m.charge(0, now, c.n)})
				case !c.result.Allowed && remaining-c.n < l.Count/10:
					next = append(next, m)
				}
			}
			return next
		}})
	}
	return modelcheck.Linearizable(modelState{keyModel: token.newKeyModel(l)}, calls)
}

func TestModelCheckSharded(t *testing.T) {
	one := allow.of(1)
	fullRefill := after(shardedBurst * unit)
	for name, program := range map[string]modelcheck.Scenario{
		"first lease against a large cost": newShardedScenario(nil, []op{one, one, one}, []op{allow.of(79).on(1)}),
		"local acquire against revocation": newShardedScenario([]op{one, fullRefill}, []op{one, one}, []op{allow.of(80).on(1)}, []op{allow.of(78).on(3)}),
		"renewal against a large cost":     newShardedScenario([]op{one, allow.of(2), fullRefill}, []op{one, one}, []op{decide.of(78).on(1)}, []op{after(unit)}),
		"two threads on one shard":         newShardedScenario([]op{allow.of(68)}, []op{one, one.on(2), one.on(1)}, []op{one.on(4), decide.of(2), allow.of(6)}),
		"locked lease against revocation":  newShardedScenario([]op{one, fullRefill}, []op{one.on(inAll), one.on(inAll), one.on(inAll)}, []op{one, allow.of(77).on(1)}),
		"processor removed":                newShardedScenario([]op{one.on(1), one, allow.of(74)}, []op{allow.of(3)}, []op{one.on(1), one}),
	} {
		verify(t, name, 2, program)
	}
}
