package slidinglog

import (
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/validate"
)

// InitTier makes k a view of parent's keys under limit.
func (k *Keyed) InitTier(parent *Keyed, limit Limit) error {
	parent.reconfigureMu.Lock()
	defer parent.reconfigureMu.Unlock()
	if err := parent.checkPer(limit); err != nil {
		return err
	}
	parent.hasTiers = true
	k.keyedState = parent.keyedState
	k.publishParams(parent.params.Load().withLimit(limit))
	return nil
}

// checkPer rejects a limit whose Per differs from that of the entries, and records it.
func (k *keyedState) checkPer(limit Limit) error {
	err := validate.CheckSamePer(k.tierRate, limit.Rate)
	if err == nil && limit.Rate != rate.Unlimited {
		k.tierRate = limit.Rate
	}
	return err
}

// Reconfigure changes the tier's Count and keeps usage.
func (k *Keyed) Reconfigure(limit Limit) error {
	k.reconfigureMu.Lock()
	defer k.reconfigureMu.Unlock()
	previous := k.params.Load()
	if err := k.checkPer(limit); err != nil || limit == previous.limit {
		return err
	}
	p := previous.withLimit(limit)
	k.generation++
	p.generation = k.generation
	// No other tier counts the keys' usage, so it is cleared, and Per may change.
	clearsUsage := p.isUnlimited && !k.hasTiers
	if clearsUsage {
		p.epoch++
		k.tierRate = rate.Unlimited
	}
	k.publishParams(p)
	if clearsUsage {
		k.clearEntries()
	}
	return nil
}
