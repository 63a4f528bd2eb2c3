package exchange

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// A Table holds the exchanges and bindings of all namespaces. The zero Table has the built-in exchanges.
//
// Exchange, BoundTo and a Search may be used at any time, and lock only what they visit.
// The caller lets only one of the other methods run at a time.
//
// In a cluster an exchange and its bindings come from different partitions, and in either
// order. So a binding may be here before its source, and then waits for it.
type Table struct {
	nodes      sync.Map // by name, a *node
	inbound    map[target]map[*Binding]struct{}
	fromTopics topicBindings

	exchanges, bindings int
}

// A target is a binding's destination.
type target struct {
	name     string
	exchange bool
}

func (b *Binding) target() target { return target{b.Destination, b.ToExchange} }

// A node is an exchange with its bindings.
type node struct {
	bindings map[string]*Binding // by Identity

	mu       sync.RWMutex
	exchange *Exchange // nil while only bindings are here
	index    index
}

func (t *Table) node(name string) *node {
	found, _ := t.nodes.Load(name)
	n, _ := found.(*node)
	return n
}

// openNode is node, and makes one if there is none.
func (t *Table) openNode(name string) *node {
	n := t.node(name)
	if n != nil {
		return n
	}
	n = &node{bindings: make(map[string]*Binding)}
	if e, ok := builtInExchange(name); ok {
		n.exchange, n.index = &e, newIndex(e.Kind)
	}
	t.nodes.Store(name, n)
	return n
}

func builtInExchange(name string) (Exchange, bool) {
	_, local := Split(name)
	kind, ok := builtIn[local]
	return Exchange{Name: name, Kind: kind, Durable: true}, ok
}

// BuiltIn returns the exchanges that a namespace starts with, in no order.
func BuiltIn(n Namespace) (all []Exchange) {
	for local, kind := range builtIn {
		all = append(all, Exchange{Name: n.Name(local), Kind: kind, Durable: true})
	}
	return all
}

// Exchange returns the exchange with that name.
func (t *Table) Exchange(name string) (Exchange, bool) {
	if n := t.node(name); n != nil {
		n.mu.RLock()
		defer n.mu.RUnlock()
		if n.exchange != nil {
			return *n.exchange, true
		}
	}
	return builtInExchange(name)
}

// Count returns the numbers of declared exchanges and of bindings.
func (t *Table) Count() (exchanges, bindings int) { return t.exchanges, t.bindings }

// Exchanges returns the declared exchanges and the built-in ones that have bindings, in no order.
func (t *Table) Exchanges() (all []Exchange) {
	for _, found := range t.nodes.Range {
		if n, _ := found.(*node); n.exchange != nil {
			all = append(all, *n.exchange)
		}
	}
	return all
}

// Bindings returns those that lead from an exchange, in order of destination, key and Identity.
func (t *Table) Bindings(source string) (all []Binding) {
	n := t.node(source)
	if n == nil {
		return nil
	}
	for _, identity := range slices.Sorted(maps.Keys(n.bindings)) {
		all = append(all, *n.bindings[identity])
	}
	slices.SortStableFunc(all, func(a, b Binding) int {
		return cmp.Or(cmp.Compare(a.Destination, b.Destination), cmp.Compare(a.Key, b.Key))
	})
	return all
}

// CountFrom returns how many bindings lead from an exchange.
func (t *Table) CountFrom(source string) int {
	if n := t.node(source); n != nil {
		return len(n.bindings)
	}
	return 0
}

// Has reports whether the table has a binding.
func (t *Table) Has(b *Binding) bool {
	n := t.node(b.Source)
	if n == nil {
		return false
	}
	known := n.bindings[b.Identity()]
	return known != nil && known.SourceID == b.SourceID
}

// Declare adds an exchange. It removes and returns the bindings that an earlier one of its name has left.
func (t *Table) Declare(e Exchange) (removed []*Binding) {
	if n := t.node(e.Name); n != nil {
		removed = t.removeUpTo(n, e.ID-1)
	}
	n := t.openNode(e.Name)
	index := newIndex(e.Kind)
	for _, b := range n.bindings {
		index.add(b)
	}
	if n.exchange == nil {
		t.exchanges++
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.exchange, n.index = &e, index
	return removed
}

// Delete removes a declared exchange, and returns the bindings that led from it or to it.
func (t *Table) Delete(name string) (removed []*Binding) {
	n := t.node(name)
	if n == nil || n.exchange == nil {
		return nil
	}
	id := n.exchange.ID
	n.mu.Lock()
	n.exchange, n.index = nil, nil
	n.mu.Unlock()
	t.exchanges--
	removed = t.removeUpTo(n, id)
	t.dropIfEmpty(name, n)
	return append(removed, t.removeInbound(target{name, true})...)
}

// removeUpTo removes the bindings whose source has at most that ID.
func (t *Table) removeUpTo(n *node, id uint64) (removed []*Binding) {
	for identity, b := range n.bindings {
		if b.SourceID <= id {
			t.remove(n, identity)
			removed = append(removed, b)
		}
	}
	return removed
}

// Bind adds a binding, and reports whether it has. It does not if its source has been replaced by now.
func (t *Table) Bind(b Binding) bool {
	if e, ok := t.Exchange(b.Source); ok && e.ID > b.SourceID {
		return false
	}
	t.Unbind(&b)
	n := t.openNode(b.Source)
	n.bindings[b.Identity()] = &b
	t.bindings++
	if t.inbound == nil {
		t.inbound = make(map[target]map[*Binding]struct{})
	}
	if t.inbound[b.target()] == nil {
		t.inbound[b.target()] = make(map[*Binding]struct{})
	}
	t.inbound[b.target()][&b] = struct{}{}
	if b.LeadsTopicsOn() {
		t.fromTopics.add(&b)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.index != nil {
		n.index.add(&b)
	}
	return true
}

// Unbind removes a binding, and reports whether it was there.
func (t *Table) Unbind(b *Binding) bool {
	n, identity := t.node(b.Source), b.Identity()
	if n == nil || n.bindings[identity] == nil {
		return false
	}
	t.remove(n, identity)
	return true
}

// UnbindQueue removes and returns the bindings that lead to a queue.
func (t *Table) UnbindQueue(name string) []*Binding { return t.removeInbound(target{name: name}) }

func (t *Table) removeInbound(to target) []*Binding {
	removed := slices.Collect(maps.Keys(t.inbound[to]))
	for _, b := range removed {
		t.Unbind(b)
	}
	return removed
}

func (t *Table) remove(n *node, identity string) {
	b := n.bindings[identity]
	delete(n.bindings, identity)
	t.bindings--
	delete(t.inbound[b.target()], b)
	if len(t.inbound[b.target()]) == 0 {
		delete(t.inbound, b.target())
	}
	if b.LeadsTopicsOn() {
		t.fromTopics.remove(b)
	}
	n.mu.Lock()
	if n.index != nil {
		n.index.remove(b)
	}
	n.mu.Unlock()
	t.dropIfEmpty(b.Source, n)
}

func (t *Table) dropIfEmpty(name string, n *node) {
	if len(n.bindings) == 0 && (n.exchange == nil || n.exchange.ID == 0) {
		t.nodes.CompareAndDelete(name, n)
	}
}
