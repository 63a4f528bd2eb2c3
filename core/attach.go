package core

import (
	"errors"
	"fmt"

	"bridge/core/internal/kind"
	"bridge/core/internal/message"
)

// This file gives a client a consumer of a queue.

// An attachment names the queue that a consumer is wanted of.
type attachment struct {
	Queue   string
	Backlog *backlogTerms // nil for a named queue
}

// Consume returns a consumer of a named queue, which is made on first use.
func (c *Client) Consume(queue string, o ConsumerOptions) (*Consumer, error) {
	if err := message.CheckQueueName(queue); err != nil {
		return nil, err
	}
	if err := c.conn.Authorize(ActionSubscribe, QueueAddress(queue)); err != nil {
		return nil, err
	}
	if QueueAddress(queue).IsTemporary() && !c.made(queue) {
		return nil, fmt.Errorf("%w: temporary queue %q belongs to another connection, or has ended", ErrDenied, queue)
	}
	if err := c.broker.definitions.CheckOwner(queue, c.conn.ID); err != nil {
		return nil, err
	}
	return c.find(attachment{Queue: queue}, o)
}

// Join is OpenBacklog and Attach in one step.
func (c *Client) Join(backlog string, terms BacklogOptions, o ConsumerOptions) (*Consumer, error) {
	if err := message.CheckBacklogName(backlog); err != nil {
		return nil, err
	}
	return c.find(attachment{Queue: backlog, Backlog: new(c.backlogTerms(terms))}, o)
}

func (c *Client) find(a attachment, o ConsumerOptions) (*Consumer, error) {
	c.Wait()
	return c.broker.topology.consume(c, a, o)
}

func (c *Client) consume(a attachment, o ConsumerOptions) (k *Consumer, err error) {
	b := c.broker
	selector, err := b.Selector(o.Selector)
	if err != nil {
		return nil, err
	}
	if o.SkipOrigin != "" {
		selects := selector
		selector = func(m *Message) bool { return m.Origin != o.SkipOrigin && (selects == nil || selects(m)) }
	}
	for {
		var q *Queue
		switch {
		case a.Backlog != nil:
			q, _, err = c.openBacklog(a.Queue, *a.Backlog)
		case o.Existing:
			q, err = b.existing(a.Queue)
		default:
			q, err = b.namedQueue(a.Queue)
		}
		if err != nil {
			return nil, err
		}
		// One that was deleted meanwhile is made again.
		if k, err = c.join(q, o, selector); !errors.Is(err, ErrNotFound) {
			q.deleteIfSpent()
			return k, err
		}
	}
}

// Attach returns a consumer of a backlog.
func (c *Client) Attach(q *Queue, o ConsumerOptions) (*Consumer, error) {
	if q.kind == kind.Named {
		return c.Consume(q.name, o)
	}
	if err := q.admits(c.conn.Info.Identity, c.conn.Info.Trusted); err != nil {
		return nil, err
	}
	selector, err := c.broker.Selector(o.Selector)
	if err != nil {
		return nil, err
	}
	if o.Match != nil {
		selector = o.Match
	}
	return c.join(q, o, selector)
}

func (c *Client) join(q *Queue, o ConsumerOptions, selector Selector) (*Consumer, error) {
	k := c.newQueueConsumer(q, o)
	k.member.Selector = selector
	var err error
	q.withLock(func(later *deferredWork) {
		if q.deleted {
			err = fmt.Errorf("queue %.200q: %w", q.name, ErrNotFound)
		} else if !o.Pull && !q.router.Admits(&k.member) {
			err = fmt.Errorf("%w: queue %.200q is in exclusive use", ErrDenied, q.name)
		} else if err = c.remember(k); err == nil {
			q.addConsumerLocked(k)
			q.noteUseLocked()
			q.noteConsumerLocked()
			q.dispatchLocked(later)
		}
	})
	if err != nil {
		return nil, err
	}
	return k, nil
}
