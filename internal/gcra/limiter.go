package gcra

import (
	"unsafe"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/backoff"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/validate"
)

// A Limiter is one word under one limit.
//
// Alignment separates the word from other data, in half the memory that padding would
// take. A Limiter must start an allocation of 384 or 512 bytes, which Go aligns to 128.
// What decisions only read is then in the first two blocks of 128 bytes, and the word in the third.
type Limiter struct {
	current atomics.Pointer[versionedParams]
	first   versionedParams // inline, to save an allocation
	_       [256 - 8 - unsafe.Sizeof(versionedParams{})]byte

	word     atomics.Uint64
	timeline timeline
	_        [32]byte // leaves 24 bytes of the block for the owner
}

type versionedParams struct {
	Params
	generation
}

// Init starts a limiter with no usage.
func (l *Limiter) Init(limit Limit, source clock.Source) {
	l.timeline.init(source)
	l.first.init(limit, nil, &l.timeline)
	l.current.Store(&l.first)
}

// LoadParams returns the Params in force.
func (l *Limiter) LoadParams() *Params { return &l.current.Load().Params }

// Limit returns the limit in force.
func (l *Limiter) Limit() Limit { return l.current.Load().limit }

// acquire is the fast path: State.Acquire for a positive cost on a word of the
// current generation. shared and receipt may be nil.
//
// It takes its generation from after the clock read. The word can then be from any
// earlier generation, so every result requires that the word is unchanged.
func (l *Limiter) acquire(n int, m mode, shared *SharedTime, receipt *Receipt) decision.Decision {
	return inlineDecision(func() decision.Decision {
		var retry backoff.Backoff
		for {
			word := l.word.Load()
			now := shared.readTime(&l.current.Load().Params)
			g := l.current.Load()
			if !m.canUseFastPath(&g.Params, n, shared) {
				break
			}
			s := g.newState(word^g.tag, now)
			if m&modeDetails != 0 && s.mayBeSkewed() {
				break
			}
			if receipt != nil {
				receipt.before = s
			}
			nextTAT := s.addCost(n).tat
			if nextTAT-s.virtualTime > g.burstOffset {
				if shared != nil || l.word.Load() != word {
					break
				}
				if s.isRejectionCertain(nextTAT) {
					return m.report(s, n, false)
				}
				break
			}
			if m&modeCommit == 0 {
				if l.word.Load() != word {
					break
				}
				if shared != nil {
					shared.checked, shared.word, shared.nextWord = l, word, nextTAT^g.tag
				}
				return m.report(s, n, true)
			}
			if l.commit(s, word, nextTAT^g.tag) {
				return m.report(s, n, true)
			}
			retry.Pause()
		}
		return l.acquireSlow(n, m, shared, receipt)
	})
}

// commit replaces word, whose state is s, by one with more usage.
func (l *Limiter) commit(s State, word, nextWord uint64) bool {
	return inlineBool(func() bool {
		l.timeline.recordAcquireTime(s)
		return l.word.CompareAndSwap(word, nextWord)
	})
}

func (l *Limiter) acquireSlow(n int, m mode, shared *SharedTime, receipt *Receipt) decision.Decision {
	if shared != nil && m&modeDetails == 0 && !l.Conforms(n) {
		return decision.Decision{}
	}
	s := l.Update(func(s State) State { return s.acquireIf(n, m) })
	if receipt != nil {
		receipt.before = s
	}
	return s.buildDecision(n, m&modeCommit != 0)
}

// Update is the general path. It applies transition, which must be pure and may be
// called more than once, and returns the state that it was applied to.
func (l *Limiter) Update(transition func(State) State) State {
	return l.update(func(s State) State { return l.timeline.limitRefund(0, s, transition(s)) }, false)
}

// UpdateMonotonic is Update for the wait queue. It uses Go's own clock, by which the queue
// sets its timers, and may return prepaid cost.
func (l *Limiter) UpdateMonotonic(transition func(State) State) State {
	return l.update(transition, true)
}

func (l *Limiter) update(transition func(State) State, monotonic bool) State {
	var retry backoff.Backoff
	for {
		s, word := l.load(monotonic)
		if l.compareAndSwap(word, s, l.timeline.applyTransition(s, transition)) {
			return s
		}
		retry.Pause()
	}
}

// load returns the current state and its word, after migrating it if necessary.
func (l *Limiter) load(monotonic bool) (State, uint64) {
	for {
		g := l.current.Load()
		word := l.word.Load()
		if g.needsMigration(word) {
			if l.current.Load() == g {
				l.word.CompareAndSwap(word, g.migrateTAT(g.retag(word)^g.tag, &g.Params, &l.timeline)^g.tag)
			}
			continue
		}
		var s State
		if monotonic {
			s = g.newState(word^g.tag, g.clock.NowMonotonic())
		} else {
			s = g.readState(word ^ g.tag)
		}
		if l.current.Load() == g {
			return s, word
		}
	}
}

// compareAndSwap replaces word, whose state is from. It writes nothing if next is equal.
func (l *Limiter) compareAndSwap(word uint64, from, next State) bool {
	return next.tat == from.tat || l.word.CompareAndSwap(word, word^from.tat^next.tat)
}

// Load returns the current state.
func (l *Limiter) Load() State {
	s, _ := l.load(false)
	return s
}

// Allow acquires n tokens if they conform.
func (l *Limiter) Allow(n int) bool { return l.acquire(n, modeCommit, nil, nil).Allowed }

// Decide is Allow with the details.
func (l *Limiter) Decide(n int) decision.Decision {
	return l.acquire(n, modeCommit|modeDetails, nil, nil)
}

// Peek returns the decision for n, and acquires nothing.
func (l *Limiter) Peek(n int) decision.Decision { return l.acquire(n, modeDetails, nil, nil) }

// AllowUpTo acquires the tokens that conform, at most n, and returns their number.
func (l *Limiter) AllowUpTo(n int) int {
	return l.Update(func(s State) State { return s.AcquireUpTo(n) }).countUpTo(n)
}

// Charge acquires n tokens, into debt if necessary.
func (l *Limiter) Charge(n int) { l.Update(func(s State) State { return s.Charge(n) }) }

// Refund returns up to n tokens.
func (l *Limiter) Refund(n int) { l.Update(func(s State) State { return s.Refund(n) }) }

// Reconfigure changes the limit and keeps usage; see Params.migrate.
func (l *Limiter) Reconfigure(limit Limit) error {
	l.timeline.reconfigureMu.Lock()
	defer l.timeline.reconfigureMu.Unlock()
	last := l.current.Load()
	if limit.isWindow() {
		if err := validate.CheckSamePer(last.limit.Rate, limit.Rate); err != nil {
			return err
		}
	}
	next := new(versionedParams)
	next.init(limit, &last.Params, &l.timeline)
	next.initAfter(&last.generation, &last.Params)
	l.current.Store(next)
	l.Load() // migrates the word
	next.previous.Store(nil)
	return nil
}
