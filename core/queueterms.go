package core

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
)

// This file declares, finds and deletes the named queues whose clients state their terms.

// QueueTerms are what a client declares of a named queue. Their JSON is part of the store's format.
type QueueTerms struct {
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
	Rule Rule `json:"rule,omitzero"`
}

// hasArguments reports whether the terms do more than give the queue its lifetime.
func (t *QueueTerms) hasArguments() bool {
	return t.Expires != 0 || t.MaxPriority != 0 || t.DeadLetters != nil || t.Rule != Rule{}
}

// A queueDefinition is the terms of one queue, and ends with that.
type queueDefinition struct {
	QueueTerms
	ID      uint64 `json:"id"`
	Owner   uint64 `json:"owner,omitempty"`   // the id of its client, if it is exclusive
	Adopted bool   `json:"adopted,omitempty"` // it was made by its first use, and nobody has declared it yet
}

// A QueueStatus is the answer to a declaration.
type QueueStatus struct {
	Name             string
	Ready, Consumers int64
}

func (q *Queue) status() QueueStatus {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.statusLocked()
}

func (q *Queue) statusLocked() QueueStatus {
	return QueueStatus{Name: q.name, Ready: q.ready + q.delayed, Consumers: int64(len(q.router.consumers))}
}

// QueueTerms returns what was declared of a named queue in any partition.
func (b *Broker) QueueTerms(name string) (QueueTerms, bool) {
	def := b.definitions.queue(name)
	if def == nil || def.Adopted {
		return QueueTerms{}, false
	}
	return def.QueueTerms, true
}

// NewQueueName returns a name that no queue has, for one that lives in the client's own partition.
func (c *Client) NewQueueName(in Namespace) string {
	for {
		if name := in.Name(reservedPrefix + "gen-" + rand.Text()); c.broker.IsHome(name) {
			return name
		}
	}
}

// DeclareQueue makes a named queue, and syncs that. If there is one, it fails with ErrInvalid
// unless that has the same terms, and with ErrLocked if it is another client's. A durable queue that
// was made by its first use takes on any durable terms.
//
// It needs some permission on the queue. To give it more than a lifetime it needs the one to manage it.
func (c *Client) DeclareQueue(terms QueueTerms) (QueueStatus, error) {
	return c.declareQueue(terms, false)
}

// AmendQueue is DeclareQueue for a protocol whose clients repeat only some of a queue's terms, and with each message.
// It leaves the rule to the caller. A queue that exists keeps its lifetime, and takes on those of the other terms that are set.
func (c *Client) AmendQueue(terms QueueTerms) error {
	if def := c.broker.definitions.queue(terms.Name); def != nil && reflect.DeepEqual(amended(def.QueueTerms, terms), def.QueueTerms) {
		return nil
	}
	_, err := c.declareQueue(terms, true)
	return err
}

func (c *Client) declareQueue(terms QueueTerms, amend bool) (QueueStatus, error) {
	on := QueueAddress(terms.Name)
	if err := cmp.Or(on.Check(), terms.Rule.Check(on), terms.DeadLetters.check(), c.authorizeUse(on)); err != nil {
		return QueueStatus{}, err
	}
	if on.IsTemporary() {
		return QueueStatus{}, fmt.Errorf("%w: %s starts the name of a temporary queue", ErrDenied, message.TemporaryQueuePrefix)
	}
	r := definitionRequest{Queue: &terms, Amend: amend}
	if err := c.authorizeTerms(&terms); err != nil {
		r.Refusal = err.Error()
	}
	if terms.Exclusive {
		c.ownsQueues.Store(true)
	}
	status, err := c.define(c.broker.home(terms.Name), r)
	if to, ok := terms.DeadLetters.queue(); ok && err == nil && !c.broker.IsHome(to.Name) {
		c.broker.hasQueue(to.Name, c) // A letter cannot wait for another partition to say so.
	}
	return status, err
}

// authorizeUse reports whether the client may know of a queue.
func (c *Client) authorizeUse(queue Address) error {
	if c.authorize(ActionSubscribe, queue) == nil || c.authorize(ActionManage, queue) == nil {
		return nil
	}
	return c.authorize(ActionPublish, queue)
}

// authorizeTerms reports whether the client may give a queue these terms.
func (c *Client) authorizeTerms(t *QueueTerms) error {
	on := QueueAddress(t.Name)
	refusal := c.authorize(ActionManage, on)
	switch {
	case refusal != nil && t.hasArguments():
		return refusal
	case refusal != nil && (t.Exclusive || t.AutoDelete):
		return c.authorize(ActionSubscribe, on) // Whoever may take all messages may also let them end.
	case t.DeadLetters == nil:
		return nil
	case t.DeadLetters.Key == nil:
		return c.authorizeAnyKey(t.DeadLetters.Exchange)
	}
	return c.authorize(ActionPublish, guardOf(t.DeadLetters.Exchange, *t.DeadLetters.Key))
}

func (r *definitionRequest) refusal() error {
	if r.Refusal == "" {
		return nil
	}
	return remoteError{ErrDenied, r.Refusal}
}

func (b *Broker) declareQueue(r *definitionRequest) (QueueStatus, error) {
	b.configureMu.Lock()
	q, err := b.declareQueueLocked(r)
	b.configureMu.Unlock()
	if err != nil {
		return QueueStatus{}, err
	}
	q.noteUse()
	return q.status(), nil
}

func (b *Broker) declareQueueLocked(r *definitionRequest) (*Queue, error) {
	terms := *r.Queue
	if b.Queue(terms.Name) == nil {
		if err := cmp.Or(r.refusal(), b.endOutdatedLocked(terms.Name)); err != nil {
			return nil, err
		}
		q, existed, err := b.open(queueRecord{Kind: namedKind, Name: terms.Name}, terms.Durable && !terms.Exclusive)
		if err != nil {
			return nil, err
		}
		if !existed {
			return q, b.defineQueueLocked(q, terms, r)
		}
	}
	q, old, err := b.adoptQueueLocked(terms.Name, r.Client)
	if err != nil {
		return nil, err
	}
	if r.Amend {
		terms = amended(old.QueueTerms, terms)
	} else if old.ByPolicy {
		terms.DeadLetters, terms.ByPolicy = cmp.Or(terms.DeadLetters, old.DeadLetters), true
	}
	switch same := reflect.DeepEqual(terms, old.QueueTerms); {
	case same && (!old.Adopted || r.Amend):
		return q, nil
	case terms.Exclusive != old.Exclusive:
		return nil, fmt.Errorf("%w: queue %.200q exists with exclusive=%t", ErrLocked, q.name, old.Exclusive)
	case !r.Amend && (!old.Adopted || !terms.Durable || terms.AutoDelete):
		return nil, fmt.Errorf("%w declaration of queue %.200q: it exists with %s", ErrInvalid, q.name, difference(old.QueueTerms, terms))
	}
	if err := r.refusal(); err != nil {
		return nil, err
	}
	return q, b.defineQueueLocked(q, terms, r)
}

func amended(old, by QueueTerms) QueueTerms {
	old.Expires = cmp.Or(by.Expires, old.Expires)
	old.MaxPriority = cmp.Or(by.MaxPriority, old.MaxPriority)
	old.DeadLetters = cmp.Or(by.DeadLetters, old.DeadLetters)
	return old
}

// difference says what a queue has that other terms do not.
func difference(has, asked QueueTerms) string {
	switch {
	case has.Durable != asked.Durable:
		return fmt.Sprintf("durable=%t", has.Durable)
	case has.AutoDelete != asked.AutoDelete:
		return fmt.Sprintf("auto-delete=%t", has.AutoDelete)
	}
	return "other arguments: " + strings.ReplaceAll(string(stateRecord("", has).Value), `"match":"",`, "")
}

// defineQueueLocked gives q its terms.
func (b *Broker) defineQueueLocked(q *Queue, terms QueueTerms, r *definitionRequest) error {
	def := &queueDefinition{QueueTerms: terms, ID: q.id}
	if terms.Exclusive {
		def.Owner = r.Client
	}
	if err := b.changeLocked(definitionChange{Queue: def}); err != nil {
		return err
	}
	q.setLifetime(&terms)
	if r.Amend || terms.Rule == (Rule{}) {
		return nil
	}
	on := QueueAddress(q.name)
	rule, _ := b.Declared(on) // An operator may have given an adopted queue some keys.
	rule.Overlay(&terms.Rule)
	rule.Match, rule.Source = q.name, declaredSource
	if err := b.topology.storeRuleLocked(on, stateRecord(ruleKey(on), rule)); err != nil {
		return err
	}
	b.applyDeclaredLocked(on, &rule)
	return nil
}

// findQueue returns one of this partition's named queues, unless it is another client's.
func (b *Broker) findQueue(name string, client uint64) (*Queue, error) {
	q, err := b.existing(name)
	if err != nil || q.kind != namedKind {
		return nil, fmt.Errorf("%w: there is no queue %.200q", ErrNotFound, name)
	}
	return q, b.checkOwner(name, client)
}

// checkOwner fails with ErrLocked if a queue of any partition is exclusive to another client.
func (b *Broker) checkOwner(queue string, client uint64) error {
	if def := b.definitions.queue(queue); def != nil && def.Owner != 0 && def.Owner != client {
		return fmt.Errorf("%w: queue %.200q is exclusive to another connection", ErrLocked, queue)
	}
	return nil
}

// adoptQueueLocked is findQueue, and gives a queue that has no definition one. Its bindings
// end with that, and the other partitions learn from it that the queue exists.
func (b *Broker) adoptQueueLocked(name string, client uint64) (*Queue, *queueDefinition, error) {
	if err := b.endOutdatedLocked(name); err != nil {
		return nil, nil, err
	}
	q, err := b.findQueue(name, client)
	if err != nil {
		return nil, nil, err
	}
	def := b.definitions.queue(name)
	if def == nil {
		def = &queueDefinition{QueueTerms: QueueTerms{Name: name, Durable: q.durable}, ID: q.id, Adopted: true}
		err = b.changeLocked(definitionChange{Queue: def})
	}
	return q, def, err
}

// InspectQueue returns a named queue's status, and counts as a use of it. It fails
// with ErrNotFound if there is no such queue, and with ErrLocked if it is another client's.
func (c *Client) InspectQueue(name string) (QueueStatus, error) {
	on := QueueAddress(name)
	if on.Check() != nil {
		return QueueStatus{}, fmt.Errorf("%w: there is no queue %.200q", ErrNotFound, name)
	}
	if err := c.authorizeUse(on); err != nil && c.authorize(ActionPurge, on) != nil {
		return QueueStatus{}, err
	}
	return c.define(c.broker.home(name), definitionRequest{Existing: name})
}

func (b *Broker) inspectQueue(name string, client uint64) (QueueStatus, error) {
	b.configureMu.Lock()
	q, _, err := b.adoptQueueLocked(name, client)
	b.configureMu.Unlock()
	if err != nil {
		return QueueStatus{}, err
	}
	q.noteUse()
	return q.status(), nil
}

// DeleteQueue is Queue.Delete for a named queue in any partition, and syncs that. It returns how many messages
// were ready, and 0 if there is no such queue. It fails with ErrInvalid if a condition does not hold. It needs
// the permission to manage the queue. For one that is exclusive or auto-delete, that to subscribe to it will do.
func (c *Client) DeleteQueue(name string, ifUnused, ifEmpty bool) (int64, error) {
	on := QueueAddress(name)
	if on.Check() != nil {
		return 0, nil //nolint:nilerr // no queue has such a name
	}
	r := definitionRequest{Existing: name, Remove: true, IfUnused: ifUnused, IfEmpty: ifEmpty}
	if err := c.authorize(ActionManage, on); err != nil {
		if c.authorize(ActionSubscribe, on) != nil {
			return 0, err
		}
		r.Refusal = err.Error()
	}
	status, err := c.define(c.broker.home(name), r)
	return status.Ready, err
}

func (b *Broker) deleteQueue(r *definitionRequest) (status QueueStatus, err error) {
	q, err := b.findQueue(r.Existing, r.Client)
	if errors.Is(err, ErrNotFound) {
		return status, nil
	}
	if terms, _ := b.QueueTerms(r.Existing); err == nil && !terms.Exclusive && !terms.AutoDelete {
		err = r.refusal()
	}
	if err != nil {
		return status, err
	}
	q.deleteIf(func() bool {
		status = q.statusLocked()
		switch {
		case r.IfEmpty && status.Ready > 0:
			err = fmt.Errorf("%w deletion of queue %.200q: it is not empty", ErrInvalid, q.name)
		case r.IfUnused && status.Consumers > 0:
			err = fmt.Errorf("%w deletion of queue %.200q: it is in use", ErrInvalid, q.name)
		}
		return err == nil
	})
	return status, err
}

// guardOf returns the address whose permissions hold for a publish to an exchange.
func guardOf(name, key string) Address {
	switch namespace, local := exchange.Split(name); local {
	case exchange.Default:
		return namespace.Queue(key)
	case exchange.TopicSpace:
		return namespace.Topic(key)
	default:
		return exchange.GuardKey(name, key)
	}
}
