package core

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
)

const fewestCacheSlots = 64

// leaverWeight is about what a connection weighs that only stale channels still lead to.
const leaverWeight = 128

var cacheSeed = maphash.MakeSeed()

// A channelCache is a hash table that is read with no lock. With 100,000 topics,
// a sync.Map's boxes and inner nodes took a third of a publish, to follow and to collect.
type channelCache struct {
	slots atomic.Pointer[cacheSlots]

	mu     sync.Mutex // held to write
	count  int
	weight int64
}

// cacheSlots are a power of two in number, and at most half taken.
type cacheSlots []atomic.Pointer[channel]

// find returns the slot that a has or would get, and what it holds.
func (s cacheSlots) find(a Address) (*atomic.Pointer[channel], *channel) {
	for i := maphash.String(cacheSeed, a.Name); ; i++ {
		slot := &s[i&uint64(len(s)-1)]
		if ch := slot.Load(); ch == nil || ch.address == a {
			return slot, ch
		}
	}
}

func (c *channelCache) get(a Address) (ch *channel) {
	if slots := c.slots.Load(); slots != nil {
		_, ch = slots.find(a)
	}
	return ch
}

// put adds or replaces a channel. If the cache would then weigh more than most, it forgets all others.
func (c *channelCache) put(ch *channel, most int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.get(ch.address); old != nil {
		c.count, c.weight = c.count-1, c.weight-old.weight()
	}
	c.count, c.weight = c.count+1, c.weight+ch.weight()
	slots := c.slots.Load()
	switch {
	case slots == nil || c.weight > most:
		slots, c.count, c.weight = new(make(cacheSlots, fewestCacheSlots)), 1, ch.weight()
	case 2*c.count > len(*slots):
		slots = new(make(cacheSlots, 2*len(*slots)))
		for kept := range c.all {
			slots.set(kept)
		}
	}
	slots.set(ch)
	c.slots.Store(slots)
}

// burden counts what stale channels may be keeping in memory, until the cache next forgets them.
func (c *channelCache) burden(weight int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.weight += weight
}

func (s cacheSlots) set(ch *channel) {
	slot, _ := s.find(ch.address)
	slot.Store(ch)
}

func (c *channelCache) all(yield func(*channel) bool) {
	slots := c.slots.Load()
	for i := 0; slots != nil && i < len(*slots); i++ {
		if ch := (*slots)[i].Load(); ch != nil && !yield(ch) {
			return
		}
	}
}

// weight is about the channel's memory in units of 64 bytes.
func (ch *channel) weight() int64 { return int64(4 + len(ch.receivers) + len(ch.address.Name)/64) }
