package core

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"bridge/core/internal/definition"
)

// Definitions are what clients declare at run time: exchanges, bindings, and the terms of queues.
// Each partition has a copy of all, so that a publish is routed where it arrives. One partition decides
// each change: a queue's own for that queue and the bindings to it, and the primary for the rest.

// definitionTable has them in the store. Broker.configureMu guards every change to them.
const definitionTable = "definitions"

// applyDefinitionLocked makes a change in memory. It returns all that has changed, and the records that store that.
func (b *Broker) applyDefinitionLocked(c definition.Change) (changes []definition.Change, records []State) {
	changes = b.definitions.Apply(c)
	if slices.ContainsFunc(changes, definition.Change.MovesTopics) {
		b.topics.invalidate()
	}
	for _, change := range changes {
		record := State{Key: tableRecords + "/" + definitionTable + "/" + change.Key()}
		if !change.Remove {
			record = stateRecord(record.Key, change)
		}
		records = append(records, record)
	}
	return changes, records
}

// changeLocked makes a change that this partition decides, and writes it for all. b.configureMu is held.
func (b *Broker) changeLocked(c definition.Change) error {
	changes, records := b.applyDefinitionLocked(c)
	if err := b.topology.storeDefinitionLocked(c, records); err != nil {
		return err
	}
	return b.endUnboundLocked(changes)
}

// endUnboundLocked deletes the auto-delete exchanges that have lost their last binding. Only the primary decides that.
func (b *Broker) endUnboundLocked(changes []definition.Change) error {
	for _, change := range changes {
		if end := b.definitions.AutoDelete(change); end != nil && b.keepsTopics {
			if err := b.changeLocked(*end); err != nil {
				return err
			}
		}
	}
	return nil
}

// restoreDefinition takes a stored record, and returns the id of its exchange, if it is one.
func (b *Broker) restoreDefinition(value []byte) (id uint64, err error) {
	c, err := definition.ParseChange(value)
	if err != nil {
		return 0, err
	}
	b.applyDefinitionLocked(c)
	if c.Exchange != nil {
		id = c.Exchange.ID
	}
	if c.Queue != nil {
		if q := b.Queue(c.Queue.Name); q != nil && q.id == c.Queue.ID {
			q.applyTerms(c.Queue) // before its messages are restored
		}
	}
	return id, nil
}

// A definitionRequest asks the partition that decides for a change, or for a look at a queue. The
// client's own partition has checked the permissions, as far as it could without knowing what exists.
type definitionRequest struct {
	// One of these four is set.
	Exchange *Exchange
	Binding  *Binding
	Queue    *QueueTerms
	Existing string // a queue to look at, or to remove

	Remove, IfUnused, IfEmpty bool

	Subscription *subscription // goes with Binding, if that leads from the topic space to a queue
	Since        Instant       // the Subscription's, whose JSON leaves it out
	Amend        bool          // as in Client.AmendQueue
	Refusal      string        // why the client may not make or change Queue, or remove Existing, if it may not
	Client       uint64
}

func (c *Client) access() definition.Access { return c.authorize }

// define carries a request out in a partition, behind all that the client has asked for so far.
func (c *Client) define(partition int, r definitionRequest) (QueueStatus, error) {
	c.Wait()
	c.Flush() // Its acks count in the answer.
	r.Client = c.id
	status, err := c.broker.topology.define(c.ctx, partition, &r)
	if errors.Is(err, ErrUnavailable) {
		c.Evict(err) // It is neither refused nor sure to hold.
	}
	return status, err
}

// defineHere returns once the change is synced in this partition.
func (b *Broker) defineHere(ctx context.Context, r *definitionRequest) (status QueueStatus, err error) {
	switch {
	case r.Exchange != nil:
		err = b.changeExchange(r)
	case r.Binding != nil:
		err = b.bind(ctx, r)
	case r.Queue != nil:
		status, err = b.declareQueue(r)
	case r.Remove:
		status, err = b.deleteQueue(r)
	default:
		return b.inspectQueue(r.Existing, r.Client)
	}
	return status, cmp.Or(err, b.Sync(ctx))
}
