package gcra

import "time"

// WaitQueues tells a bucket's lock-free calls what its waiters require of the word; see Ledger.
type WaitQueues interface {
	// LoadPrepayment returns the cost that is charged for the waiters of a key, and
	// the end of its pause or NoTime. It must be lock-free.
	LoadPrepayment(hash uint64) (prepaidCost int64, pauseEnd time.Duration)
}

// SetWaitQueues must precede the bucket's first use.
func (l *Limiter) SetWaitQueues(queues WaitQueues) { l.timeline.queues = queues }

// SetWaitQueues is Limiter.SetWaitQueues.
func (s *Sharded) SetWaitQueues(queues WaitQueues) { s.limiter.SetWaitQueues(queues) }

// SetWaitQueues is Limiter.SetWaitQueues for every tier.
func (k *Keyed) SetWaitQueues(queues WaitQueues) { k.timeline.queues = queues }

func (t *timeline) loadPrepayment(hash uint64) (prepaidCost int64, pauseEnd time.Duration) {
	if t.queues == nil {
		return 0, NoTime
	}
	return t.queues.LoadPrepayment(hash)
}

// convertAndBlock is convert for a key that has waiters or a pause, under which no cost
// conforms. The word itself blocks only a burst as large as its owner's.
func (p *Params) convertAndBlock(owned State, pauseEnd time.Duration) State {
	s, floor := p.convert(owned), p.burstOffset
	if pauseEnd > s.now {
		floor = uint64(s.computePauseFloor(pauseEnd))
	}
	s.tat = max(s.tat, s.virtualTime+floor)
	return s
}

// limitRefund returns next, which follows s, less any decrease that would return
// prepaid cost or shorten a pause.
func (t *timeline) limitRefund(hash uint64, s, next State) State {
	if next.tat >= s.tat {
		return next
	}
	prepaidCost, pauseEnd := t.loadPrepayment(hash)
	floor := s.virtualTime + uint64(s.params.toUnits(prepaidCost)+s.computePauseFloor(pauseEnd))
	next.tat = max(next.tat, min(s.tat, floor))
	return next
}
