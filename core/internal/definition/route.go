package definition

import (
	"fmt"
	"slices"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// A Target is one of the queues and topics that an exchange leads a message to.
type Target struct {
	Address    message.Address
	Definition *Queue // nil for a topic, and for a queue that has none
}

func (s *Set) target(to message.Address) Target {
	if !to.Queue {
		return Target{Address: to}
	}
	return Target{to, s.Queue(to.Name)}
}

// Ready addresses a message to the target.
func (t Target) Ready(m *message.Message) {
	m.To, m.Priority = t.Address, t.Definition.Priority(m.Via.Priority)
	if t.Address.Queue {
		message.MarkRouted(m)
	}
}

// A Router finds the targets of one client's messages. Set its exported fields first. One goroutine uses it.
type Router struct {
	Set        *Set
	Rules      func() *policy.Rules
	MayPublish func(exchange, key string) error
	HasQueue   func(name string) bool // is asked about those that have no definition
	Discard    func()                 // counts a message that has led nowhere

	search exchange.Search
	keys   []string
	last   route
}

// A route is where an exchange and a key have led, with the permission checked. Most publishers use the same again and again.
type route struct {
	exchange, key string
	targets       []Target

	rules   *policy.Rules // nil if the next message may go elsewhere
	version uint64        // of the Set
}

// Route returns the targets of m.Via's exchange and keys, and of the blind keys. They are valid until the next call.
// It fails with ErrNotFound if there is no such exchange, and with ErrDenied if the client may not publish to it.
func (r *Router) Route(m *message.Message, blind []string) ([]Target, error) {
	rules := r.Rules()
	via, last, version := m.Via, &r.last, r.Set.Version()
	lasting := len(via.CC)+len(blind) == 0
	if lasting && last.rules == rules && last.version == version && last.exchange == via.Exchange && last.key == via.Key {
		return last.targets, nil
	}
	r.keys = append(append(append(r.keys[:0], via.Key), via.CC...), blind...)
	if err := r.check(via.Exchange, rules); err != nil {
		return nil, err
	}
	*last = route{exchange: via.Exchange, key: via.Key, targets: last.targets[:0], version: version}
	for _, to := range r.search.Route(&r.Set.Table, via.Exchange, r.keys, m.Headers) {
		target := r.Set.target(to)
		if to.Queue && target.Definition == nil {
			lasting = false // Such a queue comes and goes with no change to the Set.
			if !r.HasQueue(to.Name) {
				continue
			}
		}
		last.targets = append(last.targets, target)
	}
	if lasting && !r.search.ReadHeaders() {
		last.rules = rules
	}
	return last.targets, nil
}

func (r *Router) check(name string, rules *policy.Rules) error {
	_, local := exchange.Split(name)
	if local == exchange.TopicSpace {
		return nil // A topic's permission is checked when it is published to.
	}
	if local != exchange.Default {
		e, err := r.Set.Exchange(name)
		if err != nil {
			return err
		}
		if e.Internal {
			return fmt.Errorf("%w: exchange %.200q is internal", fault.ErrDenied, name)
		}
	}
	for i := 0; i < len(r.keys) && rules.Permissions != nil; i++ {
		if err := r.MayPublish(name, r.keys[i]); err != nil {
			return err
		}
	}
	return nil
}

// RouteLetter returns a copy of a dead letter for each target of its queue's dead-letter
// exchange, but for those that the letter has just left, and those that takes turns down.
func (s *Set) RouteLetter(from *Queue, letter *message.Message, why message.Reason, now message.Instant, takes func(*message.Message) bool) (copies []*message.Message) {
	x := from.DeadLetters
	via := viaOf(letter).AfterDeath(from.Name, why, now)
	via.Exchange = x.Exchange
	if x.Key != nil {
		via.Key, via.CC = *x.Key, nil
	}
	for _, to := range new(exchange.Search).Route(&s.Table, via.Exchange, via.Keys(), letter.Headers) {
		next := letter.Copy()
		next.Via = via
		s.target(to).Ready(next)
		if !slices.Contains(next.Death.Trail, to) && takes(next) {
			copies = append(copies, next)
		}
	}
	return copies
}

// viaOf returns a letter's Via. One that came through no exchange gets that of the built-in exchange for its first address.
func viaOf(letter *message.Message) *message.Via {
	if letter.Via != nil {
		return letter.Via
	}
	to := letter.Death.To
	namespace, _ := exchange.Split(to.Name)
	via := &message.Via{Exchange: namespace.Name(exchange.TopicSpace), Priority: SendersPriority(letter)}
	if to.Queue {
		via.Exchange = namespace.Name(exchange.Default)
	}
	via.Key, _ = namespace.Key(to)
	return via
}

// NewRouter returns a router with the client's permissions.
func (d Declarer) NewRouter() *Router {
	mayPublish := func(exchange, key string) error {
		err := d.may.Publish(exchange, key)
		if err != nil {
			d.client.CountRefusal(err)
		}
		return err
	}
	return &Router{Set: &d.catalog.Set, Rules: d.catalog.Rules, MayPublish: mayPublish, HasQueue: d.client.HasQueue, Discard: d.client.CountUnrouted}
}
