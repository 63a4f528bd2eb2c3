package core

import (
	"context"
	"errors"

	"bridge/core/internal/capacity"
	"bridge/core/internal/definition"
	"bridge/core/internal/fault"
	"bridge/core/internal/kind"
	"bridge/core/internal/record"
	"bridge/core/internal/subscription"
)

// Definitions are what clients declare at run time: exchanges, bindings, and the terms of queues. Package
// definition decides each change, under the lock of Broker.settings. This file gives it the queues, and takes requests to it.

// Declarer returns the client's way to exchanges, bindings and the terms of queues.
func (c *Client) Declarer() Declarer { return c.broker.definitions.Declarer(declaringClient{c}) }

// Exchange returns an exchange, or fails with ErrNotFound.
func (b *Broker) Exchange(name string) (Exchange, error) { return b.definitions.Exchange(name) }

// QueueTerms returns what was declared of a named queue.
func (b *Broker) QueueTerms(name string) (QueueTerms, bool) { return b.definitions.Terms(name) }

// Reaches reports whether anything would get a message with these headers, for one of the addresses that Route has given.
func (b *Broker) Reaches(to Address, headers []Header) bool { return b.routing.Reaches(to, headers) }

// A declaringClient is a Client as a definition.Client.
type declaringClient struct{ *Client }

func (c declaringClient) Authorize(action Action, on Address) error {
	return c.conn.Authorize(action, on)
}
func (c declaringClient) Compile(s Subscription) (*subscription.Compiled, error) { return c.compile(s) }
func (c declaringClient) RandomName(spell func(string) string) string {
	return c.broker.randomName(spell)
}

func (c declaringClient) CountRefusal(why error) { c.conn.CountRefusal(why) }
func (c declaringClient) CountUnrouted()         { c.broker.losses.Dropped("", NoConsumers, 1) }

func (c declaringClient) HasQueue(name string) bool {
	return c.broker.definitions.HasQueue(name) || c.hasQueueElsewhere(name)
}

func (c declaringClient) Define(r definition.Request) (QueueStatus, error) {
	c.Wait()
	c.Flush() // Its acks count in the answer.
	r.Client = c.conn.ID
	if r.Queue != nil && r.Queue.Exclusive {
		c.mu.Lock()
		c.ownsQueues = true
		c.mu.Unlock()
	}
	status, err := c.broker.topology.define(c.conn.Context, &r)
	if errors.Is(err, ErrUnavailable) {
		c.Evict(err) // It is neither refused nor sure to hold.
	}
	return status, err
}

// definedQueue returns the queue that a definition is of, or nil if that is gone.
func (b *Broker) definedQueue(def *definition.Queue) *Queue {
	if q := b.Queue(def.Name); q != nil && q.id == def.ID {
		return q
	}
	return nil
}

// A definitionHost is a Broker as a definition.Host.
type definitionHost struct{ *Broker }

func (b definitionHost) KeepQueue(name string) bool { return b.keepQueue(name) }
func (b definitionHost) TopicsMoved()               { b.topics.Outdate() }

func (b definitionHost) FindQueue(name string) *definition.Queue {
	if q := b.Queue(name); q != nil && q.kind == kind.Named {
		return &definition.Queue{Terms: QueueTerms{Name: name, Durable: q.durable}, ID: q.id}
	}
	return nil
}

func (b definitionHost) OpenQueue(name string, durable bool) (existed bool, err error) {
	_, existed, err = b.open(record.Queue{Kind: kind.Named, Name: name, Kept: true}, durable)
	return existed, err
}

func (b definitionHost) ApplyTerms(def *definition.Queue) {
	q := b.definedQueue(def)
	if q == nil || def.Adopted {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.terms = &capacity.Terms{Queue: def}
	for d := range q.deliveriesLocked {
		q.terms.CountDelivered(d.entry.Size, +1)
	}
	if l := def.Lifetime(); l != nil {
		q.lifetime.Store(l)
		q.noteUseLocked()
	}
}

func (b definitionHost) Store(c definition.Change, records []State) error {
	return b.topology.storeDefinitionLocked(c, records)
}

func (b definitionHost) DeclareRule(queue string, keys *Rule) error {
	return b.settings.AmendLocked(queue, keys)
}

func (b definitionHost) UseQueue(name string) QueueStatus {
	q := b.Queue(name)
	if q == nil {
		return QueueStatus{Name: name}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.noteUseLocked()
	return q.statusLocked()
}

func (q *Queue) statusLocked() QueueStatus {
	return QueueStatus{Name: q.name, Ready: q.waiting.Ready() + q.waiting.Delayed(), Consumers: int64(q.router.Len())}
}

func (b definitionHost) DeleteQueue(found *definition.Queue, allows func(QueueStatus) bool) {
	if q := b.definedQueue(found); q != nil {
		q.deleteIf(func() bool { return allows(q.statusLocked()) })
	}
}

func (b definitionHost) Subscribe(ctx context.Context, found *definition.Queue, r *definition.Request) error {
	q := b.definedQueue(found)
	if q == nil {
		return fault.NoQueue(found.Name)
	}
	c := b.ownClient(ctx, nil)
	defer c.conn.Cancel(nil)
	if r.Remove {
		c.unsubscribe(&q.subscriber, r.Subscription.Key)
		return nil
	}
	_, err := c.enter(&q.subscriber, r.Subscription, NoReplay)
	return err
}
