// Package definition keeps what clients declare at run time: exchanges, bindings, and the terms of
// queues. It says what a declaration changes and which permissions it needs, and holds no message.
package definition

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
)

// A Set holds the definitions of all namespaces. The zero Set has the built-in exchanges.
//
// Version, Queue, CheckOwner, Exchange, Destinations and QueuesBehind may be called at any time.
// The caller lets only one of the other methods run at a time.
type Set struct {
	Table exchange.Table // Only Apply changes it.

	queues sync.Map                       // by name, a *Queue
	owned  map[uint64]map[string]struct{} // the exclusive queues, by the id of their client

	version atomic.Uint64
}

// A Change adds or removes one definition. Its JSON is the stored record, and goes to the other partitions.
type Change struct {
	Exchange *exchange.Exchange `json:"exchange,omitempty"`
	Binding  *exchange.Binding  `json:"binding,omitempty"`
	Queue    *Queue             `json:"queue,omitempty"`
	Remove   bool               `json:"remove,omitempty"`
}

// ParseChange reads a change's JSON.
func ParseChange(value []byte) (c Change, err error) {
	if err := json.Unmarshal(value, &c); err != nil {
		return c, err
	}
	if c.Exchange == nil && c.Binding == nil && c.Queue == nil {
		return c, fmt.Errorf("%w kind of definition", fault.ErrInvalid)
	}
	return c, nil
}

// Key returns what the definition is stored under: exchange/NAME, binding/IDENTITY or queue/NAME.
func (c Change) Key() string {
	switch {
	case c.Exchange != nil:
		return "exchange/" + c.Exchange.Name
	case c.Binding != nil:
		return "binding/" + c.Binding.Identity()
	}
	return "queue/" + c.Queue.Name
}

// MovesTopics reports whether c changes the exchanges that some topic leads to.
func (c Change) MovesTopics() bool { return c.Binding != nil && c.Binding.LeadsTopicsOn() }

// Apply makes a change. It returns all that has changed: c, and then the removal
// of each binding that has ended by it. A binding whose source has been replaced changes nothing.
func (s *Set) Apply(c Change) []Change {
	defer s.version.Add(1)
	var removed []*exchange.Binding
	switch {
	case c.Exchange != nil && c.Remove:
		removed = s.Table.Delete(c.Exchange.Name)
	case c.Exchange != nil:
		removed = s.Table.Declare(*c.Exchange)
	case c.Binding != nil && c.Remove:
		s.Table.Unbind(c.Binding)
	case c.Binding != nil:
		if !s.Table.Bind(*c.Binding) {
			return nil
		}
	case c.Remove:
		s.removeQueue(c.Queue)
		removed = s.Table.UnbindQueue(c.Queue.Name)
	default:
		s.addQueue(c.Queue)
	}
	changes := []Change{c}
	for _, b := range removed {
		changes = append(changes, Change{Binding: b, Remove: true})
	}
	return changes
}

// Version rises after each change.
func (s *Set) Version() uint64 { return s.version.Load() }

func (s *Set) addQueue(q *Queue) {
	s.queues.Store(q.Name, q)
	if q.Owner == 0 {
		return
	}
	if s.owned == nil {
		s.owned = make(map[uint64]map[string]struct{})
	}
	if s.owned[q.Owner] == nil {
		s.owned[q.Owner] = make(map[string]struct{})
	}
	s.owned[q.Owner][q.Name] = struct{}{}
}

func (s *Set) removeQueue(q *Queue) {
	s.queues.Delete(q.Name)
	delete(s.owned[q.Owner], q.Name)
	if len(s.owned[q.Owner]) == 0 {
		delete(s.owned, q.Owner)
	}
}

// Queue returns a queue's definition, or nil.
func (s *Set) Queue(name string) *Queue {
	found, _ := s.queues.Load(name)
	q, _ := found.(*Queue)
	return q
}

// Queues visits the definitions of all queues. The visitor may apply changes.
func (s *Set) Queues(yield func(*Queue) bool) {
	for _, found := range s.queues.Range {
		if q, _ := found.(*Queue); !yield(q) {
			return
		}
	}
}

// ownedBy returns a client's exclusive queues.
func (s *Set) ownedBy(client uint64) (all []*Queue) {
	for name := range s.owned[client] {
		all = append(all, s.Queue(name))
	}
	return all
}

// CheckOwner fails with ErrLocked if a queue is exclusive to another client.
func (s *Set) CheckOwner(queue string, client uint64) error {
	if q := s.Queue(queue); q != nil && q.Owner != 0 && q.Owner != client {
		return fmt.Errorf("%w: queue %.200q is exclusive to another connection", fault.ErrLocked, queue)
	}
	return nil
}

// Exchange returns an exchange, or fails with ErrNotFound.
func (s *Set) Exchange(name string) (exchange.Exchange, error) {
	e, ok := s.Table.Exchange(name)
	if !ok {
		return exchange.Exchange{}, fmt.Errorf("%w: there is no exchange %.200q", fault.ErrNotFound, name)
	}
	return e, nil
}

// exchanges returns the declared exchanges, and the built-in ones of each namespace that has any, in order of name.
func (s *Set) exchanges() []exchange.Exchange {
	all := s.Table.Exchanges()
	namespaces := map[exchange.Namespace]bool{"": true}
	for _, e := range all {
		namespace, _ := exchange.Split(e.Name)
		namespaces[namespace] = true
	}
	for namespace := range namespaces {
		all = append(all, exchange.BuiltIn(namespace)...)
	}
	slices.SortFunc(all, func(a, b exchange.Exchange) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(all)
}

// Destinations returns the queues and topics that an exchange would lead a message to.
func (s *Set) Destinations(source, key string, headers []message.Header) []message.Address {
	all := new(exchange.Search).Route(&s.Table, source, []string{key}, headers)
	for _, to := range all {
		if !to.Queue {
			all = append(all, s.QueuesBehind(s.Table.BoundTo(to.Name), to, headers)...)
		}
	}
	return all
}

// QueuesBehind returns the queues that a topic's message reaches through the exchanges that are bound to the topic.
func (s *Set) QueuesBehind(exchanges []string, topic message.Address, headers []message.Header) []message.Address {
	if len(exchanges) == 0 {
		return nil
	}
	return new(exchange.Search).QueuesFrom(&s.Table, exchanges, topic, headers)
}
