package keytable

import "math"

// Insert gives a slot to a key for which Find returned miss. It returns the slot,
// uninitialized, or one that is not Found if the caller must call Find again. That
// follows only another caller's write to the group.
//
// measureExcess returns 0 if an initialized slot has no usage above the floor, and
// otherwise its usage. raiseFloor makes the floor cover a slot's usage, and must
// ensure that any later increase of that usage changes the slot's word. It returns
// false if the caller must start again.
func (t *Table) Insert(miss Slot, hash uint64, tier uint32, measureExcess func(Slot) uint64, raiseFloor func(Slot) bool) Slot {
	group, seen := t.Group(miss.Index), miss.control
	victim := t.selectVictim(miss, measureExcess)
	switch {
	case seen.canCommit(victim.Word):
		t.commit(victim.Index, seen, control(victim.Word&controlMask))
		return Slot{}
	case control(group.control.Load()) != seen:
		// If the next version has taken this same slot, a pending word would appear committed.
		return Slot{}
	case victim.IsInitialized() && !raiseFloor(victim):
		return Slot{}
	}

	mask := 1<<t.groupShift - 1
	next := seen.withInsertion(victim.Index&mask, (victim.Index-miss.Index)&mask)
	slot := Slot{victim.Index, victim.Tag.withKey(hash, tier), pendingWord | uint64(next), next}
	if !t.Update(victim, slot.Tag, slot.Word) || !t.commit(slot.Index, seen, next) {
		return Slot{}
	}
	return slot
}

// selectVictim returns the slot to reuse, or that of an insertion to help.
func (t *Table) selectVictim(miss Slot, measureExcess func(Slot) uint64) (victim Slot) {
	// Keys well within their limits have no usage between calls, so two with the
	// same first index could evict each other indefinitely. An occasional offset
	// separates them.
	seen, offset := miss.control, 0
	if seen.version()%4 == 3 && t.slots[miss.Index].LoadSecond() != emptyWord {
		offset = 1 + int(seen.version()/4%5)
	}
	minExcess := uint64(math.MaxUint64)
	for distance := range 1 << t.groupShift {
		index := t.probeIndex(miss.Index, offset+distance)
		tag, word := t.slots[index].Load()
		slot, excess := Slot{Index: index, Tag: Tag(tag), Word: word}, uint64(0)
		if slot.IsInitialized() {
			excess = measureExcess(slot)
		} else if seen.hasCommitted(word) {
			excess = math.MaxUint64 // a last resort, so that its inserter can finish
		}
		if excess == 0 {
			return slot
		}
		if excess < minExcess || distance == 0 {
			victim, minExcess = slot, excess
		}
	}
	return victim
}

// commit advances the control word of the group that contains index.
func (t *Table) commit(index int, seen, next control) bool {
	previous := &t.slots[index>>t.groupShift<<t.groupShift+seen.insertedOffset()]
	if previous.LoadSecond() == pendingWord|uint64(seen) {
		previous.CompareAndSwapSecond(pendingWord|uint64(seen), committedWord|uint64(seen))
	}
	return t.Group(index).control.CompareAndSwap(uint64(seen), uint64(next))
}
