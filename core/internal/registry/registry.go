// Package registry finds a broker's queues by their kinds and names, and lists them for operators.
package registry

import (
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/tidwall/btree"

	"bridge/core/internal/kind"
	"bridge/core/internal/listing"
	"bridge/core/internal/topictree"
	"bridge/internal/prefetch"
)

// A Registry holds queues of type Q. Histories and logs have names of their own, and all other
// kinds share theirs. A method whose name ends in Locked needs the lock. The zero Registry is empty.
type Registry[Q any] struct {
	sync.RWMutex
	listed    btree.Map[string, *Q]
	histories topictree.Tree[*Q]
	logs      map[string]*Q
	count     int64
}

// Get returns the queue that has a name among those of a kind, or nil.
func (r *Registry[Q]) Get(k kind.Kind, name string) *Q {
	r.RLock()
	defer r.RUnlock()
	return r.GetLocked(k, name)
}

// GetLocked is Get for a caller that has the lock.
func (r *Registry[Q]) GetLocked(k kind.Kind, name string) (q *Q) {
	switch k {
	case kind.History:
		q, _ = r.histories.Get(name)
	case kind.Log:
		q = r.logs[name]
	default:
		q, _ = r.listed.Get(name)
	}
	return q
}

// AddLocked takes a queue whose name is free.
func (r *Registry[Q]) AddLocked(k kind.Kind, name string, q *Q) {
	r.count++
	switch k {
	case kind.History:
		r.histories.Put(name, q)
	case kind.Log:
		if r.logs == nil {
			r.logs = make(map[string]*Q)
		}
		r.logs[name] = q
	default:
		r.listed.Set(name, q)
	}
}

// RemoveLocked reverses AddLocked. A buffer is never added, and changes nothing.
func (r *Registry[Q]) RemoveLocked(k kind.Kind, name string) {
	switch k {
	case kind.Buffer:
		return
	case kind.History:
		r.histories.Remove(name)
	case kind.Log:
		delete(r.logs, name)
	default:
		r.listed.Delete(name)
	}
	r.count--
}

// LenLocked returns the number of queues.
func (r *Registry[Q]) LenLocked() int64 { return r.count }

// Len returns the number of all queues, and of those that operators know by name.
func (r *Registry[Q]) Len() (all, listed int64) {
	r.RLock()
	defer r.RUnlock()
	return r.count, int64(r.listed.Len())
}

// ascend yields the queues that operators know by name, in order from one name on. It holds the lock for one batch at a time.
func (r *Registry[Q]) ascend(from string) iter.Seq[[]listing.Entry[string, *Q]] {
	return listing.Ascend(r.RLocker(), &r.listed, from)
}

// Histories returns those of the topics under a filter.
func (r *Registry[Q]) Histories(filter string) (all []*Q) {
	r.RLock()
	defer r.RUnlock()
	r.histories.TopicsOf(filter, func(q *Q) { all = append(all, q) })
	return all
}

// Listed returns the queues that operators know by name, in order.
func (r *Registry[Q]) Listed() []*Q {
	count, _ := r.Len()
	all := make([]*Q, 0, count)
	for batch := range r.ascend("") {
		for _, e := range batch {
			all = append(all, e.Value)
		}
	}
	return all
}

// All visits the queues of every kind. It holds no lock meanwhile.
func (r *Registry[Q]) All() iter.Seq[*Q] {
	all := r.Listed()
	r.RLock()
	defer r.RUnlock()
	r.histories.Each(func(q *Q) { all = append(all, q) })
	return listing.Ahead(slices.AppendSeq(all, maps.Values(r.logs)), prefetch.Value[Q])
}
