package definition

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// Terms are what a client declares of a named queue. Their JSON is part of the store's format.
type Terms struct {
	Name       string        `json:"name"`
	Durable    bool          `json:"durable,omitempty"`     // it outlives a restart, unless it is exclusive
	Exclusive  bool          `json:"exclusive,omitempty"`   // only its client may use it, and it ends with that client
	AutoDelete bool          `json:"auto_delete,omitempty"` // it ends when its last consumer leaves
	Expires    time.Duration `json:"expires,omitempty"`     // it ends once it has not been used for so long

	// MaxPriority is the highest priority that counts in what an exchange sends it. With 0, none does.
	MaxPriority uint8 `json:"max_priority,omitempty"`
	// ShowsAttempts asks that its consumers be told of failed deliveries, where their protocol makes that a choice.
	ShowsAttempts bool `json:"shows_attempts,omitempty"`
	// DeadLetters, if set, takes the place of the dead store for each letter that it routes somewhere.
	DeadLetters *DeadLetterExchange `json:"dead_letters,omitempty"`
	// ByPolicy says that an operator has set DeadLetters, so clients declare the queue without it.
	ByPolicy bool `json:"by_policy,omitempty"`
	// Rule is declared for the queue when it is made.
	Rule policy.Rule `json:"rule,omitzero"`
	// Length changes the meaning of the queue's capacity.
	Length Length `json:"length,omitzero"`
}

// A Length says how a queue's capacity differs from that of a rule alone. Its JSON is part of the store's format.
type Length struct {
	// ReadyOnly leaves out the messages that consumers hold.
	ReadyOnly bool `json:"ready_only,omitempty"`
	// Zero lets no message wait. To a rule 0 is no limit, so the rule's max_messages is then 1.
	Zero bool `json:"zero,omitempty"`
	// DeadLettersRefused makes a dead letter of each message that policy.Reject would refuse.
	DeadLettersRefused bool `json:"dead_letters_refused,omitempty"`
}

// A DeadLetterExchange routes a queue's dead letters. Its JSON is part of the store's format.
type DeadLetterExchange struct {
	Exchange string  `json:"exchange"`
	Key      *string `json:"key,omitempty"` // nil keeps each message's own
}

// Check reports what is wrong with the terms.
func (t *Terms) Check() error {
	on := message.QueueAddress(t.Name)
	if err := cmp.Or(on.Check(), t.Rule.Check(on)); err != nil {
		return err
	}
	if x := t.DeadLetters; x != nil && (!utf8.ValidString(x.Exchange) || !utf8.ValidString(policy.Or(x.Key, ""))) {
		return fmt.Errorf("%w dead-letter exchange: its name and its key must be UTF-8", fault.ErrInvalid)
	}
	if on.IsTemporary() {
		return fmt.Errorf("%w: %s starts the name of a temporary queue", fault.ErrDenied, message.TemporaryQueuePrefix)
	}
	return nil
}

// DeadLetterQueue returns the one queue that the dead-letter exchange and its key name, if they do.
func (t *Terms) DeadLetterQueue() (message.Address, bool) {
	if t.DeadLetters == nil || t.DeadLetters.Key == nil {
		return message.Address{}, false
	}
	to := guardOf(t.DeadLetters.Exchange, *t.DeadLetters.Key)
	return to, to.Queue
}

// RefusesAlone reports whether the queue, once it is full, refuses a message that an exchange still gives to its other queues.
func (t *Terms) RefusesAlone() bool {
	return policy.Or(t.Rule.WhenFull, "") == policy.Reject && !t.Length.DeadLettersRefused
}

// hasArguments reports whether the terms do more than give the queue its lifetime.
func (t *Terms) hasArguments() bool {
	return t.Expires != 0 || t.MaxPriority != 0 || t.DeadLetters != nil || t.Rule != policy.Rule{} || t.Length != Length{}
}

// difference says what t has that other terms do not.
func (t *Terms) difference(other Terms) string {
	switch {
	case t.Durable != other.Durable:
		return fmt.Sprintf("durable=%t", t.Durable)
	case t.AutoDelete != other.AutoDelete:
		return fmt.Sprintf("auto-delete=%t", t.AutoDelete)
	}
	text, _ := json.Marshal(t) // Only a NaN could fail, and Check refuses it.
	return "other arguments: " + strings.ReplaceAll(string(text), `"match":"",`, "")
}

// A Queue is the terms of one queue, and ends with that queue. It never changes.
type Queue struct {
	Terms
	ID      uint64 `json:"id"`
	Owner   uint64 `json:"owner,omitempty"`   // the id of its client, if it is exclusive
	Adopted bool   `json:"adopted,omitempty"` // it was made by its first use, and nobody has declared it yet
	Amended bool   `json:"amended,omitempty"` // its clients have given only some of its terms
}

// Redeclare returns the terms that a further declaration gives the queue, or nil if it changes nothing.
// It fails unless they are the same. Only a queue that was Adopted takes on any durable terms.
func (q *Queue) Redeclare(terms Terms) (*Terms, error) {
	if q.ByPolicy {
		terms.DeadLetters, terms.ByPolicy = cmp.Or(terms.DeadLetters, q.DeadLetters), true
	}
	switch {
	case !q.Adopted && reflect.DeepEqual(terms, q.Terms):
		return nil, nil //nolint:nilnil // nothing changes
	case terms.Exclusive != q.Exclusive:
		return nil, fmt.Errorf("%w: queue %.200q exists with exclusive=%t", fault.ErrLocked, q.Name, q.Exclusive)
	case !q.Adopted || !terms.Durable || terms.AutoDelete:
		return nil, fmt.Errorf("%w declaration of queue %.200q: it exists with %s", fault.ErrInvalid, q.Name, q.difference(terms))
	}
	return &terms, nil
}

// Amend is Redeclare for a client that repeats only some terms. The queue keeps
// its lifetime and its rule, and takes on those of the other terms that are set.
func (q *Queue) Amend(by Terms) *Terms {
	terms := q.Terms
	terms.Expires = cmp.Or(by.Expires, q.Expires)
	terms.MaxPriority = cmp.Or(by.MaxPriority, q.MaxPriority)
	terms.DeadLetters = cmp.Or(by.DeadLetters, q.DeadLetters)
	if reflect.DeepEqual(terms, q.Terms) {
		return nil
	}
	return &terms
}
