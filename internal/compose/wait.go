package compose

import (
	"context"
	"slices"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/waitqueue"
)

// Wait blocks until it has acquired every member's cost; see waitqueue.WaitAll.
func (t Transaction) Wait(ctx context.Context) error {
	canBypass := ctx.Err() == nil
	for _, call := range t {
		canBypass = canBypass && call.queues.CanBypass(ctx, call.hash, call.cost)
	}
	if canBypass && t.Allow() {
		return nil
	}

	var (
		demands       = make([]waitqueue.Demand, len(t))
		windows       Transaction
		demandIndexes []int // of windows
	)
	for i, call := range t {
		limitRate, _ := call.Backend.GetLimit()
		demands[i] = waitqueue.Demand{Queues: call.queues, Key: call.hash, Cost: call.cost, IsShared: call.IsShared, Rate: limitRate}
		if bucket, ok := call.Backend.(waitqueue.Bucket); ok && !bucket.LoadParams().IsWindow() {
			demands[i].Bucket = bucket
			continue
		}
		demands[i].Window = call.Backend
		windows, demandIndexes = append(windows, call), append(demandIndexes, i)
	}
	each := make([]decision.Decision, len(windows))
	return waitqueue.WaitAll(ctx, demands, func() (int, decision.Decision) {
		if windows.acquireFrom(0, new(gcra.SharedTime), each).Allowed {
			return -1, decision.Decision{}
		}
		rejecting := slices.IndexFunc(each, func(d decision.Decision) bool { return !d.Allowed })
		return demandIndexes[rejecting], each[rejecting]
	})
}
