// Package compose decides one request against several limits, all or nothing.
//
// A tree of combinators resolves a key and a cost to a [Transaction], which is a flat
// list of calls, and calls each user function once. Everything else works on that list,
// so the guarantees do not depend on how the combinators are nested. If the members are
// the same for every key, a [Plan] has them in advance; otherwise a [Request] gets them.
//
// A transaction peeks at every member but the first, so that a rejection writes nothing.
// It then acquires from each in the order of their kinds, and rolls back only if a member's
// quota was taken in between by another caller.
package compose

import (
	"cmp"

	"github.com/weir/weir/internal/decision"
	"github.com/weir/weir/internal/gcra"
	"github.com/weir/weir/internal/rate"
	"github.com/weir/weir/internal/slidinglog"
	"github.com/weir/weir/internal/waitqueue"
)

// A kind is a member's rank in the order of acquisition. The first member needs no peek,
// and the last is never rolled back.
type kind uint8

const (
	kindKeyedGCRA kind = iota // a peek would look its key up twice
	kindGCRA                  // a rollback is one CAS
	kindRing                  // a rollback copies the ring
	kindSharded               // it cannot roll back into its leases
	kindForeign               // it is from outside this module, and cannot be rolled back
)

func getKind(backend Backend) kind {
	switch backend.(type) {
	case *KeyedGCRA:
		return kindKeyedGCRA
	case *GCRA:
		return kindGCRA
	case *Ring, *KeyedRing:
		return kindRing
	case *Sharded:
		return kindSharded
	}
	return kindForeign
}

// A Member is one limit of a request.
type Member struct {
	Backend Backend
	Name    string
	Index   int // in the order of the combinators' arguments
	// IsShared reports that the limit is the same for every key. Only a wait needs it.
	IsShared bool
	kind     kind
	queues   *waitqueue.Set
}

// SetDefaultName sets the name, unless there is one.
func (m *Member) SetDefaultName(name string) { m.Name = cmp.Or(m.Name, name) }

// A Call is a request's arguments for one member.
type Call struct {
	*Member
	hash uint64
	cost int
}

func (c *Call) isCharged() bool {
	limitRate, _ := c.Backend.GetLimit()
	return c.cost > 0 && limitRate != rate.Unlimited
}

// A receipt identifies one admission. Each core uses its own field.
type receipt struct {
	gcra gcra.Receipt
	ring slidinglog.Receipt
}

// acquireAt is Backend.Decide, at shared if the core can use it. It sets r for rollback, which
// the last member may omit. As a method of the interface it would move r to the heap, and
// returning r stalls on its copies.
func (c *Call) acquireAt(shared *gcra.SharedTime, r *receipt, isLast bool) (d decision.Decision) {
	switch backend := c.Backend.(type) {
	case *GCRA:
		return backend.getCore().AcquireAt(c.cost, shared, &r.gcra)
	case *KeyedGCRA:
		return backend.getCore().AcquireAt(c.hash, c.cost, shared, &r.gcra)
	case *Sharded:
		if !isLast {
			return backend.getCore().Acquire(c.cost, &r.gcra)
		}
	case *Ring:
		d, r.ring = backend.getCore().Acquire(c.cost)
		return d
	case *KeyedRing:
		d, r.ring = backend.getCore().Acquire(c.hash, c.cost)
		return d
	}
	return c.Backend.Decide(c.hash, c.cost)
}

// rollback withdraws an admission, unless the member is of kindForeign.
func (c *Call) rollback(r *receipt) {
	switch backend := c.Backend.(type) {
	case *GCRA:
		backend.getCore().Rollback(c.cost, r.gcra)
	case *KeyedGCRA:
		backend.getCore().Rollback(c.hash, c.cost, r.gcra)
	case *Sharded:
		backend.getCore().Rollback(c.cost, r.gcra)
	case *Ring:
		backend.getCore().Rollback(r.ring)
	case *KeyedRing:
		backend.getCore().Rollback(c.hash, r.ring)
	}
	c.queues.Wake(c.hash)
}
