package keytable

import "github.com/weir/weir/internal/atomics"

// A ResetLog tells a rollback whether its key was reset after the acquisition, whatever
// happened to the key's slot. It is a linked list that refers only to its last record, so
// the garbage collector frees a record once no call in progress has an earlier one.
//
// A reset calls Append before each attempt, after it has loaded the key's state. An
// acquisition calls LoadLast between its own load and its CAS. So a reset that removes
// the acquisition has a later record, and one with a later record will remove it.
type ResetLog struct {
	last atomics.Pointer[ResetRecord]
}

// A ResetRecord is a position in a ResetLog. It retains all later records, so it must
// not outlive the call that loaded it.
type ResetRecord struct {
	hash uint64
	next atomics.Pointer[ResetRecord]
}

// Init starts an empty log.
func (l *ResetLog) Init() { l.last.Store(new(ResetRecord)) }

// LoadLast returns the current position.
func (l *ResetLog) LoadLast() *ResetRecord { return l.last.Load() }

// Append records a reset of the key with hash.
func (l *ResetLog) Append(hash uint64) {
	record := &ResetRecord{hash: hash}
	for isLinked := false; !isLinked; {
		last := l.last.Load()
		isLinked = last.next.CompareAndSwap(nil, record)
		l.last.CompareAndSwap(last, last.next.Load())
	}
}

// PrecedesReset reports whether a later record is of the key with hash.
func (r *ResetRecord) PrecedesReset(hash uint64) bool {
	for r = r.next.Load(); r != nil; r = r.next.Load() {
		if r.hash == hash {
			return true
		}
	}
	return false
}
