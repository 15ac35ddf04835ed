package keytable

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/atomics"
)

// A Hasher maps keys to hashes that are equal when the keys are equal in a map.
// Its seed is random, so a client cannot direct keys at one group or at each other.
//
// A key that is compared by address must stay reachable while it has a slot, or the
// address could be reused for another key, and a unique.Handle could be recreated
// at another address. So a call that may have inserted a key ends with Retain.
type Hasher[K comparable] struct {
	seed       maphash.Seed
	memorySeed uintptr
	strategy   strategy
	table      *Table
	retainer   *retainer[K] // nil if no key of type K is compared by address
}

type strategy uint8

const (
	hashComparable strategy = iota
	hashString
	hashInteger
	hashAddr      // a netip.Addr, whose zone is compared by address
	hashWithTypes // maphash omits the dynamic types of interfaces
)

type retainer[K comparable] struct {
	layout layout
	// keys is indexed as the slots are. The first key that needs it allocates it, since
	// most values of types such as any and netip.Prefix contain no address.
	keys atomic.Pointer[[]atomics.Pointer[retainedKey[K]]]
}

func (r *retainer[K]) loadKeys(slotCount int) []atomics.Pointer[retainedKey[K]] {
	if r.keys.Load() == nil {
		keys := make([]atomics.Pointer[retainedKey[K]], slotCount)
		r.keys.CompareAndSwap(nil, &keys)
	}
	return *r.keys.Load()
}

type retainedKey[K comparable] struct {
	key K
	tag Tag
}

// NewHasher returns a hasher, with a seed of its own, for the keys of table.
func NewHasher[K comparable](table *Table) Hasher[K] {
	h, keyType := Hasher[K]{seed: maphash.MakeSeed(), memorySeed: uintptr(rand.Uint64()), table: table}, reflect.TypeFor[K]()
	var l layout
	l.inspect(keyType, 0)
	const hasWideHash = bits.UintSize == 64 // hashMemory returns one word
	switch kind := keyType.Kind(); {
	case hasWideHash && kind == reflect.String:
		h.strategy = hashString
	case hasWideHash && reflect.Int <= kind && kind <= reflect.Uintptr:
		h.strategy = hashInteger
	case keyType == addrType:
		h.strategy = hashAddr
		return h
	case l.hasInterface:
		h.strategy = hashWithTypes
	}
	if l.hasInterface || l.hasPointer || len(l.addrOffsets) > 0 {
		h.retainer = &retainer[K]{layout: l}
	}
	return h
}

// Sum returns the hash of key.
func (h *Hasher[K]) Sum(key K) uint64 {
	return inlineHash(func() uint64 {
		// The sizes are constants, which remove the other types' cases at compile time.
		switch size := unsafe.Sizeof(key); {
		case size == unsafe.Sizeof("") && h.strategy == hashString:
			text := *(*string)(unsafe.Pointer(&key))
			return uint64(hashMemory(unsafe.Pointer(unsafe.StringData(text)), h.memorySeed, uintptr(len(text))))
		case size <= 8 && h.strategy == hashInteger:
			return uint64(hashMemory(unsafe.Pointer(&key), h.memorySeed, size))
		}
		return h.sumSlow(key)
	})
}

// hashMemory is the function that hash/maphash calls, which takes as long again to
// reach it. The runtime permits linkname access to it; see go.dev/issue/67401.
//
//go:linkname hashMemory runtime.memhash
//go:noescape
func hashMemory(data unsafe.Pointer, seed, length uintptr) uintptr

func (h *Hasher[K]) sumSlow(key K) uint64 {
	switch size := unsafe.Sizeof(key); {
	case size == unsafe.Sizeof(netip.Addr{}) && h.strategy == hashAddr:
		if addr := (*netip.Addr)(unsafe.Pointer(&key)); addr.Zone() != "" {
			return hashZonedAddr(h.seed, *addr)
		}
	case size >= unsafe.Sizeof(any(nil)) && h.strategy == hashWithTypes:
		return maphash.Comparable(h.seed, [2]uint64{maphash.Comparable(h.seed, key), walkKey(h.seed, hideFromEscapeAnalysis(&key)).typeHash})
	}
	return maphash.Comparable(h.seed, key)
}

func hashZonedAddr(seed maphash.Seed, addr netip.Addr) uint64 {
	return maphash.Comparable(seed, struct {
		bytes [16]byte
		zone  string
	}{addr.As16(), addr.Zone()})
}

// NeedsRetain reports whether Retain can have any effect.
func (h *Hasher[K]) NeedsRetain() bool { return h.retainer != nil }

// Retain keeps key reachable while it has a slot, if it is compared by address.
func (h *Hasher[K]) Retain(key K, hash uint64) {
	if h.retainer != nil {
		h.retainSlow(key, hash)
	}
}

func (h *Hasher[K]) retainSlow(key K, hash uint64) {
	r, hidden := h.retainer, hideFromEscapeAnalysis(&key)
	hasAddress := r.layout.hasPointer || r.layout.hasZone(unsafe.Pointer(hidden)) || r.layout.hasInterface && walkKey(h.seed, hidden).hasAddress
	if !hasAddress {
		return
	}
	keys := r.loadKeys(len(h.table.slots))
	for {
		slot := h.table.Find(hash)
		if !slot.IsFound() {
			return
		}
		previous := keys[slot.Index].Load()
		if previous != nil && previous.tag == slot.Tag {
			return
		}
		isSameKey := h.table.Pair(slot.Index).LoadFirst() == uint64(slot.Tag)
		if isSameKey && keys[slot.Index].CompareAndSwap(previous, &retainedKey[K]{*hidden, slot.Tag}) {
			return
		}
	}
}

// hideFromEscapeAnalysis returns key, so that code for keys with pointers does not
// force a caller's string keys onto the heap. The result must not outlive the call
// that owns key. A copy of *key may, if K has a pointer that is not a string's:
// maphash.Comparable, which Sum calls, already makes the contents of such keys escape.
//
//go:nosplit
func hideFromEscapeAnalysis[K comparable](key *K) *K {
	address := uintptr(unsafe.Pointer(key))
	return *(**K)(unsafe.Pointer(&address))
}
