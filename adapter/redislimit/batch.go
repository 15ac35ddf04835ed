package redislimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// A request is one operation on one key.
type request struct {
	ctx       context.Context // the request is not sent after this has ended
	key       string          // the server's key
	cost      int             // acquired if it fits; 0 only reads
	operation []any           // if set, the name and operands of another operation
}

// A callResult is the state of a key when the script reached one request.
type callResult struct {
	remaining int64 // the largest cost that fitted; negative in debt
	reply     reply // shared by the requests of one keyOperation; empty if err is set
	err       error
}

// A call is a request in a batch.
type call struct {
	request
	keyOperation *keyOperation // nil if the request was not sent
	ownOperation keyOperation  // backs keyOperation, unless the call shares an earlier call's
	result       callResult
}

// A batch is the calls that share a round trip.
type batch struct {
	calls    []call          // guarded by the batcher's mu until the batch is sealed
	key      string          // of the first call
	sequence uint64          // increases within a batcher
	ctx      context.Context // ends at the Timeout

	finishOnce sync.Once
	done       chan struct{}
	timeoutErr error // set before done is closed, if the calls have no results

	// Storage for a batch of one call.
	inlineCalls      [1]call
	inlineOperations [1]*keyOperation
	inlineCommands   [1]command
}

// waitForResult returns the result of the call at index, unless ctx ends first.
func (b *batch) waitForResult(ctx context.Context, index int) callResult {
	if ctx.Done() == nil {
		<-b.done
		return b.getResult(index)
	}
	select {
	case <-b.done:
		return b.getResult(index)
	case <-ctx.Done():
		return callResult{err: convertContextError(ctx)}
	}
}

func (b *batch) getResult(index int) callResult {
	if b.timeoutErr != nil {
		return callResult{err: b.timeoutErr}
	}
	return b.calls[index].result
}

// buildOperations returns the operations for the calls whose contexts have not ended.
// The costs for one key share an operation.
func (b *batch) buildOperations(limitArg any) []*keyOperation {
	operations := slices.Grow(b.inlineOperations[:0], len(b.calls))
	acquisitionByKey := make(map[string]*keyOperation, len(b.calls))
	for i := range b.calls {
		c := &b.calls[i]
		if c.ctx.Err() != nil {
			continue
		}
		op := acquisitionByKey[c.key]
		if op == nil || c.operation != nil {
			op = &c.ownOperation
			op.key, op.costs, op.operands, op.limitArg = c.key, op.inlineCosts[:0], c.operation, limitArg
			operations = append(operations, op)
		}
		if c.operation == nil {
			op.costs = appendWord(op.costs, int64(c.cost))
			acquisitionByKey[c.key] = op
		}
		op.mayWrite = op.mayWrite || c.cost > 0 || c.operation != nil
		c.keyOperation = op
	}
	return operations
}

// computeResults sets each call's result, and returns the error of a call that found
// the server unavailable, if any did.
func (b *batch) computeResults(quota int64) (failure error) {
	for i := range b.calls {
		c := &b.calls[i]
		c.result = c.computeResult(quota)
		if c.keyOperation != nil && errors.Is(c.result.err, ErrUnavailable) {
			failure = c.result.err
		}
	}
	return failure
}

// computeResult must be called in the order of the calls. It repeats the script's
// acquireCosts, which saves the server a reply for each cost.
func (c *call) computeResult(quota int64) callResult {
	op := c.keyOperation
	switch {
	case op == nil:
		return callResult{err: convertContextError(c.ctx)}
	case op.err == nil:
	case errors.Is(op.err, ErrFormat):
		return callResult{err: fmt.Errorf("%w: key %q", ErrFormat, c.key)}
	default:
		return callResult{err: wrapUnavailable(op.err)}
	}
	remaining := quota - op.reply.getWord(replyUsage) - op.acquired
	if int64(c.cost) <= remaining {
		op.acquired += int64(c.cost)
	}
	return callResult{remaining: remaining, reply: op.reply}
}
