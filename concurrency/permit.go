package concurrency

import "context"

// An Acquirer grants permits: a [Limiter], an [Adaptive], or one key of a [Keyed].
type Acquirer interface {
	// TryAcquire returns a permit if one is free and there is no waiter.
	TryAcquire() (Permit, bool)
	// Acquire waits for a permit. It fails with ctx's error, or with [weir.ErrFull].
	Acquire(ctx context.Context) (Permit, error)
}

// A Permit is one call in flight. Its methods must not be called concurrently, nor
// on more than one copy, which can panic. They do nothing on the zero Permit, which
// a failed acquisition returns.
type Permit struct {
	owner permitOwner
	token uint64 // a key's hash, or the time of the grant
}

const doubleReleaseMessage = "concurrency: no permit is held; two copies of a Permit were released"

type permitOwner interface {
	releasePermit(token uint64, isDropped bool)
}

// Release returns the permit. A second call does nothing, so it can be deferred.
func (p *Permit) Release() { p.finish(false) }

// Drop is Release for a call that timed out, or that the backend rejected as
// overloaded. Only an [Adaptive] distinguishes the two.
func (p *Permit) Drop() { p.finish(true) }

func (p *Permit) finish(isDropped bool) {
	inlineCall(func() {
		owner := p.owner
		p.owner = nil
		switch owner := owner.(type) {
		case nil:
		case *Limiter:
			owner.releasePermit(p.token, isDropped) // the same call, which can be inlined here
		default:
			owner.releasePermit(p.token, isDropped)
		}
	})
}
