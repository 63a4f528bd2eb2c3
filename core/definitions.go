package core

import (
	"cmp"
	"context"
	"errors"

	"bridge/core/internal/capacity"
	"bridge/core/internal/definition"
	"bridge/core/internal/kind"
	"bridge/core/internal/record"
)

// Definitions are what clients declare at run time: exchanges, bindings, and the terms of queues. Package
// definition decides each change, under Broker.configureMu. This file gives it the queues, and takes requests to it.

func (c *Client) access() definition.Access { return c.conn.Authorize }

// define carries a request out, behind all that the client has asked for so far.
func (c *Client) define(r definition.Request) (QueueStatus, error) {
	c.Wait()
	c.Flush() // Its acks count in the answer.
	r.Client = c.conn.ID
	status, err := c.broker.topology.define(c.conn.Context, &r)
	if errors.Is(err, ErrUnavailable) {
		c.Evict(err) // It is neither refused nor sure to hold.
	}
	return status, err
}

// define returns once the change is synced.
func (b *Broker) define(ctx context.Context, r *definition.Request) (status QueueStatus, err error) {
	switch {
	case r.Exchange != nil:
		err = b.changeDefinitions(r, b.definitions.ChangeExchangeLocked)
	case r.Binding != nil:
		err = b.changeDefinitions(r, b.definitions.ChangeBindingLocked)
		if err == nil && r.Subscription != nil {
			err = b.bindToTopics(ctx, r)
		}
	case r.Queue != nil:
		status, err = b.useQueue(r, b.definitions.DeclareQueueLocked)
	case r.Remove:
		status, err = b.deleteQueue(r)
	default:
		return b.useQueue(r, func(r *definition.Request) error {
			_, err := b.definitions.AdoptLocked(r.Existing, r.Client)
			return err
		})
	}
	return status, cmp.Or(err, b.Sync(ctx))
}

func (b *Broker) changeDefinitions(r *definition.Request, changeLocked func(*definition.Request) error) error {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return changeLocked(r)
}

// useQueue is changeDefinitions for a request that counts as a use of its queue, and returns that queue's status.
func (b *Broker) useQueue(r *definition.Request, changeLocked func(*definition.Request) error) (QueueStatus, error) {
	if err := b.changeDefinitions(r, changeLocked); err != nil {
		return QueueStatus{}, err
	}
	q := b.Queue(r.QueueName())
	if q == nil { // It has been deleted meanwhile.
		return QueueStatus{Name: r.QueueName()}, nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.noteUseLocked()
	return q.statusLocked(), nil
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

func (b definitionHost) DeclareRule(queue string, keys *Rule) error {
	on := QueueAddress(queue)
	rule, _ := b.Declared(on) // An operator may have given an adopted queue some keys.
	rule.Overlay(keys)
	rule.Match, rule.Source = queue, record.DeclaredSource
	if err := b.topology.storeRuleLocked(on, record.New(record.RuleKey(on), rule)); err != nil {
		return err
	}
	b.applyDeclaredLocked(on, &rule)
	return nil
}

func (b definitionHost) Store(c definition.Change, records []State) error {
	return b.topology.storeDefinitionLocked(c, records)
}
