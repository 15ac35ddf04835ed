package redislimit

import (
	"strings"
	"time"
)

// ClockKey is a hash whose fields s and us replace the server's clock.
const ClockKey = "test:clock"

// ComputeSlot returns a key's cluster hash slot.
var ComputeSlot = computeSlot

// useClock makes the script read ClockKey, and the node call readClock.
func (l *limiter) useClock(readClock func() time.Duration) {
	source := strings.Replace(l.script.source, "redis.call('TIME')", "redis.call('HMGET', '"+ClockKey+"', 's', 'us')", 1)
	l.router.executor.script, l.router.readClock = newScript(source), readClock
}

func (b *Bucket) UseClock(readClock func() time.Duration) { b.limiter.useClock(readClock) }
func (w *Window) UseClock(readClock func() time.Duration) { w.limiter.useClock(readClock) }
func (l *Leased) UseClock(readClock func() time.Duration) { l.limiter.useClock(readClock) }

// countWaiters returns the number of waiters, for all keys.
func (l *limiter) countWaiters() (count int) {
	l.waiters.mu.Lock()
	defer l.waiters.mu.Unlock()
	for _, q := range l.waiters.queues {
		count += q.waiters.Len()
	}
	return count
}

func (b *Bucket) CountWaiters() int { return b.limiter.countWaiters() }
func (w *Window) CountWaiters() int { return w.limiter.countWaiters() }
func (l *Leased) CountWaiters() int { return l.limiter.countWaiters() }

// WaitForRenewal waits for any renewal of key's lease, and returns the tokens held.
func (l *Leased) WaitForRenewal(key string) int {
	ls := l.leases.getLease(key)
	renewal := ls.renewal.Load()
	if renewal != nil {
		<-*renewal
	}
	return int(ls.countTokens(l.readClock()))
}

// CountLeases returns the number of leases in the table.
func (l *Leased) CountLeases() (count int) {
	for i := range l.leases.slots {
		if l.leases.slots[i].Load() != nil {
			count++
		}
	}
	return count
}
