//go:build modelcheck

package conformance

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/compose"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/modelcheck"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/waitqueue"
)

// In these scenarios an op's key is the index of a member, or bothMembers.
const bothMembers = 2

// A memberPair is two limiters, each with a quota of 3.
type memberPair [2]hashedMember

// A hashedMember is a limiter, or one key of it.
type hashedMember struct {
	Backend compose.Backend
	Queues  *waitqueue.Set
	Hash    uint64
}

// resolveMembers returns the transaction for a cost of n on each of members.
func resolveMembers(n int, members ...hashedMember) compose.Transaction {
	request := new(compose.Request)
	for _, m := range members {
		request.Add(m.Backend, m.Queues, m.Hash, n)
	}
	return request.BuildTransaction(nil)
}

func (s scenario) newComposeMember(source clock.Source) hashedMember {
	m := hashedMember{Queues: new(waitqueue.Set), Hash: collidingHashes[0]}
	size := keytable.Size{Groups: 1, GroupBits: 1}
	switch isGCRA := s.algorithm <= fixed; {
	case isGCRA && s.keys == 0:
		l := new(gcra.Limiter)
		l.Init(s.newGCRALimit(s.limit), source)
		m.Backend = (*compose.GCRA)(l)
	case isGCRA:
		k := new(gcra.Keyed)
		k.Init(s.newGCRALimit(s.limit), source, size)
		m.Backend = (*compose.KeyedGCRA)(k)
	case s.keys == 0:
		l := new(slidinglog.Limiter)
		l.Init(s.newRingLimit(s.limit), source)
		m.Backend = (*compose.Ring)(l)
	default:
		k := new(slidinglog.Keyed)
		k.Init(s.newRingLimit(s.limit), source, size)
		m.Backend = (*compose.KeyedRing)(k)
	}
	return m
}

// buildAll checks that no member exceeds its limit and, if the clock is stopped,
// that each is charged for exactly the calls that it admitted.
func (s scenario) buildAll() modelcheck.Scenario {
	verified := historyCache{}
	return func(run *modelcheck.Run) {
		h := newHistory(run)
		source := h.newClock()
		pair := &memberPair{s.newComposeMember(source), s.newComposeMember(source)}
		plan := compose.JoinPlans([]*compose.Plan[struct{}]{compose.NewNode(pair[0].Backend, pair[0].Queues).Plan, compose.NewNode(pair[1].Backend, pair[1].Queues).Plan})
		do := func(o op) weir.Decision {
			switch {
			case o.key != bothMembers:
				return weir.Decision{Allowed: pair[o.key].Backend.Allow(pair[o.key].Hash, o.n)}
			case o.opcode == allow && s.keys == 0:
				return weir.Decision{Allowed: plan.Allow(struct{}{}, o.n)}
			case o.opcode == allow:
				return weir.Decision{Allowed: resolveMembers(o.n, pair[:]...).Allow()}
			}
			return weir.Decision{Allowed: resolveMembers(o.n, pair[:]...).Decide(nil).Allowed}
		}
		h.perform(do, s.setup...)
		for i, ops := range s.threads {
			h.Go(string(rune('A'+i)), func() { h.perform(do, ops...) })
		}
		run.Check(func() error {
			for index := range pair {
				h.perform(do, slices.Repeat([]op{allow.of(1).on(index)}, 4)...)
			}
			admitted := h.splitCallsOnBoth()
			if len(h.times) == 1 && admitted != [2]int{3, 3} {
				return fmt.Errorf("the members admitted costs %v, expected their quotas of 3", admitted)
			}
			return verified.check(h, true, func() bool {
				model := s.newKeyModel(s.limit, limit{})
				return h.isLinearizable(model, 0, true) && h.isLinearizable(model, 1, true)
			})
		})
		run.Check(func() error {
			h.times = append(h.times, h.now()+2*s.Per)
			do(allow.of(3).on(1))
			do(decide.of(1).on(bothMembers)) // the first rejection may update a ring's hints
			return checkRejectionsWriteNothing(run, func(o op) weir.Decision { return do(o.on(bothMembers)) })
		})
	}
}

// splitCallsOnBoth replaces each call on both members by a call on each, and returns
// the cost that each member admitted.
func (h *history) splitCallsOnBoth() (admitted [2]int) {
	for _, c := range h.calls {
		if c.key == bothMembers {
			second := *c
			c.key, second.key = 0, 1
			h.calls = append(h.calls, &second)
		}
	}
	for _, c := range h.calls {
		if c.result.Allowed {
			admitted[c.key] += c.n
		}
	}
	return admitted
}

func TestModelCheckAllRollback(t *testing.T) {
	for _, a := range allAlgorithms {
		l := a.getSmallLimit()
		for prefix, s := range map[string]scenario{"static": {}, "resolved": {}, "keyed": {keys: 1}, "keyed allow": {keys: 1}} {
			both := decide.of(2).on(bothMembers)
			if prefix == "static" || prefix == "keyed allow" {
				both = allow.of(2).on(bothMembers)
			}
			if prefix == "keyed allow" { // the keys have slots, so that the request takes the fast path
				s.setup = []op{allow.of(1).on(0), allow.of(1).on(1), after(2 * l.Per)}
			}
			s.algorithm, s.limit = a, l
			for name, threads := range map[string][][]op{
				"second member taken": {{both}, {allow.of(2).on(1), allow.of(1).on(0)}},
				"two requests":        {{both}, {both}},
				// A late rollback must not return quota that has been acquired again.
				"charge expires":       {{both}, {allow.of(2).on(1), after(l.Per), allow.of(3).on(0), allow.of(3).on(1)}},
				"charge partly drains": {{both}, {allow.of(3).on(1), after(unit), allow.of(2).on(0)}},
			} {
				s.threads = threads
				verify(t, algorithmNames[a]+"/"+prefix+"/"+name, 1, s.buildAll())
			}
		}
	}
}

// A rejectsLast is a foreign member that passes the peek and rejects, which forces a rollback.
type rejectsLast struct{ compose.Backend }

func (rejectsLast) Peek(uint64, int) decision.Decision { return decision.Decision{Allowed: true} }
func (rejectsLast) Allow(uint64, int) bool             { return false }

// Wherever the Reset falls, the key ends with only the cost that was admitted after it.
func TestModelCheckRollbackAndReset(t *testing.T) {
	for _, a := range allAlgorithms {
		for initialCost := range 2 { // with a slot, the request takes the fast path
			s := scenario{algorithm: a, limit: a.getSmallLimit(), keys: 1}
			verify(t, fmt.Sprintf("%s/initial cost %d", algorithmNames[a], initialCost), 1, func(run *modelcheck.Run) {
				h := newHistory(run)
				m := s.newComposeMember(h.newClock())
				m.Backend.Allow(m.Hash, initialCost)
				h.Go("A", func() {
					resolveMembers(1, m, hashedMember{Backend: rejectsLast{}, Queues: m.Queues}).Allow()
				})
				h.Go("B", func() {
					if k, ok := m.Backend.(*compose.KeyedGCRA); ok {
						(*gcra.Keyed)(k).Reset(m.Hash)
					} else {
						(*slidinglog.Keyed)(m.Backend.(*compose.KeyedRing)).Reset(m.Hash)
					}
					m.Backend.Allow(m.Hash, 1)
				})
				run.Check(func() error {
					if remaining := m.Backend.Peek(m.Hash, 0).Remaining; remaining != 2 {
						return fmt.Errorf("Remaining is %d, expected 2", remaining)
					}
					return nil
				})
			})
		}
	}
}
