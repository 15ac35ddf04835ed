package compose

import (
	"sync/atomic"

	"github.com/weir/weir/internal/percpu"
)

// requestPool holds idle requests. A sync.Pool would allocate and take a mutex after
// each garbage collection, and a decision must do neither.
var requestPool [64]poolShard

// A poolShard has several slots because a user's function may make a request inside another.
type poolShard struct {
	slots [4]atomic.Pointer[Request]
	_     percpu.CacheLinePad
}

func getPoolShard() *poolShard { return &requestPool[percpu.ProcID()%uint(len(requestPool))] }

// NewRequest returns an empty request, which the caller must Release.
func NewRequest() *Request {
	shard := getPoolShard()
	for i := range shard.slots {
		request := shard.slots[i].Load()
		if request != nil && shard.slots[i].CompareAndSwap(request, nil) {
			return request
		}
	}
	return new(Request)
}

// putRequest discards request if the shard is full.
func putRequest(request *Request) {
	shard := getPoolShard()
	for i := range shard.slots {
		if shard.slots[i].Load() == nil && shard.slots[i].CompareAndSwap(nil, request) {
			return
		}
	}
}
