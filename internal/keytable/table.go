// Package keytable is the lock-free hash table under every keyed limiter. It maps
// a key's hash to one word in fixed memory, and evicts keys to insert others.
//
// # Layout
//
// A hash selects a group of slots, and the first slot in it for linear probing. A
// slot is a tag and a word:
//
//	tag   bits 24..63  the key's fingerprint
//	      bits  6..23  the tier that owns the word, as the limiter numbers them
//	      bits  0..5   a counter of changes to the tag, which exposes torn reads
//	word  0            empty
//	      pending      written by an insertion; see below
//	      committed    the key has this slot, and its limiter has yet to set the word
//	      other        the limiter's. Unless it cannot recur under another tag, the limiter replaces
//	                   it only together with the tag.
//
// # Insertion
//
// Each group has a control word: a version, the slot that the version inserted,
// and the longest probe that any key needs.
//
//  1. The inserter loads the control word, and probes for its key.
//  2. It selects a slot, and replaces its tag and word by one 128-bit CAS. The
//     word is pending, and contains the next value of the control word.
//  3. A CAS of the control word from the value of step 1 commits the insertion. Any
//     other inserter that finds the pending word helps with this step.
//  4. The limiter sets the word. If the next insertion comes first, it marks the
//     word as committed, since the control word will no longer show that.
//
// Two insertions of one key start from the same version, so only one commits. The
// pending word of the other is garbage, and its slot is free.
//
// # Eviction
//
// This is the Space-Saving rule. A group has a floor, which is at least the usage
// of every key that it has evicted. A key without a slot has the floor's usage, and
// starts from it when inserted. So no usage is forgotten, and each insertion adds
// only its own cost to the group. The victim is the first key with no usage above
// the floor, or else the key with the least usage.
package keytable

import (
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/prefetch"
	"github.com/weir/weir/internal/validate"
)

const (
	// A group of 64 slots serves 25 keys on average, for 43 bytes per key, or 48 with
	// stamps. With random hashes it is then full with a probability of about 5e-11.
	groupBits    = 6
	keysPerGroup = 25

	// MaxKeys keeps a table within 13 GB, or 800 MB with 32-bit addresses.
	MaxKeys = 1 << (20 + bits.UintSize/8)
)

// A Group is the state that a run of slots shares.
type Group struct {
	// Floor and EvictedAt belong to the limiter, and describe the evicted keys.
	Floor     atomics.Pair
	EvictedAt atomics.Uint64
	control   atomics.Uint64
}

// A Table is a fixed set of groups.
type Table struct {
	groups     []Group
	slots      []atomics.Pair
	groupShift uint          // log2 of the number of slots in a group
	carries    []carryCounts // by group; nil without stamps
}

// A Size is a table's dimensions. Only tests construct one directly.
type Size struct {
	Groups    int
	GroupBits uint
}

// SizeFor returns the size that holds maxKeys live keys.
func SizeFor(maxKeys int) (Size, error) {
	if maxKeys < 1 || maxKeys > MaxKeys {
		bytesPerKey := (unsafe.Sizeof(atomics.Pair{})<<groupBits + unsafe.Sizeof(Group{})) / keysPerGroup
		return Size{}, validate.NewFieldError("maxKeys", maxKeys, fmt.Sprintf("from 1 to %d, at %d bytes or more each", MaxKeys, bytesPerKey))
	}
	return Size{(maxKeys + keysPerGroup - 1) / keysPerGroup, groupBits}, nil
}

// SlotCount returns the number of slots in a table of this size.
func (s Size) SlotCount() int { return s.Groups << s.GroupBits }

// New returns an empty table.
func New(size Size) Table {
	t := Table{groups: make([]Group, size.Groups), slots: make([]atomics.Pair, size.SlotCount()), groupShift: size.GroupBits}
	preferHugePages(t.slots)
	return t
}

// Size returns the table's dimensions.
func (t *Table) Size() Size { return Size{len(t.groups), t.groupShift} }

// Pair returns the memory of the slot at index.
func (t *Table) Pair(index int) *atomics.Pair { return &t.slots[index] }

// Group returns the group of the slot at index.
func (t *Table) Group(index int) *Group { return &t.groups[index>>(t.groupShift&63)] }

// computeFirstIndex returns the index at which the probe for hash starts.
func (t *Table) computeFirstIndex(hash uint64) int {
	index, _ := bits.Mul64(hash, uint64(len(t.slots)))
	return int(index)
}

// probeIndex returns the index at distance after first, wrapping within its group.
func (t *Table) probeIndex(first, distance int) int {
	mask := 1<<(t.groupShift&63) - 1
	return first&^mask | (first+distance)&mask
}

// Find returns the slot of a key. If the key had none at some instant of the call, the
// Slot may instead be not Found, with the key's first index and the control word of the probe.
func (t *Table) Find(hash uint64) Slot {
	return inlineSlot(func() Slot {
		// Most keys are in their first slot, and a hit needs no control word.
		first := t.computeFirstIndex(hash)
		pair := &t.slots[first]
		tag, word := Tag(pair.LoadFirst()), pair.LoadSecond()
		if tag.matches(hash) && isInitialized(word) && Tag(pair.LoadFirst()) == tag {
			return Slot{Index: first, Tag: tag, Word: word}
		}
		return t.probe(hash, first)
	})
}

// These make the compiler inline f and its caller; see package gcra's inline.go.

func inlineSlot(f func() Slot) Slot     { return f() }
func inlineHash(f func() uint64) uint64 { return f() }

func (t *Table) probe(hash uint64, first int) Slot {
	group, mask := t.Group(first), 1<<(t.groupShift&63)-1
	slots := t.slots[first&^mask:][:mask+1]
	seen := control(group.control.Load())
	// The probe is at most two runs of slots, since it wraps within the group.
	offset, remaining := first&mask, seen.maxProbeDistance()+1
	for remaining > 0 {
		run := slots[offset:min(offset+remaining, len(slots))]
		skipped := findFingerprint(run, hash)
		if skipped < len(run) {
			tag, word := run[skipped].Load()
			if Tag(tag).matches(hash) && (isInitialized(word) || seen.hasCommitted(word)) {
				return Slot{first&^mask + offset + skipped, Tag(tag), word, seen}
			}
			skipped++
		}
		offset, remaining = (offset+skipped)&mask, remaining-skipped
	}
	return Slot{Index: first, control: seen}
}

// findFingerprint returns the index of the first slot whose tag matches hash, or
// len(slots). Inlined, its loop would spill registers.
//
//go:noinline
func findFingerprint(slots []atomics.Pair, hash uint64) int {
	for i := range slots {
		if Tag(slots[i].LoadFirst()).matches(hash) {
			return i
		}
	}
	return len(slots)
}

// minPrefetchSlots is the size below which a table is likely to be in the cache.
const minPrefetchSlots = 1 << 14

// NeedsPrefetch reports whether the table is large enough for a prefetch to save time.
func (t *Table) NeedsPrefetch() bool { return len(t.slots) >= minPrefetchSlots }

// prefetch starts to load the memory that Find will need for hash.
func (t *Table) prefetch(hash uint64) {
	first := t.computeFirstIndex(hash)
	prefetch.Lines(uintptr(unsafe.Pointer(&t.slots[first])), 2)
	prefetch.Lines(uintptr(unsafe.Pointer(t.Group(first))), 1)
}

// Load returns the slot at index, which is Found if a key has it throughout the call.
func (t *Table) Load(index int) Slot {
	seen := control(t.Group(index).control.Load())
	tag, word := t.slots[index].Load()
	if isInitialized(word) || seen.hasCommitted(word) {
		return Slot{index, Tag(tag), word, seen}
	}
	return Slot{Index: index}
}

// Update replaces a slot's tag and word, unless the slot has changed.
func (t *Table) Update(slot Slot, tag Tag, word uint64) bool {
	if tag != slot.Tag {
		t.countCarry(slot)
	}
	return t.slots[slot.Index].CompareAndSwap(uint64(slot.Tag), slot.Word, uint64(tag), word)
}

// Delete empties a slot, unless it has changed. Its usage must be in the floor.
func (t *Table) Delete(slot Slot) bool { return t.Update(slot, slot.Tag.Increment(), emptyWord) }
