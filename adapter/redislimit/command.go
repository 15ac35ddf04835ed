package redislimit

import (
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// firstKeyIndex is the index of the first key in the arguments of EVAL and EVALSHA.
const firstKeyIndex = 3

// errOutsideCalendar is the result of an operation whose calendar interval does not
// contain the server's time. The script changed nothing.
var errOutsideCalendar = errors.New("the server's time is outside the calendar window")

// unitCosts is the most common value of keyOperation.costs, and unitCostsArg is it boxed.
var (
	unitCosts        = encodeWords(1)
	unitCostsArg any = unitCosts
)

// A keyOperation is a script's work on one key, on behalf of one or more calls.
type keyOperation struct {
	key         string
	costs       []byte  // the words of the costs to acquire
	inlineCosts [8]byte // backs costs for a single call
	operands    []any   // if set, another operation instead of costs
	mayWrite    bool

	limitArg    any
	needsSource bool // the server has not cached the script

	reply    reply
	err      error
	acquired int64 // by the calls whose results have been computed
}

// A command is one script invocation.
type command struct {
	redis.StringCmd
	operations []*keyOperation
	inlineArgs [firstKeyIndex + 3]any // backs the arguments for a single key
}

// NoRetry stops go-redis from resending the command after a lost reply, which
// could apply it twice. The executor retries when that is safe.
func (*command) NoRetry() bool { return true }

// buildArgs returns the command's arguments.
func (c *command) buildArgs(s *script) []any {
	first, args := c.operations[0], c.inlineArgs[:0]
	if len(c.operations) > 1 {
		args = make([]any, 0, firstKeyIndex+1+2*len(c.operations))
	}
	if slices.ContainsFunc(c.operations, func(op *keyOperation) bool { return op.needsSource }) {
		args = append(args, "eval", s.source, len(c.operations))
	} else {
		args = append(args, "evalsha", s.hash, len(c.operations))
	}
	for _, op := range c.operations {
		args = append(args, op.key)
	}
	args = append(args, first.limitArg)
	for _, op := range c.operations {
		switch {
		case op.operands != nil:
			args = append(args, op.operands...)
		case string(op.costs) == unitCosts:
			args = append(args, unitCostsArg)
		default:
			args = append(args, op.costs)
		}
	}
	return args
}

// parseReply sets the reply or err of each operation. clientErr is the error of the
// round trip, which a client's hook may fail without marking its commands.
func (c *command) parseReply(clientErr error) {
	rest := reply(c.Val())
	for _, op := range c.operations {
		var ok bool
		op.reply, rest, ok = rest.cutFirstKey()
		wordCount := op.reply.countWords()
		switch {
		case wordCount >= minReplyWords:
			op.err = nil
		case wordCount == 1:
			op.err = errOutsideCalendar
		case wordCount == 0 && ok:
			op.err = ErrFormat
		case c.Err() != nil:
			op.err = c.Err()
		case clientErr != nil:
			op.err = clientErr
		default:
			op.err = fmt.Errorf("unexpected reply %q", c.Val())
		}
	}
}
