package timerwheel

import (
	"errors"
	"fmt"
	"math/bits"
)

// maxLevelCount is enough levels for a deadline's 63 bits.
const maxLevelCount = 11

// checkInvariants verifies the structural invariants documented on slots.
func (s *slots) checkInvariants() error {
	if s.isEmpty() {
		return nil
	}
	first := s.root
	for first != s.firstLevel && first != nil {
		first = first.slots[bits.TrailingZeros64(first.occupied)].child
	}
	if first == nil {
		return errors.New("firstLevel does not contain the earliest slot")
	}
	return errors.Join(s.checkLevel(s.root), s.checkList(&s.displaced))
}

func (s *slots) checkLevel(l *level) error {
	if l.occupied == 0 {
		return fmt.Errorf("the level with shift %d is empty", l.shift)
	}
	for i := range l.slots {
		slot := &l.slots[i]
		var err error
		switch isOccupied := l.occupied>>i&1 != 0; {
		case isOccupied != (slot.count > 0 || slot.child != nil):
			err = fmt.Errorf("slot %d has %d timers, and its occupied bit is %t", i, slot.count, isOccupied)
		case slot.child != nil && slot.count > 0:
			err = fmt.Errorf("slot %d has both timers and a child", i)
		case slot.child != nil:
			err = s.checkLevel(slot.child)
		case slot.count > slotCapacity+maxLevelCount && slot.canCascade():
			err = fmt.Errorf("slot %d has %d timers, above slotCapacity", i, slot.count)
		default:
			err = s.checkList(&slot.timerList)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *slots) checkList(list *timerList) error {
	var count uint32
	for id := list.lastChunkID; id != 0; id = s.chunks.getEntry(id).linkID {
		for index, t := range s.chunks.getEntry(id).chunk {
			if t == nil {
				continue
			}
			count++
			if t.position != position(id*chunkCapacity)+position(index) {
				return fmt.Errorf("the timer at index %d of chunk %d has position %d", index, id, t.position)
			}
		}
	}
	if count != list.count {
		return fmt.Errorf("a list of %d timers has count %d", count, list.count)
	}
	return nil
}
