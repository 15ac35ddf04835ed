//go:build modelcheck

package conformance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/atomics"
	"github.com/weir/weir/internal/clock"
	"github.com/weir/weir/internal/modelcheck"
)

type fault int

const (
	noFault fault = iota
	storeInsteadOfCAS
	spinLock
	reserveThenWrite
	missingRecheck
	writeOnRejection
)

// faultyLog is a sliding log with a limit of 1 per faultyLogPer, and one injected fault.
type faultyLog struct {
	fault
	clock          clock.Source
	expiry         atomics.Int64
	locked         atomics.Bool
	rejectionCount atomics.Int64
}

const faultyLogPer = 2 * unit

func (l *faultyLog) tryAcquire() bool {
	for {
		if l.locked.Load() {
			continue
		}
		expiry := l.expiry.Load()
		now := l.clock.Now()
		next := int64(now + faultyLogPer)
		switch {
		case int64(now) < expiry:
			if l.fault == writeOnRejection {
				l.rejectionCount.Add(1)
			}
			return false
		case l.fault == storeInsteadOfCAS:
			l.expiry.Store(next)
			return true
		case l.fault == spinLock:
			if l.locked.CompareAndSwap(false, true) {
				succeeded := l.expiry.CompareAndSwap(expiry, next)
				l.locked.Store(false)
				if succeeded {
					return true
				}
			}
		case l.fault == reserveThenWrite:
			// Other threads treat a reserved entry as live for as long as it is unwritten.
			succeeded := l.expiry.CompareAndSwap(expiry, int64(time.Hour))
			if succeeded {
				l.expiry.Store(next)
			}
			return succeeded
		case l.fault == missingRecheck:
			// The second CAS does not check the limit again.
			return l.expiry.CompareAndSwap(expiry, next) || l.expiry.CompareAndSwap(l.expiry.Load(), next)
		case l.expiry.CompareAndSwap(expiry, next):
			return true
		}
	}
}

func (l *faultyLog) applyOp(o op) weir.Decision {
	if o.opcode == allow {
		return weir.Decision{Allowed: l.tryAcquire()}
	}
	delay := time.Duration(l.expiry.Load()) - l.clock.Now()
	if delay > 0 {
		return weir.Decision{RetryAfter: delay, ResetAfter: delay}
	}
	return weir.Decision{Allowed: true, Remaining: 1}
}

func TestModelCheckDetectsInjectedFaults(t *testing.T) {
	buildScenario := func(f fault) modelcheck.Scenario {
		return scenario{
			algorithm: log, limit: newLimit(1, faultyLogPer),
			threads: [][]op{{allow.of(1)}, {allow.of(1)}, {after(faultyLogPer)}},
			core:    func(source clock.Source) core { return core{do: (&faultyLog{fault: f, clock: source}).applyOp} },
		}.build()
	}
	verify(t, "no fault", 2, buildScenario(noFault))

	for name, c := range map[string]struct {
		fault
		search, expectedError string
	}{
		"store instead of CAS":  {storeInsteadOfCAS, "bounded", "not linearizable"},
		"spin lock":             {spinLock, "suspended", "has not finished"},
		"reserve, then write":   {reserveThenWrite, "suspended", "not linearizable"},
		"missing recheck":       {missingRecheck, "random", "not linearizable"},
		"rejection that writes": {writeOnRejection, "bounded", "admitted a call or wrote"},
	} {
		t.Run(name, func(t *testing.T) {
			search := searches(2)[c.search]
			_, err := search.Run(buildScenario(c.fault))
			var failure *modelcheck.Failure
			require.ErrorAs(t, err, &failure)
			require.ErrorContains(t, failure, c.expectedError)
			assert.Equal(t, err, search.Replay(buildScenario(c.fault), failure.Schedule), "the schedule replays")
		})
	}
}
