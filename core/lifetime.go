package core

import (
	"context"
	"slices"
	"time"

	"bridge/core/internal/definition"
)

// This file ends a declared queue when its terms say so: at a restart, with
// its last consumer, with its client, or after an idle time.

// A lifetime is what a queue that ends with its client, with its consumers or after an idle time keeps. The queue's lock guards it.
type lifetime struct {
	exclusive  bool
	autoDelete bool
	expires    time.Duration

	consumed  bool    // it has had a consumer
	idleSince Instant // 0 while it has one
}

func (q *Queue) setLifetime(t *QueueTerms) {
	if !t.Exclusive && !t.AutoDelete && t.Expires == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.lifetime.Store(&lifetime{exclusive: t.Exclusive, autoDelete: t.AutoDelete, expires: t.Expires, consumed: len(q.router.consumers) > 0})
	q.noteUseLocked()
}

func (q *Queue) endsWithItsClient() bool {
	l := q.lifetime.Load()
	return l != nil && l.exclusive
}

// noteUse starts the queue's idle time anew.
func (q *Queue) noteUse() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.noteUseLocked()
}

func (q *Queue) noteUseLocked() {
	l := q.lifetime.Load()
	switch {
	case l == nil:
	case len(q.router.consumers) > 0:
		l.consumed, l.idleSince = true, 0
	case l.expires > 0 && !q.deleted:
		l.idleSince = Now()
		q.wakeAtLocked(l.idleSince.Add(l.expires))
	}
}

// outlivedLocked reports whether the queue's lifetime is over. If it has yet to be, the queue's timer asks again then.
func (q *Queue) outlivedLocked() bool {
	l := q.lifetime.Load()
	switch {
	case len(q.router.consumers) > 0 || q.broker.stopping.Load():
		return false
	case l.autoDelete && l.consumed:
		return true
	case l.expires == 0:
		return false
	case l.idleSince == 0:
		l.idleSince = Now()
	}
	end := l.idleSince.Add(l.expires)
	if end.Passed(Now()) {
		return true
	}
	q.wakeAtLocked(end)
	return false
}

// endDefinition follows the deletion of a named queue. Its bindings end too.
func (b *Broker) endDefinition(name string) {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	_ = b.endOutdatedLocked(name) // a failure reaches everybody through Err
}

// endOutdatedLocked ends the definition of one of this partition's queues, if that queue is gone.
func (b *Broker) endOutdatedLocked(name string) error {
	def := b.definitions.Queue(name)
	if q := b.Queue(name); def == nil || q != nil && q.id == def.ID {
		return nil
	}
	return b.changeLocked(definition.Change{Queue: def, Remove: true})
}

// resumeLifetimesLocked follows recovery, which has not brought back the queues that were not durable.
// A failure reaches everybody through Err. b.configureMu is held.
func (b *Broker) resumeLifetimesLocked() {
	for def := range b.definitions.Queues {
		if !b.IsHome(def.Name) {
			continue
		}
		q, on := b.Queue(def.Name), QueueAddress(def.Name)
		if q != nil && q.id == def.ID {
			q.setLifetime(&def.Terms)
			continue
		}
		if _, declared := b.Declared(on); declared && q == nil {
			b.rules.Load().Declared.Set(on, nil)
			_ = b.topology.storeRuleLocked(on, State{Key: ruleKey(on)})
		}
		_ = b.endOutdatedLocked(def.Name)
	}
}

// EndTemporary deletes a queue that Temporary has given the client, before the client ends. It does nothing for any other address.
func (c *Client) EndTemporary(queue Address) {
	if queue.IsZero() {
		return
	}
	c.mu.Lock()
	var q *Queue
	if i := slices.IndexFunc(c.temporary, func(q *Queue) bool { return QueueAddress(q.name) == queue }); i >= 0 {
		q = c.temporary[i]
		c.temporary = slices.Delete(c.temporary, i, i+1)
	}
	c.mu.Unlock()
	if q != nil {
		q.Delete()
	}
}

// exclusiveQueues returns the definitions of those whose owner is wanted.
func (b *Broker) exclusiveQueues(wanted func(owner uint64) bool) []*definition.Queue {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	return b.definitions.OwnedByAny(wanted)
}

// deleteExclusiveQueues is for a client that closes. If the broker stops, they end at its next start.
func (c *Client) deleteExclusiveQueues() {
	b := c.broker
	if !c.ownsQueues.Load() || b.stopping.Load() {
		return
	}
	b.configureMu.Lock()
	owned := b.definitions.OwnedBy(c.id)
	b.configureMu.Unlock()
	for _, def := range owned {
		if q := b.Queue(def.Name); q != nil && q.id == def.ID {
			q.Delete()
		} else if !b.IsHome(def.Name) {
			b.deleteExclusiveElsewhere(def)
		}
	}
}

// deleteExclusiveElsewhere may fail, because a partition that has lost this one deletes the queue by itself.
func (b *Broker) deleteExclusiveElsewhere(def *definition.Queue) {
	ctx, cancel := context.WithTimeout(b.tasks.Context(), closeTimeout)
	defer cancel()
	_, _ = b.topology.define(ctx, b.home(def.Name), &definitionRequest{Existing: def.Name, Remove: true, Client: def.Owner})
}
