// Package subscription knows who subscribes to what, and finds the receivers of a topic.
package subscription

import (
	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/smallmap"
)

// A Subscription asks for the messages on the topics that match a filter.
// A durable queue stores its subscriptions under these JSON names.
type Subscription struct {
	Key        string            `json:"key"` // tells a subscriber's subscriptions apart; the default is Filter
	Filter     string            `json:"filter"`
	Pattern    string            `json:"pattern,omitempty"` // narrows Filter: it is one too, but may have # in any place
	Selector   string            `json:"selector,omitempty"`
	Guarantee  message.Guarantee `json:"guarantee,omitempty"`   // the most that it wants
	SkipOrigin string            `json:"skip_origin,omitempty"` // leaves out messages with this Origin
	KeepRetain bool              `json:"keep_retain,omitempty"` // a live message keeps its retain flag
	Tag        uint32            `json:"tag,omitempty"`         // the adapter's own
	Data       string            `json:"data,omitempty"`        // likewise
	OnlyRaise  bool              `json:"-"`                     // if it replaces one with a higher Guarantee, it takes that
	NoWait     bool              `json:"-"`                     // Subscribe, with NoReplay, returns before the other partitions know of it

	// Since makes a new subscription begin with its topics' history from that time on, in
	// publishing order, in place of the retained messages. It goes on live with no gap and no repeat.
	// If a full history moves past it, its consumers are evicted with an ErrSlow that says so.
	Since message.Instant `json:"-"`
}

// A Compiled is a Subscription that has been checked. Its JSON is the stored record.
type Compiled struct {
	Subscription
	*policy.Identity      // whose permissions decide what it sees
	Trusted          bool `json:"trusted,omitempty"`

	Match policy.Selector `json:"-"` // its Selector, or nil
}

// Selects reports whether s wants a message on one of its topics.
func (s *Compiled) Selects(m *message.Message) bool {
	return (s.SkipOrigin == "" || s.SkipOrigin != m.Origin) && (s.Match == nil || s.Match(m))
}

// Sees reports whether s is for a topic that matches its filter, and its user may read that.
func (s *Compiled) Sees(topic string, rules *policy.Rules) bool {
	return (s.Pattern == "" || exchange.MatchPattern(s.Pattern, topic)) &&
		(s.Trusted || rules.Allows(*s.Identity, policy.ActionSubscribe, message.TopicAddress(topic)))
}

// A Subscriber is a set of subscriptions whose messages all go to one T. The lock of its Index guards it.
type Subscriber[T any] struct {
	ID uint64 // Receivers come in this order.
	To T

	subs     smallmap.Map[string, *entry[T]] // by key
	Passive  bool                            // It does not count as a consumer.
	Metering bool                            // It only measures, so a message that nobody else gets has reached nobody.
	Durable  bool                            // Its subscriptions are stored.
	Queued   bool                            // It is a queue's, which may refuse a message.
	closed   bool
}

// An entry is a subscription in the index. It never changes, since publishers read it without the lock.
type entry[T any] struct {
	Compiled
	owner    *Subscriber[T]
	position int // among those with the same filter; the lock guards this one
}

// GetLocked returns the subscription with that key, or nil.
func (s *Subscriber[T]) GetLocked(key string) *Compiled {
	if e := s.subs.Get(key); e != nil {
		return &e.Compiled
	}
	return nil
}

// AllLocked visits the subscriptions in no order.
func (s *Subscriber[T]) AllLocked(yield func(*Compiled) bool) {
	for _, e := range s.subs.All {
		if !yield(&e.Compiled) {
			return
		}
	}
}

// LenLocked returns the number of subscriptions.
func (s *Subscriber[T]) LenLocked() int { return s.subs.Len() }

// ClosedLocked reports whether Index.Close has ended the subscriber.
func (s *Subscriber[T]) ClosedLocked() bool { return s.closed }
