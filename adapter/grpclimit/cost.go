package grpclimit

import "context"

const defaultCost = 1

type costKey struct{}

// withCost allocates nothing for the default cost.
func withCost(ctx context.Context, cost int) context.Context {
	if cost == defaultCost {
		return ctx
	}
	return context.WithValue(ctx, costKey{}, cost)
}

// GetCost returns the cost to acquire, given the context that is passed to
// [Config.Decide] or [Config.Observe]. It is 1 unless [Config.Cost] is set.
// [Global], [ByKey] and [ByRemoteKey] use it.
func GetCost(ctx context.Context) int {
	cost, isSet := ctx.Value(costKey{}).(int)
	if !isSet {
		return defaultCost
	}
	return cost
}
