package waitqueue

import (
	"context"
	"time"

	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/validate"
)

// A Bucket is a token bucket. Its waiters are charged on arrival, so that no
// decision overtakes them. All calls on one Set must give a Bucket, or none may.
type Bucket interface {
	LoadParams() *gcra.Params
	UpdateMonotonic(key uint64, transition func(gcra.State) gcra.State) gcra.State
}

// A Tier is a Bucket that shares its keys with others.
type Tier interface {
	// TakeOver makes the usage of key drain at this tier's rate.
	TakeOver(key uint64)
}

// WaitBucket is Wait for a token bucket. For decision.ErrDeadline it counts the waiters ahead.
func (s *Set) WaitBucket(ctx context.Context, key uint64, n int, bucket Bucket) error {
	return s.wait(ctx, key, n, nil, bucket)
}

// maxPause keeps timestamps far from overflow. Debt is capped at no more than this.
const maxPause = 20 * validate.Year

// Pause makes bucket admit nothing for key during the next d. The queue exists
// until then, to protect the pause from Refund and Reconfigure.
func (s *Set) Pause(key uint64, d time.Duration, bucket Bucket) {
	if d <= 0 {
		return
	}
	q := s.lockQueue(key, bucket)
	defer q.unlock()
	q.settle(bucket)
	pauseEnd := q.account.ledger.State().Now() + min(d, maxPause)
	if int64(pauseEnd) > q.account.pauseEnd.Load() {
		q.account.pauseEnd.Store(int64(pauseEnd))
		q.recheck()
	}
}

// LoadPrepayment implements gcra.WaitQueues.
func (s *Set) LoadPrepayment(key uint64) (prepaidCost int64, pauseEnd time.Duration) {
	q := s.findQueue(key)
	if q == nil {
		return 0, gcra.NoTime
	}
	return q.account.prepaidCost.Load(), time.Duration(q.account.pauseEnd.Load())
}

// EndPause ends key's pause, if any. The caller must then reset the key and call Wake.
func (s *Set) EndPause(key uint64) {
	if q := s.findQueue(key); q != nil {
		q.account.pauseEnd.Store(int64(gcra.NoTime))
	}
}
