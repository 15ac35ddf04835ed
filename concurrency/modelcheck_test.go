//go:build modelcheck

package concurrency

import (
	"fmt"
	"testing"

	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/internal/modelcheck"
)

// A modelSemaphore is either semaphore, for the scenarios.
type modelSemaphore struct {
	tryAcquire  func(hash uint64) bool
	release     func(hash uint64)
	setLimit    func(limit int)
	getInFlight func(hash uint64) int
}

func newSingleModel() modelSemaphore {
	s := new(semaphore)
	return modelSemaphore{
		func(uint64) bool { return s.tryIncrement() }, func(uint64) { s.decrement() },
		s.setLimit, func(uint64) int { return s.getInFlight() },
	}
}

func newKeyedModel(groupBits uint) modelSemaphore {
	s := &keyedSemaphore{table: keytable.New(keytable.Size{Groups: 1, GroupBits: groupBits})}
	return modelSemaphore{
		func(hash uint64) bool {
			isAcquired, _ := s.tryIncrement(hash)
			return isAcquired
		},
		s.decrement,
		func(limit int) { s.limit.Store(uint32(limit)) },
		func(hash uint64) int { return int(countPermits(s.table.Find(hash))) },
	}
}

func checkCounts(s modelSemaphore, held map[uint64]int, limit int) error {
	for hash, count := range held {
		if count > limit || s.getInFlight(hash) != count {
			return fmt.Errorf("key %d holds %d permits under limit %d, and InFlight is %d", hash, count, limit, s.getInFlight(hash))
		}
	}
	return nil
}

func TestModelCheckGrantRespectsLoweredLimit(t *testing.T) {
	for _, newModel := range []func() modelSemaphore{newSingleModel, func() modelSemaphore { return newKeyedModel(0) }} {
		modelcheck.Verify(t, modelcheck.Search{Preemptions: 3}, func(run *modelcheck.Run) {
			s, held := newModel(), map[uint64]int{1: 1}
			s.setLimit(2)
			s.tryAcquire(1)
			inFlightAtChange := 0
			for _, name := range []string{"first", "second"} {
				run.Go(name, func() {
					if s.tryAcquire(1) {
						held[1]++
					}
				})
			}
			run.Go("lower", func() {
				s.setLimit(1)
				inFlightAtChange = s.getInFlight(1)
			})
			run.Check(func() error { return checkCounts(s, held, inFlightAtChange) })
		})
	}
}

// A slot can return to the same word under another key while a caller is suspended.
func TestModelCheckReleasedSlotChangesKey(t *testing.T) {
	modelcheck.Verify(t, modelcheck.Search{Preemptions: 2}, func(run *modelcheck.Run) {
		s, held := newKeyedModel(0), map[uint64]int{1: 0, 2: 0}
		s.setLimit(1)
		useKey := func(hash uint64) {
			if s.tryAcquire(hash) {
				s.release(hash)
			}
		}
		useKey(1)
		run.Go("acquire", func() {
			if s.tryAcquire(1) {
				held[1]++
			}
		})
		run.Go("replace", func() { useKey(2) })
		run.Check(func() error { return checkCounts(s, held, 1) })
	})
}

func TestModelCheckReleaseAndKeyReuse(t *testing.T) {
	for name, scenario := range map[string]struct {
		newModel func() modelSemaphore
		hashes   [2]uint64
	}{
		"single":    {newSingleModel, [2]uint64{1, 1}},
		"one slot":  {func() modelSemaphore { return newKeyedModel(0) }, [2]uint64{1, 2}},
		"two slots": {func() modelSemaphore { return newKeyedModel(1) }, [2]uint64{2, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			modelcheck.Verify(t, modelcheck.Search{Preemptions: 2}, func(run *modelcheck.Run) {
				s, held := scenario.newModel(), map[uint64]int{1: 0}
				s.setLimit(1)
				s.tryAcquire(1)
				grantCount := 0
				acquire := func(hash uint64) {
					if s.tryAcquire(hash) {
						held[hash]++
						grantCount++
					}
				}
				run.Go("release", func() {
					s.release(1)
					acquire(1)
				})
				for i, hash := range scenario.hashes {
					run.Go(fmt.Sprint("acquire ", i), func() { acquire(hash) })
				}
				run.Check(func() error {
					if grantCount == 0 {
						return fmt.Errorf("the released permit of key 1 was lost: %v", held)
					}
					return checkCounts(s, held, 1)
				})
			})
		})
	}
}
