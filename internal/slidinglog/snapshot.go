package slidinglog

// A snapshot describes a ring's live entries at one time. It is exact if the ring
// is frozen or retired, or if tryFreeze succeeds, and is otherwise an estimate.
type snapshot struct {
	ring      *ring
	guard     *entry
	guardWord uint64

	tail, head int
	usage
}

// loadSnapshot returns the entries that are live at now for a caller under p.
func (r *ring) loadSnapshot(p *params, now int64) snapshot {
	for {
		head := r.findHead()
		s := snapshot{ring: r, guard: &r.entries[head], head: head, tail: head}
		s.guardWord, s.expiry = s.guard.LoadSecond(), loadExpiry(s.guard)
		headSum := getSum(s.guardWord)
		next := &r.entries[nextIndex(r.entries, head)]
		nextWord := next.LoadSecond()
		if getSum(nextWord) > headSum {
			continue
		}
		if getState(s.guardWord) == stateClosed {
			s.guard, s.guardWord = next, nextWord
		}
		s.now = min(max(now, s.expiry-r.params.per, r.notBefore), r.params.maxTime)
		if s.expiry > s.now && r.params.epoch >= p.epoch {
			s.tail = r.findTail(nextIndex(r.entries, head), head, s.now)
			s.cost = headSum - loadSum(&r.entries[s.tail])
		}
		return s
	}
}

func (s *snapshot) getState() uint64  { return getState(s.guardWord) }
func (s snapshot) isFinal() bool      { return s.guardWord&stateFrozen != 0 }
func (s *snapshot) countEntries() int { return s.ring.computeDistance(s.tail, s.head) }

// tryFreeze puts the ring in stateFrozen or stateRetired, unless it has changed
// since the snapshot or is in either already.
func (s *snapshot) tryFreeze(state uint64) bool {
	old := s.guardWord
	if s.isFinal() || !s.guard.CompareAndSwapSecond(old, old&^stateMask|state) {
		return false
	}
	s.guardWord = old&^stateMask | state
	return true
}

// freeze returns the final snapshot of the ring, which is then frozen or retired.
func (r *ring) freeze(p *params, now int64) snapshot {
	for {
		s := r.loadSnapshot(p, now)
		if s.isFinal() || s.tryFreeze(stateFrozen) {
			return s
		}
	}
}

// copyTo fills the new ring next with the entries of a final snapshot, less the
// admission of withdrawn. Entries with equal expiry times become one.
func (s *snapshot) copyTo(next *ring, withdrawn Receipt) *ring {
	r := s.ring
	next.generation = max(r.generation, next.params.generation)
	if withdrawn.epoch != next.params.epoch || withdrawn.expiry <= s.now {
		withdrawn.cost = 0
	}
	w := next.startWriting(s.now)
	for index := s.tail; index != s.head; {
		previousSum := loadSum(&r.entries[index])
		index = nextIndex(r.entries, index)
		expiry, cost := loadExpiry(&r.entries[index]), loadSum(&r.entries[index])-previousSum
		// An eviction moves a key's admissions to one later entry.
		if expiry >= withdrawn.expiry {
			removed := min(cost, withdrawn.cost)
			cost, withdrawn.cost = cost-removed, withdrawn.cost-removed
		}
		w.append(expiry, cost)
	}
	return w.finish()
}
