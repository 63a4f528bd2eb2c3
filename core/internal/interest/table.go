// Package interest knows which topics the other partitions of a cluster have subscribers for.
package interest

import (
	"sync"

	"bridge/core/internal/partset"
	"bridge/core/internal/subscription"
	"bridge/core/internal/topictree"
	"bridge/internal/binenc"
)

// Partitions are those that care for a filter or a topic.
type Partitions struct {
	Any    partset.Set
	Active partset.Set // They have a subscriber that counts as a consumer.
	Queued partset.Set // They have a queue among those, which may refuse a message.
}

// A Table holds what each partition has said last. The zero Table is empty. It is safe for concurrent use.
type Table struct {
	mu        sync.RWMutex
	byFilter  topictree.Tree[Partitions]
	filtersOf [partset.Max]map[string]struct{}
}

// Write appends one filter's news in the form that Learn reads.
func Write(w *binenc.Writer, filter string, i subscription.Interest) {
	w.Text(filter)
	w.Byte(byte(i))
}

// Learn takes in what a partition says of its filters. If that is whole, it has no others.
// It calls changing first, while nobody can ask, so that no old answer passes for a new one.
func (t *Table) Learn(partition int, r *binenc.Reader, whole bool, changing func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	changing()
	if whole {
		for filter := range t.filtersOf[partition] {
			t.setLocked(partition, filter, subscription.NoInterest)
		}
	}
	for r.More() {
		t.setLocked(partition, r.Text(), subscription.Interest(r.Byte()))
	}
}

func (t *Table) setLocked(partition int, filter string, i subscription.Interest) {
	all, _ := t.byFilter.Get(filter)
	with := func(others partset.Set, least subscription.Interest) partset.Set {
		if i >= least {
			return others | partset.Only(partition)
		}
		return others &^ partset.Only(partition)
	}
	all = Partitions{with(all.Any, subscription.PassiveInterest), with(all.Active, subscription.ActiveInterest), with(all.Queued, subscription.QueuedInterest)}
	if all.Any == 0 {
		t.byFilter.Remove(filter)
	} else {
		t.byFilter.Put(filter, all)
	}
	if t.filtersOf[partition] == nil {
		t.filtersOf[partition] = make(map[string]struct{})
	}
	if i == subscription.NoInterest {
		delete(t.filtersOf[partition], filter)
	} else {
		t.filtersOf[partition][filter] = struct{}{}
	}
}

// In returns the partitions that care for a topic.
func (t *Table) In(topic string) (sum Partitions) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	t.byFilter.FiltersOf(topic, func(p Partitions) {
		sum = Partitions{sum.Any | p.Any, sum.Active | p.Active, sum.Queued | p.Queued}
	})
	return sum
}
