//go:build modelcheck

package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/modelcheck"
	"github.com/weir/weir/internal/refmodel"
)

type opcode uint8

const (
	allow opcode = iota
	decide
	peek
	upTo
	charge
	refund
	reset
	reserve
	cancel   // the reservation of cost n
	change   // Reconfigure
	acquire  // decide, keeping the receipt
	rollback // the acquire of cost n
	batch    // AllowBatch of key and secondKey
	tick     // not a call: advances the clock by elapsed
)

// An op is one operation of a thread.
type op struct {
	opcode
	key, secondKey int
	tier           int
	n              int
	elapsed        time.Duration
	to             limit
}

func (v opcode) of(n int) op        { return op{opcode: v, n: n} }
func (o op) on(key int) op          { o.key = key; return o }
func (o op) through(tier int) op    { o.tier = tier; return o }
func batchOf(key, secondKey int) op { return op{opcode: batch, key: key, secondKey: secondKey} }
func changeTo(l limit) op           { return op{opcode: change, to: l} }
func after(d time.Duration) op      { return op{opcode: tick, elapsed: d} }

// A call is a completed op. A result that is not a Decision is stored in result's fields.
type call struct {
	op
	start, end    int
	timestampMask uint64 // a bit for each index into history.times that was read during the call
	result        weir.Decision
	thread        string
	oldestIndex   int // into history.times: the oldest timestamp that an unordered read may return
}

// A history records the calls of one run, and is their clock.
type history struct {
	*modelcheck.Run
	times []time.Duration // every value that the clock has had
	calls []*call
	// anyInstant evaluates a call at every time during it, even if no thread read the clock.
	anyInstant bool
	// isMonotonic evaluates no call at a time before an admission that precedes it.
	isMonotonic bool
}

func newHistory(run *modelcheck.Run) *history { return &history{Run: run, times: []time.Duration{0}} }

func (h *history) newClock() clock.Source {
	return clock.New(func() time.Duration {
		h.Step(false)
		for _, c := range h.calls {
			if c.end == 0 {
				c.timestampMask |= 1 << (len(h.times) - 1)
			}
		}
		return h.now()
	})
}

// newUnorderedClock returns a clock like the CPU's counter. Now returns the oldest
// time that the hardware could: that of the call's start or of its previous read,
// unless that is more than clock.MaxSkew ago.
func (h *history) newUnorderedClock() clock.Source {
	h.anyInstant = true
	read := func(maxSkew time.Duration) time.Duration {
		h.Step(false)
		for _, c := range h.calls {
			if c.end == 0 && c.thread == h.RunningThread() {
				for h.times[c.oldestIndex] < h.now()-maxSkew {
					c.oldestIndex++
				}
				return h.times[c.oldestIndex]
			}
		}
		return h.now()
	}
	return clock.NewUnorderedForTest(func() time.Duration { return read(clock.MaxSkew) }, func() time.Duration { return read(0) })
}

func (h *history) now() time.Duration { return h.times[len(h.times)-1] }

// during returns the timestamps that were read during c.
func (h *history) during(c *call) (timestamps []time.Duration) {
	for i, now := range h.times {
		if c.timestampMask>>i&1 == 1 {
			timestamps = append(timestamps, now)
		}
	}
	return timestamps
}

// perform executes ops sequentially on the calling thread, and records them.
func (h *history) perform(execute func(op) weir.Decision, ops ...op) {
	for _, o := range ops {
		if o.opcode == tick {
			h.Step(false)
			h.times = append(h.times, h.now()+o.elapsed)
			continue
		}
		h.Pause()
		startIndex := len(h.times) - 1
		c := &call{op: o, start: h.NextTimestamp(), thread: h.RunningThread(), oldestIndex: startIndex}
		h.calls = append(h.calls, c)
		c.result = execute(o)
		c.end = h.NextTimestamp()
		if c.timestampMask == 0 || h.anyInstant { // without a clock read, the result must hold at some instant
			c.timestampMask = 1<<len(h.times) - 1<<startIndex
		}
		if o.opcode == batch {
			h.splitBatch(c)
		}
	}
}

// splitBatch replaces c by a call for each of its keys. Bit i of c.result.Remaining
// is the result for key i.
func (h *history) splitBatch(c *call) {
	second, results := *c, c.result.Remaining
	second.op, second.result = allow.of(1).on(c.secondKey).through(c.tier), weir.Decision{Allowed: results&2 != 0}
	c.op, c.result = allow.of(1).on(c.key).through(c.tier), weir.Decision{Allowed: results&1 != 0}
	h.calls = append(h.calls, &second)
}

// A modelState is a key's model, with the state needed to evaluate cancellations.
type modelState struct {
	keyModel
	lastAdmission, acquiredAt time.Duration // of any admission, and of the acquire op
	// reserved lists, latest first, the reservations that have been followed only
	// by other reservations.
	reserved *reservation
	// hasRefund is set after a refund, which can make an older reservation cancellable.
	hasRefund bool
}

type reservation struct {
	n        int
	previous *reservation
}

// listOutcomes returns the possible states after c, if c takes effect at now.
func (m modelState) listOutcomes(c *call, now time.Duration) []modelState {
	next, expected := m, m.viewFrom(c.tier, now).Peek(now, c.n)
	admit := func(n int) {
		if n > 0 {
			next.keyModel, next.reserved, next.lastAdmission = m.charge(c.tier, now, n), nil, now
		}
	}
	switch c.opcode {
	case allow:
		expected = weir.Decision{Allowed: expected.Allowed}
		if expected.Allowed {
			admit(c.n)
		}
	case decide, acquire:
		if expected.Allowed {
			admit(c.n)
			expected = next.model.Peek(now, 0)
		}
		if c.opcode == acquire && expected.Allowed {
			next.acquiredAt = now
		}
	case upTo:
		expected = weir.Decision{Remaining: min(c.n, expected.Remaining)}
		admit(expected.Remaining)
	case reserve:
		expected = weir.Decision{RetryAfter: expected.RetryAfter}
		admit(c.n)
		next.reserved = &reservation{c.n, m.reserved}
	case charge:
		expected = c.result
		admit(c.n)
	case refund:
		expected, next.keyModel, next.hasRefund = c.result, m.refund(now, c.n), true
	case reset:
		expected, next.keyModel, next.reserved, next.acquiredAt = c.result, m.refund(now, 1000), nil, noAcquire
	case change:
		expected, next.keyModel, next.hasRefund = c.result, m.reconfigure(c.tier, now, c.to), false
		next.reserved = nil
	case rollback:
		expected, next.acquiredAt = c.result, noAcquire
		if m.acquiredAt != noAcquire {
			next.model = m.model.(refmodel.Window).Withdraw(m.acquiredAt, c.n)
		}
	case cancel:
		return m.listCancelOutcomes(c.n, now)
	}
	if c.result != expected {
		return nil
	}
	return []modelState{next}
}

// noAcquire is modelState.acquiredAt if a rollback has nothing to withdraw.
const noAcquire = -1

// listCancelOutcomes returns the possible states after cancelling the reservation of
// cost n. The reservations of a scenario have distinct costs.
func (m modelState) listCancelOutcomes(n int, now time.Duration) []modelState {
	refunded := m
	refunded.keyModel, refunded.reserved = m.refund(now, n), nil
	switch {
	case m.reserved != nil && m.reserved.n == n:
		refunded.reserved = m.reserved.previous
		return []modelState{refunded}
	case m.hasRefund:
		return []modelState{m, refunded}
	}
	return []modelState{m}
}

// isLinearizable checks one key's calls against initial. With onlyAdmissions it
// checks only that the key never exceeded its limit.
func (h *history) isLinearizable(initial keyModel, key int, onlyAdmissions bool) bool {
	var calls []modelcheck.Call[modelState]
	for _, c := range h.calls {
		if c.key != key && c.opcode != change {
			continue
		}
		if onlyAdmissions && c.opcode <= peek {
			if c.opcode == peek || !c.result.Allowed {
				continue
			}
			c = &call{op: allow.of(c.n).through(c.tier), start: c.start, end: c.end, timestampMask: c.timestampMask, result: weir.Decision{Allowed: true}}
		}
		calls = append(calls, modelcheck.Call[modelState]{Start: c.start, End: c.end, Apply: func(m modelState) (next []modelState) {
			for _, now := range h.during(c) {
				if !h.isMonotonic || now >= m.lastAdmission {
					next = append(next, m.listOutcomes(c, now)...)
				}
			}
			return next
		}})
	}
	return modelcheck.Linearizable(modelState{keyModel: initial, acquiredAt: noAcquire}, calls)
}

// A historyCache is the set of histories already verified. Most schedules repeat one.
type historyCache map[string]struct{}

// check verifies h with isValid, unless the cache holds an equal history and variant.
func (cache historyCache) check(h *history, variant bool, isValid func() bool) error {
	key := make([]byte, 0, 512)
	if variant {
		key = append(key, 1)
	}
	for _, c := range h.calls {
		for _, field := range [...]int64{
			int64(c.opcode), int64(c.key), int64(c.tier), int64(c.n), int64(c.to.Count), int64(c.to.burst), int64(c.start), int64(c.end), int64(c.timestampMask),
			int64(c.result.Remaining), int64(c.result.RetryAfter), int64(c.result.ResetAfter),
		} {
			key = binary.AppendVarint(key, field)
		}
		key = strconv.AppendBool(key, c.result.Allowed)
	}
	for _, now := range h.times {
		key = binary.AppendVarint(key, int64(now))
	}
	if _, seen := cache[string(key)]; !seen && !isValid() {
		return h.newLinearizabilityError()
	}
	cache[string(key)] = struct{}{}
	return nil
}

func (h *history) newLinearizabilityError() error {
	names := strings.Fields("allow decide peek upTo charge refund reset reserve cancel change acquire rollback")
	text := fmt.Sprintf("the history is not linearizable; clock values: %v", h.times)
	for _, c := range h.calls {
		text += fmt.Sprintf("\n  [%d, %d] key %d tier %d %s(%d) = %+v, timestamp mask %b", c.start, c.end, c.key, c.tier, names[c.opcode], c.n, c.result, c.timestampMask)
	}
	return errors.New(text)
}

func (m keyModel) refund(now time.Duration, n int) keyModel {
	m.model = m.model.Refund(now, n)
	return m
}
