package core

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"

	"bridge/core/internal/definition"
)

// This file declares, finds and deletes the named queues whose clients state their terms.

// These types belong to package definition, which documents their fields.
type (
	// QueueTerms are what a client declares of a named queue.
	QueueTerms = definition.Terms
	// A DeadLetterExchange routes a queue's dead letters.
	DeadLetterExchange = definition.DeadLetterExchange
)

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
	def := b.definitions.Queue(name)
	if def == nil || def.Adopted {
		return QueueTerms{}, false
	}
	return def.Terms, true
}

// NewQueueName returns a name that no queue has, for one that lives in the client's own partition.
func (c *Client) NewQueueName(in Namespace) string {
	for {
		if name := in.Name(definition.ReservedPrefix + "gen-" + rand.Text()); c.broker.IsHome(name) {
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
	if def := c.broker.definitions.Queue(terms.Name); def != nil && def.Amend(terms) == nil {
		return nil
	}
	_, err := c.declareQueue(terms, true)
	return err
}

func (c *Client) declareQueue(terms QueueTerms, amend bool) (QueueStatus, error) {
	if err := cmp.Or(terms.Check(), c.access().UseQueue(QueueAddress(terms.Name))); err != nil {
		return QueueStatus{}, err
	}
	r := definitionRequest{Queue: &terms, Amend: amend}
	if err := c.access().SetTerms(&terms); err != nil {
		r.Refusal = err.Error()
	}
	if terms.Exclusive {
		c.ownsQueues.Store(true)
	}
	status, err := c.define(c.broker.home(terms.Name), r)
	if to, ok := terms.DeadLetterQueue(); ok && err == nil {
		c.broker.hasQueue(to.Name, c) // A letter cannot wait for another partition to say so.
	}
	return status, err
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
	if !b.keepQueue(terms.Name) {
		if err := cmp.Or(r.refusal(), b.endOutdatedLocked(terms.Name)); err != nil {
			return nil, err
		}
		q, existed, err := b.open(queueRecord{Kind: namedKind, Name: terms.Name, Kept: true}, terms.Durable && !terms.Exclusive)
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
	var changed *QueueTerms
	if r.Amend {
		changed = old.Amend(terms)
	} else {
		changed, err = old.Redeclare(terms)
	}
	if changed == nil {
		return q, err
	}
	if err := r.refusal(); err != nil {
		return nil, err
	}
	return q, b.defineQueueLocked(q, *changed, r)
}

// defineQueueLocked gives q its terms.
func (b *Broker) defineQueueLocked(q *Queue, terms QueueTerms, r *definitionRequest) error {
	def := &definition.Queue{Terms: terms, ID: q.id}
	old := b.definitions.Queue(terms.Name)
	def.Amended = r.Amend && (old == nil || old.Adopted || old.Amended)
	if terms.Exclusive {
		def.Owner = r.Client
	}
	if err := b.changeLocked(definition.Change{Queue: def}); err != nil {
		return err
	}
	q.setLifetime(&terms)
	q.applyTerms(def)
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
	return q, b.definitions.CheckOwner(name, client)
}

// adoptQueueLocked is findQueue, and gives a queue that has no definition one. Its bindings
// end with that, and the other partitions learn from it that the queue exists.
func (b *Broker) adoptQueueLocked(name string, client uint64) (*Queue, *definition.Queue, error) {
	b.keepQueue(name)
	if err := b.endOutdatedLocked(name); err != nil {
		return nil, nil, err
	}
	q, err := b.findQueue(name, client)
	if err != nil {
		return nil, nil, err
	}
	def := b.definitions.Queue(name)
	if def == nil {
		def = &definition.Queue{Terms: QueueTerms{Name: name, Durable: q.durable}, ID: q.id, Adopted: true}
		err = b.changeLocked(definition.Change{Queue: def})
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
	if err := c.access().UseQueue(on); err != nil && c.authorize(ActionPurge, on) != nil {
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
