//go:build modelcheck

package conformance

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/modelcheck"
)

var algorithmNames = [...]string{"token", "fixed", "sliding", "log"}

// getSmallLimit returns a quota of 3. A window is 2 buckets long, so that a sliding
// window coalesces entries. A token bucket's emission interval is one unit.
func (a algorithm) getSmallLimit() limit {
	if a == token {
		return newLimit(3, 3*unit)
	}
	if a == sliding {
		return newLimit(3, 2*unit).withBuckets(2)
	}
	return newLimit(3, 2*unit)
}

// getResizedLimit returns getSmallLimit with another quota and, for a bucket, twice the rate.
func (a algorithm) getResizedLimit(quota int) limit {
	l := a.getSmallLimit()
	if a == token {
		return newLimit(2, unit).withBurst(quota)
	}
	l.Count = quota
	return l
}

func checkEachAlgorithm(t *testing.T, algorithms []algorithm, scenarios func(algorithm) map[string]scenario) {
	t.Helper()
	for _, a := range algorithms {
		for name, s := range scenarios(a) {
			s.algorithm = a
			if s.Count == 0 {
				s.limit = a.getSmallLimit()
			}
			preemptions := 2
			if s.keys > 1 && len(s.threads) > 2 || a >= sliding && len(s.setup) > 3 {
				preemptions = 1 // the longest scenarios; -depth raises the bound
			}
			preemptions = max(preemptions, s.minPreemptions)
			verify(t, algorithmNames[a]+"/"+name, preemptions, s.build())
			if a >= sliding && s.keys > 0 {
				// By then an entry no longer fits in its slot, so every key has a ring.
				s.setup = append([]op{after(3 * year)}, s.setup...)
				verify(t, algorithmNames[a]+"/"+name+" in rings", preemptions, s.build())
			}
		}
	}
}

func TestModelCheckExhaustively(t *testing.T) {
	one := allow.of(1)
	for name, s := range map[string]scenario{
		"token/last token":           {algorithm: token, setup: []op{allow.of(2)}, threads: [][]op{{one}, {decide.of(1)}, {after(unit)}}},
		"token/refund":               {algorithm: token, setup: []op{allow.of(3)}, threads: [][]op{{one}, {refund.of(1)}, {after(unit)}}},
		"fixed/window boundary":      {algorithm: fixed, setup: []op{allow.of(2)}, threads: [][]op{{one}, {decide.of(1)}, {after(2 * unit)}}},
		"sliding/last unit of quota": {algorithm: sliding, setup: []op{allow.of(2)}, threads: [][]op{{one}, {one}}},
		"log/last unit of quota":     {algorithm: log, setup: []op{one, one}, threads: [][]op{{one}, {one}}},
	} {
		s.limit = s.getSmallLimit()
		t.Run(name, func(t *testing.T) {
			modelcheck.Verify(t, modelcheck.Search{Preemptions: modelcheck.Exhaustive}, s.build())
		})
	}
}

func TestModelCheckDecisions(t *testing.T) {
	one, two := allow.of(1), allow.of(2)
	checkEachAlgorithm(t, allAlgorithms, func(a algorithm) map[string]scenario {
		return map[string]scenario{
			"empty":      {threads: [][]op{{decide.of(2)}, {one, decide.of(1)}, {after(unit)}}},
			"units":      {setup: []op{one, after(unit), one}, threads: [][]op{{one, one}, {one}, {after(unit), one}}},
			"weights":    {setup: []op{two, after(unit)}, threads: [][]op{{decide.of(1)}, {two}, {after(unit), decide.of(2)}}},
			"rejections": {setup: []op{one, after(unit), two}, threads: [][]op{{one}, {decide.of(2)}, {after(unit), one, after(unit), two}}},
			"ticks":      {setup: []op{one, after(unit)}, threads: [][]op{{decide.of(2)}, {after(unit), decide.of(2)}, {peek.of(3)}}},
			"wraparound": {limit: a.getResizedLimit(1), setup: []op{one}, threads: [][]op{
				{one, peek.of(1)},
				{after(2 * unit), one, after(2 * unit), one, after(2 * unit), one, after(2 * unit), one},
			}},
			"weighted wraparound": {limit: a.getResizedLimit(2), setup: []op{two, after(2 * unit)}, threads: [][]op{
				{one, one},
				{two, after(2 * unit), two, after(2 * unit), one, one, after(2 * unit), two, after(2 * unit), one},
			}},
		}
	})
}

func TestModelCheckReconfigure(t *testing.T) {
	one, two := allow.of(1), allow.of(2)
	checkEachAlgorithm(t, allAlgorithms, func(a algorithm) map[string]scenario {
		lower, higher := changeTo(a.getResizedLimit(1)), changeTo(a.getResizedLimit(4))
		return map[string]scenario{
			"lower":              {setup: []op{one}, threads: [][]op{{two}, {lower}, {peek.of(1)}}},
			"raise":              {setup: []op{two}, threads: [][]op{{two}, {higher}, {after(unit), decide.of(2)}}},
			"twice":              {setup: []op{one}, threads: [][]op{{two}, {lower, higher, peek.of(4)}}},
			"old rings":          {setup: []op{one, higher, after(unit), one}, threads: [][]op{{decide.of(2)}, {lower}, {after(unit), one}}},
			"same state word":    {setup: []op{one}, threads: [][]op{{two}, {changeTo(a.getResizedLimit(2)), changeTo(a.getResizedLimit(2)), peek.of(1)}}},
			"concurrent changes": {setup: []op{one}, threads: [][]op{{one}, {lower}, {higher}}},
		}
	})
}

func TestModelCheckBucketControls(t *testing.T) {
	one := allow.of(1)
	checkEachAlgorithm(t, []algorithm{token}, func(a algorithm) map[string]scenario {
		// At these times, a word that is two generations old decodes to a plausible TAT.
		unchanged := changeTo(a.getSmallLimit())
		scenarios := map[string]scenario{
			"stale word rejects":  {setup: []op{after(10 * year), one}, threads: [][]op{{one}, {unchanged, unchanged}}},
			"stale word conforms": {setup: []op{after(30 * year), allow.of(3)}, threads: [][]op{{peek.of(1)}, {unchanged, unchanged}}},
			"stale generation":    {setup: []op{one}, threads: [][]op{{upTo.of(2)}, {unchanged, unchanged}}},
			"up to":               {setup: []op{one}, threads: [][]op{{upTo.of(3)}, {one}, {after(unit), upTo.of(2)}}},
		}
		for prefix, keys := range map[string]int{"single": 0, "keyed": 1} {
			for name, s := range map[string]scenario{
				"charge, refund": {setup: []op{allow.of(2)}, threads: [][]op{{charge.of(2)}, {refund.of(3)}, {after(unit), decide.of(2)}}},
				"cancel":         {setup: []op{allow.of(2)}, threads: [][]op{{reserve.of(2), cancel.of(2)}, {one}, {reserve.of(1), cancel.of(1)}}},
				"cancel, refund": {setup: []op{one, reserve.of(3)}, threads: [][]op{{cancel.of(3)}, {refund.of(1)}, {peek.of(3)}}},
				"cancel late":    {setup: []op{reserve.of(3)}, threads: [][]op{{cancel.of(3)}, {changeTo(a.getResizedLimit(4))}, {after(unit), one}}},
				"ABA":            {setup: []op{one}, threads: [][]op{{allow.of(2)}, {allow.of(2), refund.of(2), peek.of(1)}}},
			} {
				s.keys, s.slots = keys, 1
				scenarios[prefix+" "+name] = s
			}
		}
		return scenarios
	})
}

func TestModelCheckKeys(t *testing.T) {
	one, two, all := allow.of(1), allow.of(2), allow.of(3)
	checkEachAlgorithm(t, allAlgorithms, func(a algorithm) map[string]scenario {
		expiry := after(a.getSmallLimit().Per)
		scenarios := map[string]scenario{
			"one key twice": {keys: 1, slots: 2, threads: [][]op{{two}, {decide.of(2)}, {peek.of(2)}}},
			"two keys":      {keys: 2, slots: 2, threads: [][]op{{two, two.on(1)}, {two.on(1), two}}},
			"reused":        {keys: 2, slots: 2, setup: []op{one}, threads: [][]op{{two}, {expiry, one.on(1), two}}},
			"reset":         {keys: 2, slots: 2, setup: []op{one}, threads: [][]op{{decide.of(2)}, {reset.of(0), one.on(1), reset.of(0).on(1), one}}},
			"same word":     {keys: 2, slots: 2, setup: []op{one}, threads: [][]op{{two}, {reset.of(0), one.on(1)}}},
			"reset new key": {keys: 2, slots: 2, threads: [][]op{{two}, {two, reset.of(0), one.on(1)}}},
			"evicted twice": {keys: 3, slots: 2, setup: []op{all, expiry}, threads: [][]op{{two.on(1)}, {two.on(2)}, {two}}},
			"into overflow": {keys: 3, slots: 0, mayOverflow: true, setup: []op{one}, threads: [][]op{{two.on(1)}, {two.on(1)}, {one.on(2)}}},
			"out of overflow": {keys: 2, slots: 0, mayOverflow: true, setup: []op{one, after(unit), one.on(1)}, threads: [][]op{
				{two.on(1)}, {reset.of(0), two.on(1)},
			}},
			"reset in overflow": {keys: 3, slots: 0, mayOverflow: true, setup: []op{all, one.on(1)}, threads: [][]op{
				{reset.of(0), two}, {two}, {two.on(2)},
			}},
			"overflow ends": {keys: 2, slots: 0, mayOverflow: true, setup: []op{all}, threads: [][]op{{two.on(1)}, {expiry, two.on(1)}}},
		}
		lower, higher := changeTo(a.getResizedLimit(1)), changeTo(a.getResizedLimit(4))
		scenarios["reconfigure"] = scenario{keys: 2, slots: 1, setup: []op{one}, threads: [][]op{{two}, {lower, higher}, {peek.of(1)}}}
		scenarios["reconfigure new key"] = scenario{keys: 2, slots: 2, setup: []op{one, expiry}, threads: [][]op{{two.on(1)}, {lower, higher}, {peek.of(1).on(1)}}}
		scenarios["lower"] = scenario{keys: 1, slots: 1, setup: []op{one}, threads: [][]op{{two}, {changeTo(a.getResizedLimit(2)), peek.of(1)}}}
		scenarios["raise"] = scenario{keys: 1, slots: 1, setup: []op{one}, threads: [][]op{{one}, {higher, two}}}
		scenarios["raise for new key"] = scenario{keys: 1, slots: 1, threads: [][]op{{one}, {higher, all}}}
		scenarios["lower for new key"] = scenario{keys: 1, slots: 1, threads: [][]op{{two}, {lower, peek.of(1)}}}
		if a <= fixed { // only these migrate words in a scan
			scenarios["lower beside peek"] = scenario{keys: 1, slots: 0, threads: [][]op{{two}, {lower}, {peek.of(1)}}}
			scenarios["reconfigure before tick"] = scenario{keys: 1, slots: 0, isMonotonic: true, setup: []op{one}, threads: [][]op{{decide.of(2)}, {higher}, {expiry}}}
			scenarios["reconfigure in eviction"] = scenario{keys: 3, slots: 0, mayOverflow: true, minPreemptions: 2, setup: []op{all}, threads: [][]op{
				{one.on(1)}, {changeTo(a.getResizedLimit(2))}, {peek.of(1).on(2)},
			}}
		}
		scenarios["reconfigure overflow"] = scenario{keys: 2, slots: 0, mayOverflow: true, setup: []op{one, one.on(1)}, threads: [][]op{
			{two.on(1)}, {lower, higher, reset.of(0), two.on(1)},
		}}
		return scenarios
	})
}

func TestModelCheckEviction(t *testing.T) {
	one, two := allow.of(1), allow.of(2)
	checkEachAlgorithm(t, allAlgorithms, func(a algorithm) map[string]scenario {
		expiry := after(a.getSmallLimit().Per)
		return map[string]scenario{
			"live key":            {keys: 2, slots: 0, mayOverflow: true, setup: []op{one}, threads: [][]op{{one, two}, {one.on(1)}}},
			"least usage":         {keys: 3, slots: 1, mayOverflow: true, setup: []op{two, one.on(1)}, threads: [][]op{{two.on(1), one.on(1)}, {one.on(2), one.on(1)}}},
			"two evictors":        {keys: 3, slots: 0, mayOverflow: true, setup: []op{two}, threads: [][]op{{one.on(1), two}, {one.on(2)}}},
			"same key in a slot":  {keys: 2, slots: 0, mayOverflow: true, threads: [][]op{{two}, {two}, {one.on(1)}}},
			"duplicate insertion": {keys: 2, slots: 1, setup: []op{one.on(1), expiry}, threads: [][]op{{two}, {one.on(1), expiry, two}}},
			"stale version":       {keys: 3, slots: 2, threads: [][]op{{two}, {one.on(1), reset.of(0).on(1), two}}},
			"revived victim":      {keys: 2, slots: 1, setup: []op{one, expiry}, threads: [][]op{{two, two}, {one.on(1)}}},
		}
	})
}

func TestModelCheckTiers(t *testing.T) {
	one, two := allow.of(1), allow.of(2)
	checkEachAlgorithm(t, allAlgorithms, func(a algorithm) map[string]scenario {
		scenarios := map[string]scenario{
			"change":           {setup: []op{one}, threads: [][]op{{two}, {two.through(1)}, {after(unit), decide.of(2)}}},
			"change and back":  {setup: []op{one}, threads: [][]op{{decide.of(1)}, {one.through(1), one}}},
			"rejection":        {setup: []op{allow.of(4).through(1)}, threads: [][]op{{decide.of(1)}, {after(unit), one.through(1)}}},
			"new key":          {threads: [][]op{{two}, {allow.of(3).through(1)}}},
			"reconfigure tier": {setup: []op{one}, threads: [][]op{{two.through(1)}, {changeTo(a.getResizedLimit(2)).through(1), changeTo(a.getResizedLimit(5)).through(1), peek.of(1).through(1)}}},
			"reset":            {setup: []op{two.through(1)}, threads: [][]op{{reset.of(0)}, {one}}},
		}
		for name, s := range scenarios {
			s.keys, s.slots, s.tierLimit = 1, 1, a.getResizedLimit(4)
			scenarios[name] = s
		}
		scenarios["eviction"] = scenario{keys: 2, slots: 0, mayOverflow: true, tierLimit: a.getResizedLimit(4), setup: []op{two}, threads: [][]op{
			{one.through(1), two.through(1)}, {one.on(1).through(1)},
		}}
		return scenarios
	})
}

func TestModelCheckBatches(t *testing.T) {
	one := allow.of(1)
	checkEachAlgorithm(t, allAlgorithms, func(a algorithm) map[string]scenario {
		expiry := after(a.getSmallLimit().Per)
		return map[string]scenario{
			"repeated key": {keys: 1, slots: 1, setup: []op{one}, threads: [][]op{{batchOf(0, 0)}, {one}, {expiry, allow.of(2)}}},
			"new key":      {keys: 2, slots: 2, setup: []op{allow.of(2)}, threads: [][]op{{batchOf(1, 0)}, {allow.of(3).on(1), one}}},
			"reused slot":  {keys: 2, slots: 2, setup: []op{one}, threads: [][]op{{batchOf(0, 1)}, {expiry, allow.of(3).on(1)}}},
			"reconfigure":  {keys: 1, slots: 1, setup: []op{one}, threads: [][]op{{batchOf(0, 0)}, {changeTo(a.getResizedLimit(2)), peek.of(1)}}},
		}
	})
}

// A key's first ring has three entries and a tail.
func TestModelCheckRingReplacement(t *testing.T) {
	one, next := allow.of(1), after(unit)
	checkEachAlgorithm(t, []algorithm{sliding, log}, func(algorithm) map[string]scenario {
		large, fill := newLimit(6, 5*unit).withBuckets(5), []op{one, next, one, next, one}
		withdrawn := []op{one, next, acquire.of(1)}
		// The sweep runs at most once per millisecond.
		slow, sweep := newLimit(3, 2*time.Millisecond).withBuckets(2), after(2*time.Millisecond)
		return map[string]scenario{
			"growth":                   {limit: large, keys: 1, slots: 1, setup: fill, threads: [][]op{{next, decide.of(2)}, {decide.of(2), peek.of(1)}}},
			"growth twice":             {limit: large, keys: 1, slots: 1, setup: append(fill, next), threads: [][]op{{allow.of(2)}, {one}, {next, one}}},
			"growth and reset":         {limit: large, keys: 1, slots: 1, setup: append(fill, next), threads: [][]op{{allow.of(2)}, {reset.of(0), allow.of(5)}}},
			"growth in overflow":       {limit: large, keys: 2, slots: 0, mayOverflow: true, setup: append(fill, next), threads: [][]op{{allow.of(2), allow.of(2)}, {one.on(1)}}},
			"rollback":                 {setup: withdrawn, threads: [][]op{{rollback.of(1)}, {decide.of(1)}, {next, allow.of(2)}}},
			"rollback of head":         {setup: []op{allow.of(3)}, threads: [][]op{{decide.of(1)}, {next, next, acquire.of(2), rollback.of(2)}}},
			"two creators":             {keys: 1, slots: 1, setup: []op{one, next}, threads: [][]op{{one, one}, {decide.of(1)}}},
			"creation and eviction":    {keys: 2, slots: 0, mayOverflow: true, setup: []op{one, next}, threads: [][]op{{one, one}, {one.on(1), one}}},
			"creation and reset":       {keys: 1, slots: 1, setup: []op{one, next}, threads: [][]op{{one}, {one, reset.of(0), allow.of(2)}}},
			"creation and expiry":      {keys: 1, slots: 1, setup: []op{one, next}, threads: [][]op{{one}, {next, allow.of(2), next, one}}},
			"reset after a tick":       {keys: 1, slots: 1, isMonotonic: true, setup: []op{one}, threads: [][]op{{one}, {next, reset.of(0), peek.of(1)}}},
			"peek before an entry":     {keys: 1, slots: 1, isMonotonic: true, threads: [][]op{{peek.of(1)}, {next, one}}},
			"creation for evicted key": {keys: 2, slots: 0, mayOverflow: true, setup: []op{one}, threads: [][]op{{reset.of(0)}, {one.on(1), next, one.on(1)}}},
			"rollback in a slot":       {keys: 1, slots: 1, setup: []op{acquire.of(1)}, threads: [][]op{{rollback.of(1)}, {one, next, one}}},
			"keyed rollback":           {keys: 1, slots: 1, setup: withdrawn, threads: [][]op{{rollback.of(1)}, {decide.of(1), one}}},
			"rollback in a reset slot": {keys: 1, slots: 1, setup: []op{acquire.of(1)}, threads: [][]op{{rollback.of(1)}, {reset.of(0), one, next, one}}},
			"rollback and reset":       {keys: 1, slots: 1, setup: withdrawn, threads: [][]op{{rollback.of(1)}, {reset.of(0), allow.of(3)}}},
			"sweep":                    {limit: slow, keys: 2, slots: 1, setup: []op{one, one.on(1)}, threads: [][]op{{allow.of(2)}, {sweep, one.on(1), allow.of(2)}}},
			"sweep of new key":         {limit: slow, keys: 2, slots: 1, setup: []op{one.on(1)}, threads: [][]op{{allow.of(2)}, {decide.of(1), reset.of(0), sweep, one.on(1)}}},
		}
	})
}

// Each scenario has a boundary, of a window or of a token, between an early
// timestamp and the true time.
func TestModelCheckUnorderedClock(t *testing.T) {
	const period, skew = 3 * time.Millisecond, clock.MaxSkew / 2
	one, beforeBoundary := allow.of(1), after(period-skew)
	checkEachAlgorithm(t, allAlgorithms, func(algorithm) map[string]scenario {
		scenarios := map[string]scenario{}
		for prefix, keys := range map[string]int{"single": 0, "keyed": 1} {
			for name, s := range map[string]scenario{
				"allow":  {setup: []op{one, after(period), beforeBoundary}, threads: [][]op{{allow.of(2)}, {after(skew), one}}},
				"decide": {setup: []op{one, after(period), beforeBoundary}, threads: [][]op{{decide.of(1)}, {after(skew), one}}},
				"reconfigure": {setup: []op{one, after(period), beforeBoundary}, threads: [][]op{
					{changeTo(newLimit(6, period).withBuckets(1))}, {after(skew), allow.of(3)},
				}},
			} {
				s.limit, s.keys, s.slots, s.isUnordered = newLimit(3, period).withBuckets(1), keys, 1, true
				scenarios[prefix+" "+name] = s
			}
		}
		return scenarios
	})
}
