package core

import (
	"cmp"
	"errors"
	"fmt"

	"bridge/core/internal/definition"
	"bridge/core/internal/fault"
	"bridge/core/internal/kind"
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

func (q *Queue) statusLocked() QueueStatus {
	return QueueStatus{Name: q.name, Ready: q.waiting.Ready() + q.waiting.Delayed(), Consumers: int64(q.router.Len())}
}

// QueueTerms returns what was declared of a named queue.
func (b *Broker) QueueTerms(name string) (QueueTerms, bool) {
	def := b.definitions.Queue(name)
	if def == nil || def.Adopted {
		return QueueTerms{}, false
	}
	return def.Terms, true
}

// NewQueueName returns a name that no queue has.
func (c *Client) NewQueueName(in Namespace) string {
	return c.broker.randomName(func(random string) string { return in.Name(definition.ReservedPrefix + "gen-" + random) })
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
	r := definition.Request{Queue: &terms, Amend: amend}
	if err := c.access().SetTerms(&terms); err != nil {
		r.Refusal = err.Error()
	}
	if terms.Exclusive {
		c.ownsQueues.Store(true)
	}
	status, err := c.define(r)
	if to, ok := terms.DeadLetterQueue(); ok && err == nil {
		c.hasQueue(to.Name) // This keeps it, and makes it known wherever a letter may ask.
	}
	return status, err
}

// findQueue returns a named queue, unless it is another client's.
func (b *Broker) findQueue(name string, client uint64) (*Queue, error) {
	q, err := b.existing(name)
	if err != nil || q.kind != kind.Named {
		return nil, fault.NoQueue(name)
	}
	return q, b.definitions.CheckOwner(name, client)
}

// InspectQueue returns a named queue's status, and counts as a use of it. It fails
// with ErrNotFound if there is no such queue, and with ErrLocked if it is another client's.
func (c *Client) InspectQueue(name string) (QueueStatus, error) {
	on := QueueAddress(name)
	if on.Check() != nil {
		return QueueStatus{}, fault.NoQueue(name)
	}
	if err := c.access().UseQueue(on); err != nil && c.conn.Authorize(ActionPurge, on) != nil {
		return QueueStatus{}, err
	}
	return c.define(definition.Request{Existing: name})
}

// DeleteQueue is Queue.Delete for a named queue, and syncs that. It returns how many messages
// were ready, and 0 if there is no such queue. It fails with ErrInvalid if a condition does not hold. It needs
// the permission to manage the queue. For one that is exclusive or auto-delete, that to subscribe to it will do.
func (c *Client) DeleteQueue(name string, ifUnused, ifEmpty bool) (int64, error) {
	on := QueueAddress(name)
	if on.Check() != nil {
		return 0, nil //nolint:nilerr // no queue has such a name
	}
	r := definition.Request{Existing: name, Remove: true, IfUnused: ifUnused, IfEmpty: ifEmpty}
	if err := c.conn.Authorize(ActionManage, on); err != nil {
		if c.conn.Authorize(ActionSubscribe, on) != nil {
			return 0, err
		}
		r.Refusal = err.Error()
	}
	status, err := c.define(r)
	return status.Ready, err
}

func (b *Broker) deleteQueue(r *definition.Request) (status QueueStatus, err error) {
	q, err := b.findQueue(r.Existing, r.Client)
	if errors.Is(err, ErrNotFound) {
		return status, nil
	}
	if terms, _ := b.QueueTerms(r.Existing); err == nil && !terms.Exclusive && !terms.AutoDelete {
		err = r.Refused()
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
