package conformance

import (
	"time"

	"github.com/weir/weir/internal/refmodel"
)

// A keyModel is the reference model of one key under up to three tiers. A limiter
// without tiers uses only tier 0.
type keyModel struct {
	algorithm
	model  refmodel.Model // under the limit of owner
	limits [3]limit
	owner  int // the tier that last increased the key's usage
}

func (a algorithm) newKeyModel(limits ...limit) keyModel {
	m := keyModel{algorithm: a, model: a.newModel(limits[0])}
	copy(m.limits[:], limits)
	return m
}

// viewFrom returns the model that a request to tier is evaluated against. It has the
// quota of tier, and a bucket still drains at the rate of the owner.
func (m keyModel) viewFrom(tier int, now time.Duration) refmodel.Model {
	if tier == m.owner {
		return m.model
	}
	rate := m.limits[tier].Rate
	if m.algorithm == token {
		rate = m.limits[m.owner].Rate
	}
	return m.model.Reconfigure(now, rate, m.getQuota(m.limits[tier]))
}

// charge returns the model after tier has added a cost of n.
func (m keyModel) charge(tier int, now time.Duration, n int) keyModel {
	if n == 0 {
		return m
	}
	if tier != m.owner {
		m.model, m.owner = m.model.Reconfigure(now, m.limits[tier].Rate, m.getQuota(m.limits[tier])), tier
	}
	m.model = m.model.Acquire(now, n)
	return m
}

func (m keyModel) reconfigure(tier int, now time.Duration, next limit) keyModel {
	m.limits[tier] = next
	if tier == m.owner {
		m.model = m.reconfigureModel(m.model, now, next)
	}
	return m
}

// reconfigureModel returns model after a limiter's Reconfigure to next.
func (a algorithm) reconfigureModel(model refmodel.Model, now time.Duration, next limit) refmodel.Model {
	if bucket, ok := model.(refmodel.Bucket); ok && next.Count > 0 {
		model = bucket.ClampUsage(now, a.getQuota(next))
	}
	return model.Reconfigure(now, next.Rate, a.getQuota(next))
}
