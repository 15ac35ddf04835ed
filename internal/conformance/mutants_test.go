//go:build mutants

package conformance

import (
	"testing"

	"github.com/weir/weir/internal/mutation"
)

// coreMutants each remove one safeguard from the cores. The tests that Run selects
// must fail, or they do not test that safeguard.
var coreMutants = []mutation.Mutant{
	{
		Name: "store instead of the CAS", File: "../gcra/limiter.go",
		From: "l.word.CompareAndSwap(word, nextWord)",
		To:   "l.word.Swap(nextWord) != 1",
		Run:  "ModelCheckDecisions/token/empty", ModelCheck: true,
	},
	{
		Name: "rejection from a changed word", File: "../gcra/limiter.go",
		From: " || l.word.Load() != word {",
		To:   " {",
		Run:  "ModelCheckBucketControls/token/stale", ModelCheck: true,
	},
	{
		Name: "peek from a changed word", File: "../gcra/limiter.go",
		From: "if l.word.Load() != word {",
		To:   "if false {",
		Run:  "ModelCheckBucketControls/token/stale", ModelCheck: true,
	},
	{
		Name: "no generation check after the clock read", File: "../gcra/limiter.go",
		From: "if l.current.Load() == g {\n\t\t\treturn s, word",
		To:   "if true {\n\t\t\treturn s, word",
		Run:  "ModelCheckBucketControls/token/stale", ModelCheck: true,
	},
	{
		Name: "migration under a stale generation", File: "../gcra/limiter.go",
		From: "if l.current.Load() == g {\n\t\t\t\tl.word",
		To:   "if true {\n\t\t\t\tl.word",
		Run:  "ModelCheckReconfigure/token", ModelCheck: true,
	},
	{
		Name: "no generation tag", File: "../gcra/generation.go",
		From: "number*goldenRatio&tagMask",
		To:   "0",
		Run:  "ModelCheckReconfigure/fixed", ModelCheck: true,
	},
	{
		Name: "migration time per word", File: "../gcra/generation.go",
		From: "g.migrationTime.Load() == unsetTime {\n\t\tg.migrationTime.CompareAndSwap(unsetTime, ",
		To:   "true {\n\t\tg.migrationTime.Store(",
		Run:  "OneInstant", Packages: []string{"../gcra"},
	},
	{
		Name: "rejection within the skew", File: "../gcra/state.go",
		From: "+s.params.maxSkew &&",
		To:   " &&",
		Run:  "ModelCheckUnorderedClock/token", ModelCheck: true,
	},
	{
		Name: "rejection from a later window", File: "../gcra/state.go",
		From: " && s.tat <= s.virtualTime+s.params.maxDebt",
		To:   "",
		Run:  "ModelCheckUnorderedClock/fixed", ModelCheck: true,
	},
	{
		Name: "details from a skewed timestamp", File: "../gcra/limiter.go",
		From: " && s.mayBeSkewed()",
		To:   " && false",
		Run:  "ModelCheckUnorderedClock/token/single", ModelCheck: true,
	},
	{
		Name: "keyed details from a skewed timestamp", File: "../gcra/keyed.go",
		From: " && s.mayBeSkewed()",
		To:   " && false",
		Run:  "ModelCheckUnorderedClock/token/keyed", ModelCheck: true,
	},
	{
		Name: "no ordered read in the general path", File: "../gcra/state.go",
		From: "p.clock.IsUnordered() && s.mayBeSkewed()",
		To:   "false",
		Run:  "ModelCheckUnorderedClock/token", ModelCheck: true,
	},
	{
		Name: "migration at an unordered timestamp", File: "../gcra/timeline.go",
		From: "p.clock.NowOrdered()",
		To:   "p.clock.Now()",
		Run:  "ModelCheckUnorderedClock/(token|fixed)/.*reconfigure", ModelCheck: true,
	},
	{
		Name: "migration before the latest acquisition", File: "../gcra/timeline.go",
		From: "t.clampToLastAcquire(p, p.clock.NowOrdered())",
		To:   "p.clock.NowOrdered()",
		Run:  "Reconfigure.*Stale",
	},
	{
		Name: "refund before the latest acquisition", File: "../gcra/timeline.go",
		From: "case next.tat < s.tat && s.params.hasCustomClock:",
		To:   "case false:",
		Run:  "Reset.*Stale",
	},
	{
		Name: "timestamp shared across clocks", File: "../gcra/mode.go",
		From: "p.clock == shared.clock",
		To:   "true",
		Run:  "Group", Packages: []string{"../gcra"},
	},
	{
		Name: "rollback after a key's reset", File: "../gcra/group.go",
		From: "slot.Tag == receipt.tag ||",
		To:   "true ||",
		Run:  "RollbackAfterReset", Packages: []string{"../gcra"},
	},
	{
		Name: "window too slow for earlier usage", File: "../gcra/params.go",
		From: "speed = max(speed, previous.windowSpeed)",
		To:   "speed = max(speed, 1)",
		Run:  "LoweredWindow", Packages: []string{"../gcra"},
	},
	{
		Name: "calendar conversion to an earlier window", File: "../gcra/params.go",
		From: "p.origin == s.params.origin {",
		To:   "false {",
		Run:  "CalendarTier", Packages: []string{"../gcra"},
	},
	{
		Name: "no key tag", File: "../gcra/keyed.go",
		From: "uint64(tag) * goldenRatio >> 4",
		To:   "min(uint64(tag), 1) << 59",
		Run:  "ModelCheckKeys/fixed", ModelCheck: true,
	},
	{
		Name: "no generation check in the keyed fast path", File: "../gcra/keyed.go",
		From: "shared) || k.current.Load() != g",
		To:   "shared)",
		Run:  "ModelCheckKeys/token/reconfigure_before", ModelCheck: true,
	},
	{
		Name: "no generation check in the keyed general path", File: "../gcra/keyed.go",
		From: "return s, k.current.Load() == g",
		To:   "return s, true",
		Run:  "ModelCheckKeys/(token|fixed)/reconfigure", ModelCheck: true,
	},
	{
		Name: "no generation check after insertion", File: "../gcra/keyed.go",
		From: "!slot.IsFound() || k.current.Load() != g",
		To:   "!slot.IsFound()",
		Run:  "ModelCheckKeys/fixed/(reconfigure|lower)", ModelCheck: true,
	},
	{
		Name: "result that leaves a slot uninitialized", File: "../gcra/keyed.go",
		From: "slot.IsFound() && !k.table.Delete(slot)",
		To:   "false",
		Run:  "ModelCheckKeys/fixed/lower", ModelCheck: true,
	},
	{
		Name: "migration that skips uninitialized slots", File: "../gcra/tier.go",
		From: "k.table.Delete(slot) // its",
		To:   "index++ // its",
		Run:  "ModelCheckKeys/fixed/(reconfigure|lower)", ModelCheck: true,
	},
	{
		Name: "keyed migration under a stale generation", File: "../gcra/tier.go",
		From: "if k.current.Load() != g {",
		To:   "if false {",
		Run:  "ModelCheckKeys/(token|fixed)/reconfigure", ModelCheck: true,
	},
	{
		Name: "eviction without raising the floor", File: "../gcra/floor.go",
		From: "return k.raiseFloor(g, floor, slot, s)",
		To:   "return floor != nil",
		Run:  "ModelCheckEviction/token", ModelCheck: true,
	},
	{
		Name: "floor raised under a stale generation", File: "../gcra/floor.go",
		From: "if k.current.Load() != g {",
		To:   "if false {",
		Run:  "ModelCheckKeys/fixed/reconfigure_in", ModelCheck: true,
	},
	{
		Name: "reservation that survives a reset", File: "../gcra/keyed.go",
		From: "tag = tag.Increment()",
		To:   "_ = tag",
		Run:  "CancelAfterReset", Packages: []string{"../gcra"},
	},
	{
		Name: "one scan to reclaim tiers", File: "../gcra/tier.go",
		From: "for range 2 {",
		To:   "for range 1 {",
		Run:  "ModelCheckTierReclamation", ModelCheck: true, Packages: []string{"../gcra"},
	},
	{
		Name: "leases counted too late", File: "../gcra/sharded.go",
		From: "case !state.Conforms(n + leased):",
		To:   "case !state.Conforms(n):",
		Run:  "ModelCheckSharded", ModelCheck: true,
	},
	{
		Name: "torn read of the first slot", File: "../keytable/table.go",
		From: " && Tag(pair.LoadFirst()) == tag {",
		To:   " {",
		Run:  "ModelCheck(Keys|Tiers)/fixed", ModelCheck: true,
	},
	{
		Name: "torn read of a pair", File: "../atomics/atomics.go",
		From: "if p.LoadFirst() == first {",
		To:   "if true {",
		Run:  "ModelCheck(Keys|Eviction|Tiers)/fixed", ModelCheck: true,
	},
	{
		Name: "no counter in the tag", File: "../keytable/slot.go",
		From: "t&^counterMask | (t+1)&counterMask",
		To:   "t",
		Run:  "ModelCheck(Tiers|Eviction|Keys)/(token|log)", ModelCheck: true,
	},
	{
		Name: "no version check before the claim", File: "../keytable/insert.go",
		From: "case control(group.control.Load()) != seen:",
		To:   "case group == nil:",
		Run:  "ModelCheck(Keys|Eviction)/fixed", ModelCheck: true,
	},
	{
		Name: "claim over an insertion in progress", File: "../keytable/insert.go",
		From: "case seen.canCommit(victim.Word):",
		To:   "case false:",
		Run:  "ModelCheckInsert", ModelCheck: true, Packages: []string{"../keytable"},
	},
	{
		Name: "commit without marking the previous slot", File: "../keytable/insert.go",
		From: "if previous.LoadSecond() == pendingWord|uint64(seen) {",
		To:   "if previous == nil {",
		Run:  "ModelCheck(Keys|Eviction)/(fixed|log)", ModelCheck: true,
	},
	{
		Name: "store instead of the commit CAS", File: "../keytable/insert.go",
		From: "control.CompareAndSwap(uint64(seen), uint64(next))",
		To:   "control.Swap(uint64(next)) != 1",
		Run:  "ModelCheckKeys/token", ModelCheck: true,
	},
	{
		Name: "append after a stale head", File: "../slidinglog/ring.go",
		From: "nextWord > headWord || ",
		To:   "",
		Run:  "ModelCheckDecisions/log", ModelCheck: true,
	},
	{
		Name: "append to a frozen ring", File: "../slidinglog/ring.go",
		From: "(headWord|nextWord)&stateFrozen != 0 || ",
		To:   "",
		Run:  "ModelCheckReconfigure/log", ModelCheck: true,
	},
	{
		Name: "append over the tail", File: "../slidinglog/ring.go",
		From: "loadExpiry(nextTail) > now",
		To:   "nextTail == nil",
		Run:  "ModelCheckRingReplacement/log/growth", ModelCheck: true,
	},
	{
		Name: "append before the head", File: "../slidinglog/ring.go",
		From: " || expiry < headExpiry",
		To:   "",
		Run:  "ModelCheckDecisions/(log|sliding)", ModelCheck: true,
	},
	{
		Name: "append without closing the head", File: "../slidinglog/ring.go",
		From: "!head.CompareAndSwapSecond(headWord, headWord-stateOpen)",
		To:   "false",
		Run:  "ModelCheckDecisions/sliding", ModelCheck: true,
	},
	{
		Name: "two CASes for the 128-bit one", File: "../slidinglog/ring.go",
		From: "next.CompareAndSwap(next.LoadFirst(), nextWord, uint64(expiry), word&^stateMask|p.headState)",
		To:   "(next.CompareAndSwapSecond(nextWord, word&^stateMask|p.headState) && next.CompareAndSwap(next.LoadFirst(), word&^stateMask|p.headState, uint64(expiry), word&^stateMask|p.headState))",
		Run:  "ModelCheckDecisions/log", ModelCheck: true,
	},
	{
		Name: "result from a torn read", File: "../slidinglog/acquire.go",
		From: "if r.hasAppended(head, headWord) {",
		To:   "if false {",
		Run:  "ModelCheckDecisions/log", ModelCheck: true,
	},
	{
		Name: "copy after a conflict", File: "../slidinglog/acquire.go",
		From: " || r.entries[head].LoadSecond() != headWord",
		To:   "",
		Run:  "ModelCheckConflict", ModelCheck: true, Packages: []string{"../slidinglog"},
	},
	{
		Name: "second entry for a closed bucket", File: "../slidinglog/acquire.go",
		From: "now = max(now, int64(p.clock.NowOrdered()-p.origin))",
		To:   "_ = now",
		Run:  "ModelCheckConflict", ModelCheck: true, Packages: []string{"../slidinglog"},
	},
	{
		Name: "evaluation before dropped entries", File: "../slidinglog/acquire.go",
		From: "now = max(now, headExpiry-p.per, r.notBefore)",
		To:   "now = max(now, headExpiry-p.per)",
		Run:  "ModelCheckRingReplacement/log/rollback", ModelCheck: true,
	},
	{
		Name: "bound cached for another tier", File: "../slidinglog/acquire.go",
		From: "if p == r.params {\n\t\t\t\tr.maxWord",
		To:   "if true {\n\t\t\t\tr.maxWord",
		Run:  "ModelCheckTiers/log", ModelCheck: true,
	},
	{
		Name: "rejection cached for another tier", File: "../slidinglog/acquire.go",
		From: "cost == 1 && p == r.params",
		To:   "cost == 1",
		Run:  "ModelCheckTiers/log", ModelCheck: true,
	},
	{
		Name: "snapshot after a stale head", File: "../slidinglog/snapshot.go",
		From: "if getSum(nextWord) > headSum {",
		To:   "if false {",
		Run:  "ModelCheck(Reconfigure|RingReplacement)/log", ModelCheck: true,
	},
	{
		Name: "copy of a ring that is not frozen", File: "../slidinglog/limiter.go",
		From: "r.freeze(r.params, 0)",
		To:   "",
		Run:  "ModelCheckReconfigure/log", ModelCheck: true,
	},
	{
		Name: "rollback after a reset", File: "../slidinglog/snapshot.go",
		From: "if withdrawn.lineage != next.lineage {",
		To:   "if false {",
		Run:  "ModelCheckRingReplacement/log/rollback", ModelCheck: true,
	},
	{
		Name: "ring of another key", File: "../slidinglog/keyed.go",
		From: "if k.table.Pair(slot.Index).LoadFirst() != uint64(slot.Tag) {",
		To:   "if false {",
		Run:  "ModelCheckKeys/log/(reused|same)", ModelCheck: true,
	},
	{
		Name: "ring under stale params", File: "../slidinglog/keyed.go",
		From: "case k.params.Load() != p:",
		To:   "case false:",
		Run:  "ModelCheckKeys/log/reconfigure", ModelCheck: true,
	},
	{
		Name: "ring of an older generation", File: "../slidinglog/keyed.go",
		From: "case r.generation < p.generation:",
		To:   "case false:",
		Run:  "ModelCheckKeys/log/lower", ModelCheck: true,
	},
	{
		Name: "eviction without retiring", File: "../slidinglog/eviction.go",
		From: "return s.tryFreeze(stateRetired)",
		To:   "return true",
		Run:  "ModelCheckKeys/log/reused", ModelCheck: true,
	},
	{
		Name: "no eviction time", File: "../slidinglog/eviction.go",
		From: "atomics.StoreMax(&k.table.Group(index).EvictedAt, uint64(min(s.now, s.expiry)))",
		To:   "_ = atomics.StoreMax",
		Run:  "ModelCheckKeys/log/reused", ModelCheck: true,
	},
	{
		Name: "ring result that leaves a slot uninitialized", File: "../slidinglog/eviction.go",
		From: "ok = k.table.Delete(slot)",
		To:   "ok = true",
		Run:  "ModelCheckKeys/log/(lower|reconfigure)", ModelCheck: true,
	},
	{
		Name: "ring installed in a changed slot", File: "../slidinglog/eviction.go",
		From: "tag != uint64(slot.Tag) || word != slot.Word || ",
		To:   "tag+word == 1 || ",
		Run:  "ModelCheck(Keys|Eviction)/log", ModelCheck: true,
	},
	{
		Name: "ring installed under stale params", File: "../slidinglog/eviction.go",
		From: " || k.params.Load() != p {",
		To:   " {",
		Run:  "ModelCheckKeys/log/(lower|reconfigure)", ModelCheck: true,
	},
	{
		Name: "admission into a deleted slot", File: "../slidinglog/eviction.go",
		From: "if tag == uint64(slot.Tag) && word == id || ",
		To:   "if true || ",
		Run:  "ModelCheck(Keys|Eviction)/log", ModelCheck: true,
	},
	{
		Name: "admission repeated after its ring was replaced", File: "../slidinglog/eviction.go",
		From: " || r.loadSnapshot(p, f.now).isFinal()",
		To:   "",
		Run:  "ModelCheckRingReplacement/log/sweep", ModelCheck: true,
	},
	{
		Name: "sweep of a key below the floor", File: "../slidinglog/eviction.go",
		From: "s.used == 0 && f.used == 0",
		To:   "s.used == 0",
		Run:  "SweepKeeps", Packages: []string{"../slidinglog"},
	},
}

func TestMutantsOfCoresAreDetected(t *testing.T) { mutation.Verify(t, coreMutants) }
