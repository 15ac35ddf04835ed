package timerwheel

import (
	"math/bits"
	"time"

	"github.com/weir/weir"
)

const (
	bitsPerLevel  = 6
	slotsPerLevel = 1 << bitsPerLevel
	// initialRootShift gives the root a range of about a second, until it must grow.
	initialRootShift = 4 * bitsPerLevel
)

// slots is the hierarchical timing wheel: a priority queue of timers, for one
// goroutine, in which no operation's work depends on the number of timers.
//
// A level divides a range of time into 64 slots, by 6 bits of the deadline. A slot
// holds either an unordered list of timers or a child level for its own range.
// Cascading a slot turns the first into the second. That happens when the slot is
// due, as in any hierarchical wheel, and also as soon as it exceeds slotCapacity.
// So a large set of timers is sorted incrementally while it is added, and no
// cascade is large. The lowest level resolves nanoseconds, and empty time costs
// nothing. Invariants:
//
//  1. A bit of level.occupied is set exactly if that slot holds timers or a child,
//     and no child is empty.
//  2. A timer's deadline is at least its slot's earliestDeadline, unless a queue
//     will report the change. It may be later than the slot's range, because Reset
//     does not report postponements.
//  3. A slot holds at most slotCapacity timers, plus one for each level above it,
//     unless its range is one nanosecond, which is never cascaded.
type slots struct {
	root *level
	// These two save searches from starting at the root.
	firstLevel  *level // the earliest timer is in it or in a descendant
	recentLevel *level // where a timer was last added, or an ancestor
	// displaced holds timers that a cascade found stopped or outside their slot's range,
	// for the driver to reschedule. Adding them immediately could start further cascades.
	displaced  timerList
	chunks     chunkTable
	freeLevels freeList[level]
	workCount  uint64 // timers moved or examined so far
}

type level struct {
	occupied  uint64
	shift     uint8         // a slot's range is 1<<shift nanoseconds; shift&63 saves a range check
	startTime time.Duration // of the first slot's range
	parent    *slot         // nil for the root
	slots     [slotsPerLevel]slot
}

type slot struct {
	timerList
	child *level
}

func (l *level) getSlotIndex(deadline time.Duration) int {
	return int(deadline>>(l.shift&63)) & (slotsPerLevel - 1)
}

// occupySlot returns the slot for deadline, and marks it occupied.
func (l *level) occupySlot(deadline time.Duration) *slot {
	index := l.getSlotIndex(deadline)
	l.occupied |= 1 << index
	s := &l.slots[index]
	s.level, s.index = l, uint8(index)
	return s
}

func (l *level) contains(deadline time.Duration) bool {
	return (deadline^l.startTime)>>(l.shift&63) < slotsPerLevel
}

// contains reports whether deadline is in the range of a non-empty slot.
func (s *slot) contains(deadline time.Duration) bool {
	return (deadline^s.earliestDeadline)>>(s.level.shift&63) == 0
}

func (s *slot) canCascade() bool { return s.level.shift > 0 }

// isEmpty reports whether no slot holds a timer. It ignores displaced timers.
func (s *slots) isEmpty() bool { return s.root == nil || s.root.occupied == 0 }

func (s *slots) hasDisplaced() bool { return s.displaced.count > 0 }

// reschedule moves t to the slot for its current deadline, or removes it if it is
// not pending.
func (s *slots) reschedule(t *Timer) {
	s.workCount++
	if t.position != notScheduled {
		s.remove(t)
	}
	observed := t.loadState()
	if observed.isPending() {
		s.add(t, observed.getDeadline())
	}
}

func (s *slots) add(t *Timer, deadline time.Duration) {
	if s.isEmpty() {
		s.resetRoot(deadline)
	}
	l := s.findLevel(deadline)
	if deadline < s.firstLevel.startTime {
		s.firstLevel = s.root
	}
	target := l.occupySlot(deadline)
	s.chunks.push(&target.timerList, t, deadline)
	if target.count > slotCapacity && target.canCascade() {
		s.cascade(target)
	}
}

// allocateLevel returns an empty level, without a parent, whose range contains deadline.
func (s *slots) allocateLevel(deadline time.Duration, shift uint8) *level {
	l := s.freeLevels.get()
	rangeBits := shift + bitsPerLevel
	l.shift, l.startTime, l.parent = shift, deadline>>rangeBits<<rangeBits, nil
	return l
}

// resetRoot replaces an empty root with one around deadline.
func (s *slots) resetRoot(deadline time.Duration) {
	if s.root != nil {
		s.freeLevels.put(s.root)
	}
	s.root = s.allocateLevel(deadline, initialRootShift)
	s.firstLevel, s.recentLevel = s.root, s.root
}

// growRoot adds a level above the root.
func (s *slots) growRoot() {
	child := s.root
	s.root = s.allocateLevel(child.startTime, child.shift+bitsPerLevel)
	child.parent = s.root.occupySlot(child.startTime)
	child.parent.child = child
}

// findLevel returns the lowest level whose range contains deadline.
func (s *slots) findLevel(deadline time.Duration) *level {
	l := s.recentLevel
	for !l.contains(deadline) {
		if l == s.root {
			s.growRoot()
		}
		l = l.parent.level
	}
	for {
		child := l.slots[l.getSlotIndex(deadline)].child
		if child == nil {
			s.recentLevel = l
			return l
		}
		l = child
	}
}

// remove removes t, which must be in a slot or displaced.
func (s *slots) remove(t *Timer) {
	list := s.chunks.remove(t)
	if list.count == 0 && list != &s.displaced {
		list.level.occupied &^= 1 << list.index
		s.pruneLevels(list.level)
	}
}

// pruneLevels frees l if it is empty, and each ancestor that this leaves empty.
func (s *slots) pruneLevels(l *level) {
	for l.occupied == 0 && l.parent != nil {
		parent := l.parent
		parent.child = nil
		if s.firstLevel == l {
			s.firstLevel = parent.level
		}
		if s.recentLevel == l {
			s.recentLevel = parent.level
		}
		s.freeLevels.put(l)
		l = parent.level
		l.occupied &^= 1 << parent.index
	}
}

// cascade moves the timers of source to a new child level, by their current deadlines.
func (s *slots) cascade(source *slot) {
	child := s.allocateLevel(source.earliestDeadline, source.level.shift-bitsPerLevel)
	source.child, child.parent = child, source
	s.workCount += uint64(source.count)
	var deadlines [chunkCapacity]time.Duration
	for source.count > 0 {
		timers := source.getLastChunk()
		// This loop is short enough for the cache misses to overlap.
		for i, t := range timers {
			deadlines[i] = t.loadState().getDeadline()
		}
		for i, t := range timers {
			target := &s.displaced
			if child.contains(deadlines[i]) {
				target = &child.occupySlot(deadlines[i]).timerList
			}
			s.chunks.push(target, t, deadlines[i])
		}
		s.chunks.removeLastChunk(&source.timerList)
	}
	s.pruneLevels(child)
}

// findFirstSlot returns the non-empty slot with the earliest range. There must be one.
func (s *slots) findFirstSlot() *slot {
	for {
		first := &s.firstLevel.slots[bits.TrailingZeros64(s.firstLevel.occupied)]
		if first.child == nil {
			return first
		}
		s.firstLevel = first.child
	}
}

// getEarliestDeadline returns a lower bound on the deadlines in the slots, or weir.Never.
func (s *slots) getEarliestDeadline() time.Duration {
	if s.isEmpty() {
		return weir.Never
	}
	return s.findFirstSlot().earliestDeadline
}

// findDue returns the earliest timer and its state, without removing it. It returns
// nil if that timer's deadline is after maxDeadline or after that of a displaced
// timer, or if workCount reaches workLimit first.
func (s *slots) findDue(maxDeadline time.Duration, workLimit uint64) (*Timer, state) {
	for s.workCount < workLimit && !s.isEmpty() {
		if s.hasDisplaced() {
			maxDeadline = min(maxDeadline, s.displaced.earliestDeadline)
		}
		first := s.findFirstSlot()
		if first.earliestDeadline > maxDeadline {
			break
		}
		if first.count > scanLimit && first.canCascade() {
			s.cascade(first)
			continue
		}
		t, observed := first.findEarliestTimer()
		deadline := observed.getDeadline()
		switch {
		case !observed.isPending() || !first.contains(deadline):
			s.reschedule(t)
		case deadline > maxDeadline:
			first.earliestDeadline = deadline
		default:
			s.workCount++
			return t, observed
		}
	}
	return nil, 0
}

// findEarliestTimer searches a slot that is within scanLimit or cannot be cascaded.
// A timer that is not pending counts as the earliest.
func (s *slot) findEarliestTimer() (earliest *Timer, earliestState state) {
	timers := s.getLastChunk()
	if !s.canCascade() {
		timers = timers[len(timers)-1:] // saves a search: all were added with one deadline
	}
	for _, t := range timers {
		observed := t.loadState()
		if earliest == nil || observed < earliestState {
			earliest, earliestState = t, observed
		}
	}
	return earliest, earliestState
}
