package redislimit

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// An executor runs one limiter's operations on the client.
type executor struct {
	client    redis.UniversalClient
	script    script
	algorithm algorithm
	topology  topology
}

// executeOperations sets the reply or err of each operation, and overwrites the slice.
// It takes one round trip, and more only for operations that had no effect. buffer is
// storage for the commands, used if it is large enough.
func (e *executor) executeOperations(ctx context.Context, s *script, operations []*keyOperation, buffer []command) {
	retries := retryPolicy{client: e.client}
	for len(operations) > 0 {
		commands := e.groupOperations(operations, buffer)
		e.sendCommands(ctx, s, commands)
		wasGrouped := len(commands) < len(operations)
		var retryCause error
		pending := operations[:0]
		for _, op := range operations {
			switch {
			case op.err == nil:
				continue
			case errors.Is(op.err, errOutsideCalendar):
				op.limitArg = e.algorithm.updateLimitArg(op.reply.getWord(0))
			case !op.needsSource && redis.HasErrorPrefix(op.err, "NOSCRIPT"):
				op.needsSource = true
			case wasGrouped && redis.HasErrorPrefix(op.err, "CROSSSLOT"):
				e.topology.markSharded()
			case retries.isSafeToRetry(op):
				retryCause = cmp.Or(retryCause, op.err)
			default:
				continue
			}
			pending = append(pending, op)
		}
		if len(pending) == 0 || ctx.Err() != nil || retryCause != nil && !retries.waitForRetry(ctx, retryCause) {
			return
		}
		operations, buffer = pending, nil // a hook may retain a command
	}
}

// groupOperations assigns the operations to commands, and may reorder them. On an
// unsharded server, all acquisitions share one, which halves the server's time per key.
func (e *executor) groupOperations(operations []*keyOperation, buffer []command) []command {
	firstSize := 1
	if len(operations) > 1 && e.topology.isUnsharded(e.client) {
		acquisitionCount := 0
		for i, op := range operations {
			if op.operands == nil {
				operations[i], operations[acquisitionCount] = operations[acquisitionCount], op
				acquisitionCount++
			}
		}
		firstSize = max(1, acquisitionCount)
	}
	commandCount := 1 + len(operations) - firstSize
	commands := slices.Grow(buffer[:0], commandCount)[:commandCount]
	commands[0].operations = operations[:firstSize]
	for i := 1; i < commandCount; i++ {
		commands[i].operations = operations[firstSize+i-1:][:1]
	}
	return commands
}

// sendCommands makes one round trip.
func (e *executor) sendCommands(ctx context.Context, s *script, commands []command) {
	for i := range commands {
		c := &commands[i]
		c.StringCmd = *redis.NewStringCmd(ctx, c.buildArgs(s)...)
		c.SetFirstKeyPos(firstKeyIndex)
	}
	var err error
	if len(commands) == 1 { // a pipeline takes eight more allocations
		err = e.client.Process(ctx, &commands[0])
	} else {
		pipeline := e.client.Pipeline()
		for i := range commands {
			_ = pipeline.Process(ctx, &commands[i]) // only appends
		}
		_, err = pipeline.Exec(ctx)
	}
	for i := range commands {
		commands[i].parseReply(err)
	}
}

// probeWrites returns an error unless key's server accepts writes.
func (e *executor) probeWrites(ctx context.Context, key string) error {
	probe := &keyOperation{key: key, limitArg: "", needsSource: true}
	e.executeOperations(ctx, &script{source: writableLua}, []*keyOperation{probe}, nil)
	return probe.err
}
