package waitqueue

// A cohort is the waiters that alternate between the same queues. They would all follow the
// oldest from one to the other, at a cost linear in their number. So only that leader is
// queued, and it gives its position to the next when it leaves. Each of those queues' mutexes
// guards the cohort, since a member holds them all.
type cohort struct {
	members entryList // of compositeWaiter.membership
	home    *queue    // the first of the queues
	hash    uint64
}

// isAlternating reports whether p's queue counts for the waiter's cohort.
func (p *part) isAlternating() bool { return p.hasReturned() && p.Cost != 0 }

// joinCohort makes the waiter a member of the cohort of its alternating parts, and reports
// whether it is the leader. last is its turn before the present attempt.
func (w *compositeWaiter) joinCohort(last turn) (isLeader bool) {
	var (
		home *queue
		hash uint64
	)
	for i := range w.parts {
		if p := &w.parts[i]; p.isAlternating() {
			hash = p.extendHash(hash)
			if home == nil {
				home = p.queue
			}
		}
	}
	if w.cohort == nil || w.cohort.hash != hash {
		w.leaveCohort(last)
		if home.cohorts == nil {
			home.cohorts = map[uint64]*cohort{}
		}
		if home.cohorts[hash] == nil {
			home.cohorts[hash] = &cohort{home: home, hash: hash}
		}
		w.cohort, w.membership = home.cohorts[hash], &entry{sequence: w.sequence, route: w.parts[0].entry.route}
		w.cohort.members.insert(w.membership)
	}
	return w.cohort.members.getHead() == w.membership
}

// leaveCohort ends the waiter's membership, if any.
func (w *compositeWaiter) leaveCohort(last turn) {
	c := w.cohort
	if c == nil {
		return
	}
	wasLeader := c.members.getHead() == w.membership
	c.members.remove(w.membership)
	w.cohort, w.membership = nil, nil
	if next := c.members.getHead(); next == nil {
		delete(c.home.cohorts, c.hash)
	} else if wasLeader {
		next.route.waiter.succeedLeader(w, last)
	}
}

// succeedLeader queues w as if it had been directly behind leader. That is done under the
// leader's locks, so that no later waiter is served in between.
func (w *compositeWaiter) succeedLeader(leader *compositeWaiter, last turn) {
	for i := range leader.parts {
		from := &leader.parts[i]
		p := w.findPart(from.Demand)
		if p == nil {
			continue
		}
		p.lastWait = from.lastWait
		if from == last.blocker && !p.entry.isQueued {
			w.turn = turn{p, last.blockedAt}
			from.queue.insert(&p.entry, false)
		}
	}
}
