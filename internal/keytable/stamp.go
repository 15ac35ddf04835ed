package keytable

import (
	"math"

	"github.com/weir/weir/internal/atomics"
)

// A Stamp identifies one tag of one slot, for a caller that compares it after any length
// of time. The tag alone would recur after 64 changes.
type Stamp struct {
	index        int
	tag          Tag
	slotCarries  uint16
	groupCarries uint64
}

// carryPeriod is the number of changes to a tag for each carry. A carry is counted before
// the CAS, which may fail or be the stamp's own. So one proves nothing, and a tag recurs only after four.
const carryPeriod = 1 << counterBits / 4

// carryCounts extends the counters of one group's tags.
type carryCounts struct {
	total  atomics.Uint64
	bySlot [1 << groupBits / 4]atomics.Uint64 // 16 bits for each slot
}

// EnableStamps allocates the memory that NewStamp needs, before the table is used.
func (t *Table) EnableStamps() { t.carries = make([]carryCounts, len(t.groups)) }

// locateCarries returns the counts of a slot's group, and the word and position of its own.
func (t *Table) locateCarries(index int) (counts *carryCounts, word *atomics.Uint64, shift int) {
	counts = &t.carries[index>>t.groupShift]
	return counts, &counts.bySlot[index/4%len(counts.bySlot)], index % 4 * 16
}

// countCarry precedes a CAS that gives slot another tag.
func (t *Table) countCarry(slot Slot) {
	if slot.Tag%carryPeriod == carryPeriod-1 && t.carries != nil {
		counts, word, shift := t.locateCarries(slot.Index)
		counts.total.Add(1)
		word.Add(1 << shift)
	}
}

// NewStamp precedes the CAS after which the slot at index has tag.
func (t *Table) NewStamp(index int, tag Tag) Stamp {
	counts, word, shift := t.locateCarries(index)
	return Stamp{index: index, tag: tag, groupCarries: counts.total.Load(), slotCarries: uint16(word.Load() >> shift)}
}

// HasStamp reports whether slot has kept the tag of stamp. After a million changes in
// its group the slot's own count could have wrapped, so the result is then false.
func (t *Table) HasStamp(slot Slot, stamp Stamp) bool {
	if slot.Index != stamp.index || slot.Tag != stamp.tag {
		return false
	}
	counts, word, shift := t.locateCarries(slot.Index)
	return uint16(word.Load()>>shift)-stamp.slotCarries <= 1 && counts.total.Load()-stamp.groupCarries <= math.MaxUint16
}
