//go:build modelcheck

package conformance

import (
	"cmp"
	"errors"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/modelcheck"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/slidinglog"
)

// A scenario is a model checker input: sequential setup ops, then concurrent threads.
// The scenarios drive the cores directly, of which the public types are one-line
// forwarders, in order to select a small table and colliding hashes.
type scenario struct {
	algorithm
	limit
	keys    int // 0 for a single limiter
	slots   int // log2 of the table's size
	setup   []op
	threads [][]op
	// mayOverflow is set if there may be more live keys than slots.
	mayOverflow bool
	// minPreemptions overrides the lower bound that the longest scenarios get.
	minPreemptions int
	// tierLimit, if set, is the limit of tier 1 of a keyed limiter.
	tierLimit limit
	// isUnordered selects a clock that can read early, as the CPU's counter can.
	isUnordered bool
	// isMonotonic sets history.isMonotonic, as isUnordered does too.
	isMonotonic bool
	// core, if set, replaces the production core.
	core func(clock.Source) core
}

// A core is the limiter under test.
type core struct {
	do        func(op) weir.Decision
	overflows func() uint64
}

// collidingHashes all map to the table's first slot.
var collidingHashes = [...]uint64{0x0135_79bd_f024_68ad, 0x0ec8_6420_fdb9_7531, 0x07d1_4b2e_95c3_a68f, 0x0b39_e5a7_1c86_d24f}

func (s scenario) newGCRALimit(l limit) gcra.Limit {
	if s.algorithm == token {
		return must(gcra.NewBucketLimit(rate.Rate(l.Rate), l.burst, "Burst"))
	}
	return must(gcra.NewWindowLimit(rate.Rate(l.Rate), time.Time{}))
}

func (s scenario) newRingLimit(l limit) slidinglog.Limit {
	if s.algorithm == log {
		return must(slidinglog.NewLogLimit(rate.Rate(l.Rate)))
	}
	return must(slidinglog.NewWindowLimit(rate.Rate(l.Rate), l.buckets))
}

func must[T any](value T, err error) T {
	mustSucceed(err)
	return value
}

func mustSucceed(err error) {
	if err != nil {
		panic(err)
	}
}

func (s scenario) newCore(source clock.Source) core {
	size, isGCRA := keytable.Size{Groups: 1, GroupBits: uint(s.slots)}, s.algorithm <= fixed
	switch {
	case s.core != nil:
		return s.core(source)
	case isGCRA && s.keys == 0:
		return s.newGCRACore(source)
	case isGCRA:
		return s.newKeyedGCRACore(source, size)
	case s.keys == 0:
		return s.newRingCore(source)
	}
	return s.newKeyedRingCore(source, size)
}

func decideSingle(l interface {
	Allow(int) bool
	Decide(int) decision.Decision
	Peek(int) decision.Decision
}, o op,
) weir.Decision {
	switch o.opcode {
	case allow:
		return weir.Decision{Allowed: l.Allow(o.n)}
	case decide:
		return weir.Decision(l.Decide(o.n))
	}
	return weir.Decision(l.Peek(o.n))
}

func decideKeyed(l interface {
	Allow(uint64, int) bool
	AllowBatch(keytable.Batch)
	Decide(uint64, int) decision.Decision
	Peek(uint64, int) decision.Decision
	Reset(uint64)
}, o op,
) (d weir.Decision) {
	switch hash := collidingHashes[o.key]; o.opcode {
	case allow:
		d.Allowed = l.Allow(hash, o.n)
	case decide:
		d = weir.Decision(l.Decide(hash, o.n))
	case peek:
		d = weir.Decision(l.Peek(hash, o.n))
	case reset:
		l.Reset(hash)
	case batch:
		b := keytable.Batch{Allowed: make([]bool, 2)}
		b.Hashes[0], b.Hashes[1] = hash, collidingHashes[o.secondKey]
		l.AllowBatch(b)
		for i, isAllowed := range b.Allowed {
			if isAllowed {
				d.Remaining |= 1 << i
			}
		}
	}
	return d
}

// reservationTokens holds the token of each reservation, indexed by its cost.
type reservationTokens [4]gcra.ReservationToken

func (s scenario) newGCRACore(source clock.Source) core {
	var (
		l      gcra.Limiter
		tokens reservationTokens
	)
	l.Init(s.newGCRALimit(s.limit), source)
	return core{do: func(o op) (d weir.Decision) {
		var err error
		switch o.opcode {
		case upTo:
			d.Remaining = l.AllowUpTo(o.n)
		case charge:
			l.Charge(o.n)
		case refund:
			l.Refund(o.n)
		case reserve:
			var token gcra.ReservationToken
			err = l.Reserve(&token, o.n, weir.Never, func() {})
			d.RetryAfter, tokens[o.n] = token.Delay(), token
		case cancel:
			l.Cancel(tokens[o.n])
		case change:
			err = l.Reconfigure(s.newGCRALimit(o.to))
		default:
			d = decideSingle(&l, o)
		}
		mustSucceed(err)
		return d
	}}
}

func (s scenario) newKeyedGCRACore(source clock.Source, size keytable.Size) core {
	var (
		tiers  [2]gcra.Keyed
		tokens reservationTokens
	)
	tiers[0].Init(s.newGCRALimit(s.limit), source, size)
	if s.tierLimit.Count > 0 {
		mustSucceed(tiers[1].InitTier(&tiers[0], s.newGCRALimit(s.tierLimit)))
	}
	return core{overflows: tiers[0].Overflows, do: func(o op) (d weir.Decision) {
		var err error
		switch k, hash := &tiers[o.tier], collidingHashes[o.key]; o.opcode {
		case charge:
			k.Charge(hash, o.n)
		case refund:
			k.Refund(hash, o.n)
		case reserve:
			var token gcra.ReservationToken
			err = k.Reserve(&token, hash, o.n, weir.Never, func() {})
			d.RetryAfter, tokens[o.n] = token.Delay(), token
		case cancel:
			k.Cancel(hash, tokens[o.n])
		case change:
			err = k.Reconfigure(s.newGCRALimit(o.to))
		default:
			d = decideKeyed(k, o)
		}
		mustSucceed(err)
		return d
	}}
}

func (s scenario) newRingCore(source clock.Source) core {
	var (
		l       slidinglog.Limiter
		receipt slidinglog.Receipt
	)
	l.Init(s.newRingLimit(s.limit), source)
	return core{do: func(o op) weir.Decision {
		var d decision.Decision
		switch o.opcode {
		case acquire:
			d, receipt = l.Acquire(o.n)
		case rollback:
			l.Rollback(receipt)
		case change:
			mustSucceed(l.Reconfigure(s.newRingLimit(o.to)))
		default:
			return decideSingle(&l, o)
		}
		return weir.Decision(d)
	}}
}

func (s scenario) newKeyedRingCore(source clock.Source, size keytable.Size) core {
	var (
		tiers   [2]slidinglog.Keyed
		receipt slidinglog.Receipt
	)
	tiers[0].Init(s.newRingLimit(s.limit), source, size)
	if s.tierLimit.Count > 0 {
		mustSucceed(tiers[1].InitTier(&tiers[0], s.newRingLimit(s.tierLimit)))
	}
	return core{overflows: tiers[0].Overflows, do: func(o op) weir.Decision {
		var d decision.Decision
		switch k, hash := &tiers[o.tier], collidingHashes[o.key]; o.opcode {
		case acquire:
			d, receipt = k.Acquire(hash, o.n)
		case rollback:
			k.Rollback(hash, receipt)
		case change:
			mustSucceed(k.Reconfigure(s.newRingLimit(o.to)))
		default:
			return decideKeyed(k, o)
		}
		return weir.Decision(d)
	}}
}

// listWraparoundOps returns enough time and traffic to reuse every slot of a ring, or of a table.
func (s scenario) listWraparoundOps() (ops []op) {
	if s.keys > 0 {
		return []op{after(2 * s.Per), allow.of(1).on(s.keys - 1), after(2 * s.Per), allow.of(1).on(0)}
	}
	entries := 1
	if s.algorithm >= sliding {
		entries = min(s.Count, cmp.Or(s.buckets, s.Count)) + 2
	}
	for range entries {
		ops = append(ops, after(s.Per), allow.of(1))
	}
	return ops
}

// start runs the setup ops, then starts the threads.
func (s scenario) start(h *history, do func(op) weir.Decision) {
	h.perform(do, s.setup...)
	for i, ops := range s.threads {
		start := h.Go
		if slices.ContainsFunc(ops, func(o op) bool { return o.opcode == change }) {
			start = h.GoBlocking
		}
		start(string(rune('A'+i)), func() { h.perform(do, ops...) })
	}
	h.OnWraparound(func() { h.perform(do, s.listWraparoundOps()...) })
}

func (s scenario) build() modelcheck.Scenario {
	verified := historyCache{}
	return func(run *modelcheck.Run) {
		h := newHistory(run)
		h.isMonotonic = s.isMonotonic || s.isUnordered
		source := h.newClock()
		if s.isUnordered {
			source = h.newUnorderedClock()
		}
		c := s.newCore(source)
		s.start(h, c.do)
		run.Check(func() error {
			// Observe the final state of each key.
			for key := range max(1, s.keys) {
				h.perform(c.do, peek.of(1).on(key), allow.of(1).on(key))
			}
			overflowed := c.overflows != nil && c.overflows() > 0
			if overflowed && !s.mayOverflow {
				return errors.New("the table overflowed although it had a free slot")
			}
			return verified.check(h, overflowed, func() bool {
				for key := range max(1, s.keys) {
					if !h.isLinearizable(s.newKeyModel(s.limit, s.tierLimit), key, overflowed) {
						return false
					}
				}
				return true
			})
		})
		if !s.mayOverflow {
			run.Check(func() error { return checkRejectionsWriteNothing(run, c.do) })
		}
	}
}

func checkRejectionsWriteNothing(run *modelcheck.Run, do func(op) weir.Decision) error {
	for do(allow.of(1)).Allowed { //nolint:revive // drains the limiter
	}
	before := run.WriteCount()
	if do(allow.of(1)).Allowed || do(decide.of(2)).Allowed || do(peek.of(1)).Allowed || run.WriteCount() != before {
		return errors.New("an exhausted limiter admitted a call or wrote to shared memory")
	}
	return nil
}

var depth = flag.Int("depth", 0, "preemptions to add to the bounded searches; each multiplies the time by about 20")

// searches returns the searches that every scenario gets. Those of -short suit an emulator.
func searches(preemptions int) map[string]modelcheck.Search {
	randomCount := 1000
	if testing.Short() {
		preemptions, randomCount = 1, 200
	}
	return map[string]modelcheck.Search{
		"bounded":   {Preemptions: preemptions + *depth},
		"suspended": {Preemptions: *depth, Suspend: true},
		"random":    {Random: randomCount << (5 * *depth), Suspend: true},
	}
}

func verify(t *testing.T, name string, preemptions int, program modelcheck.Scenario) {
	t.Helper()
	for kind, search := range searches(preemptions) {
		t.Run(name+"/"+kind, func(t *testing.T) { modelcheck.Verify(t, search, program) })
	}
}

// unit is the emission interval, and the length of a bucket, in every scenario.
const unit = 10 * time.Nanosecond
