package policy

import (
	"hash/maphash"
	"sync/atomic"
)

var (
	sharedSeed   = maphash.MakeSeed()
	sharedQueues [256]atomic.Pointer[Queue] // the last that was seen with each hash
)

// Shared returns a copy of q that must not be changed. Equal ones mostly
// get the same copy, since a fleet has many queues and few policies.
func (q Queue) Shared() *Queue {
	slot := &sharedQueues[maphash.Comparable(sharedSeed, q)%uint64(len(sharedQueues))]
	shared := slot.Load()
	if shared == nil || *shared != q {
		shared = new(q)
		slot.Store(shared)
	}
	return shared
}
