// Package addrcache keeps what has been worked out about addresses, in a hash table that is read with no lock.
// With 100,000 topics, a sync.Map's boxes and inner nodes took a third of a publish, to follow and to collect.
package addrcache

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"bridge/core/internal/message"
)

const fewestSlots = 64

var seed = maphash.MakeSeed()

// A Cache holds one V for each address, up to a total weight. The zero Cache is empty.
type Cache[V any] struct {
	slots atomic.Pointer[slots[V]]

	mu     sync.Mutex // held to write
	count  int
	weight int64
	most   int64 // as the last Put gave it
}

// An Entry is a value with room for its key, so that both take one allocation. Fill in Value, and Put it once.
type Entry[V any] struct {
	name   string
	queue  bool
	weight int32
	Value  V
}

// slots are a power of two in number, and at most half taken.
type slots[V any] []atomic.Pointer[Entry[V]]

// find returns the slot that an address has or would get, and what it holds.
func (s slots[V]) find(name string, queue bool) (*atomic.Pointer[Entry[V]], *Entry[V]) {
	for i := maphash.String(seed, name); ; i++ {
		slot := &s[i&uint64(len(s)-1)]
		if e := slot.Load(); e == nil || e.name == name && e.queue == queue {
			return slot, e
		}
	}
}

func (s slots[V]) set(e *Entry[V]) {
	slot, _ := s.find(e.name, e.queue)
	slot.Store(e)
}

func (c *Cache[V]) entry(a message.Address) (e *Entry[V]) {
	if s := c.slots.Load(); s != nil {
		_, e = s.find(a.Name, a.Queue)
	}
	return e
}

// Get returns an address's value, or nil.
func (c *Cache[V]) Get(a message.Address) *V {
	if e := c.entry(a); e != nil {
		return &e.Value
	}
	return nil
}

// Put adds or replaces an address's entry. If the cache would then weigh more than most, it forgets all others.
func (c *Cache[V]) Put(a message.Address, e *Entry[V], weight int32, most int64) {
	e.name, e.queue, e.weight = a.Name, a.Queue, weight
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.entry(a); old != nil {
		c.count, c.weight = c.count-1, c.weight-int64(old.weight)
	}
	c.count, c.weight, c.most = c.count+1, c.weight+int64(weight), most
	s := c.slots.Load()
	switch {
	case s == nil || c.weight > most:
		s, c.count, c.weight = new(make(slots[V], fewestSlots)), 1, int64(weight)
	case 2*c.count > len(*s):
		s = new(make(slots[V], 2*len(*s)))
		for kept := range c.entries {
			s.set(kept)
		}
	}
	s.set(e)
	c.slots.Store(s)
}

// AddWeight counts what stale values may be keeping in memory. If the cache then weighs too much, it forgets all.
func (c *Cache[V]) AddWeight(weight int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.weight += weight
	if c.weight > c.most {
		c.slots.Store(nil)
		c.count, c.weight = 0, 0
	}
}

// Addresses yields those that have a value, in no order.
func (c *Cache[V]) Addresses(yield func(message.Address) bool) {
	c.entries(func(e *Entry[V]) bool { return yield(message.Address{Name: e.name, Queue: e.queue}) })
}

func (c *Cache[V]) entries(yield func(*Entry[V]) bool) {
	s := c.slots.Load()
	for i := 0; s != nil && i < len(*s); i++ {
		if e := (*s)[i].Load(); e != nil && !yield(e) {
			return
		}
	}
}
