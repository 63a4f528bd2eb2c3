package core

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const fewestCacheSlots = 64

// leaverWeight is about what a connection weighs that only stale destinations still lead to.
const leaverWeight = 128

var cacheSeed = maphash.MakeSeed()

// A destinationCache is a hash table that is read with no lock. With 100,000 topics,
// a sync.Map's boxes and inner nodes took a third of a publish, to follow and to collect.
type destinationCache struct {
	slots atomic.Pointer[cacheSlots]

	mu     sync.Mutex // held to write
	count  int
	weight int64
}

// cacheSlots are a power of two in number, and at most half taken.
type cacheSlots []atomic.Pointer[destination]

// find returns the slot that a has or would get, and what it holds.
func (s cacheSlots) find(a Address) (*atomic.Pointer[destination], *destination) {
	for i := maphash.String(cacheSeed, a.Name); ; i++ {
		slot := &s[i&uint64(len(s)-1)]
		if dest := slot.Load(); dest == nil || dest.address == a {
			return slot, dest
		}
	}
}

func (c *destinationCache) get(a Address) (dest *destination) {
	if slots := c.slots.Load(); slots != nil {
		_, dest = slots.find(a)
	}
	return dest
}

// put adds or replaces a destination. If the cache would then weigh more than most, it forgets all others.
func (c *destinationCache) put(dest *destination, most int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.get(dest.address); old != nil {
		c.count, c.weight = c.count-1, c.weight-old.weight()
	}
	c.count, c.weight = c.count+1, c.weight+dest.weight()
	slots := c.slots.Load()
	switch {
	case slots == nil || c.weight > most:
		slots, c.count, c.weight = new(make(cacheSlots, fewestCacheSlots)), 1, dest.weight()
	case 2*c.count > len(*slots):
		slots = new(make(cacheSlots, 2*len(*slots)))
		for kept := range c.all {
			slots.set(kept)
		}
	}
	slots.set(dest)
	c.slots.Store(slots)
}

// addWeight counts what stale destinations may be keeping in memory, until the cache next forgets them.
func (c *destinationCache) addWeight(weight int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.weight += weight
}

func (s cacheSlots) set(dest *destination) {
	slot, _ := s.find(dest.address)
	slot.Store(dest)
}

func (c *destinationCache) all(yield func(*destination) bool) {
	slots := c.slots.Load()
	for i := 0; slots != nil && i < len(*slots); i++ {
		if dest := (*slots)[i].Load(); dest != nil && !yield(dest) {
			return
		}
	}
}

// weight is about the destination's memory in units of 64 bytes.
func (dest *destination) weight() int64 {
	return int64(4 + len(dest.receivers) + len(dest.exchanges) + len(dest.address.Name)/64)
}
