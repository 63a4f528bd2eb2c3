package core

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"

	"bridge/core/internal/exchange"
)

// Definitions are what clients declare at run time: exchanges, bindings, and the terms of queues.
// Each partition has a copy of all, so that a publish is routed where it arrives. One partition decides
// each change: a queue's own for that queue and the bindings to it, and the primary for the rest.

// definitionTable has them in the store, under exchange/NAME, binding/IDENTITY and queue/NAME.
const definitionTable = "definitions"

// Broker.configureMu guards every change to the definitions. A publisher reads exchanges and queues without it.
type definitions struct {
	exchanges exchange.Table
	queues    sync.Map                       // by name, a *queueDefinition
	owned     map[uint64]map[string]struct{} // the exclusive queues, by the id of their client
}

// A definitionChange adds or removes one definition. Its JSON is the stored record, and goes to the other partitions.
type definitionChange struct {
	Exchange *Exchange        `json:"exchange,omitempty"`
	Binding  *Binding         `json:"binding,omitempty"`
	Queue    *queueDefinition `json:"queue,omitempty"`
	Remove   bool             `json:"remove,omitempty"`
}

func parseDefinitionChange(value []byte) (change definitionChange, err error) {
	if err := json.Unmarshal(value, &change); err != nil {
		return change, err
	}
	if change.Exchange == nil && change.Binding == nil && change.Queue == nil {
		return change, fmt.Errorf("%w kind of definition", ErrInvalid)
	}
	return change, nil
}

func (c definitionChange) record() State {
	key := tableRecords + "/" + definitionTable + "/"
	switch {
	case c.Exchange != nil:
		key += "exchange/" + c.Exchange.Name
	case c.Binding != nil:
		key += "binding/" + c.Binding.Identity()
	default:
		key += "queue/" + c.Queue.Name
	}
	if c.Remove {
		return State{Key: key}
	}
	return stateRecord(key, c)
}

// applyLocked makes a change in memory. It returns the records that store it, and the bindings that have ended by it.
func (d *definitions) applyLocked(c definitionChange) (records []State, removed []*Binding) {
	switch {
	case c.Exchange != nil && c.Remove:
		removed = d.exchanges.Delete(c.Exchange.Name)
	case c.Exchange != nil:
		removed = d.exchanges.Declare(*c.Exchange)
	case c.Binding != nil && c.Remove:
		d.exchanges.Unbind(c.Binding)
		return []State{c.record()}, []*Binding{c.Binding}
	case c.Binding != nil:
		if !d.exchanges.Bind(*c.Binding) {
			return nil, nil
		}
	case c.Remove:
		d.removeQueueLocked(c.Queue)
		removed = d.exchanges.UnbindQueue(c.Queue.Name)
	default:
		d.addQueueLocked(c.Queue)
	}
	records = []State{c.record()}
	for _, binding := range removed {
		records = append(records, definitionChange{Binding: binding, Remove: true}.record())
	}
	return records, removed
}

// applyDefinitionLocked is applyLocked, and has the topics look for their exchanges again if those have changed.
func (b *Broker) applyDefinitionLocked(c definitionChange) (records []State, removed []*Binding) {
	records, removed = b.definitions.applyLocked(c)
	if c.Binding != nil && c.Binding.LeadsTopicsOn() || slices.ContainsFunc(removed, (*Binding).LeadsTopicsOn) {
		b.topics.invalidate()
	}
	return records, removed
}

// queue returns a queue's definition, or nil.
func (d *definitions) queue(name string) *queueDefinition {
	found, _ := d.queues.Load(name)
	def, _ := found.(*queueDefinition)
	return def
}

func (d *definitions) addQueueLocked(def *queueDefinition) {
	d.queues.Store(def.Name, def)
	if def.Owner == 0 {
		return
	}
	if d.owned == nil {
		d.owned = make(map[uint64]map[string]struct{})
	}
	if d.owned[def.Owner] == nil {
		d.owned[def.Owner] = make(map[string]struct{})
	}
	d.owned[def.Owner][def.Name] = struct{}{}
}

func (d *definitions) removeQueueLocked(def *queueDefinition) {
	d.queues.Delete(def.Name)
	delete(d.owned[def.Owner], def.Name)
	if len(d.owned[def.Owner]) == 0 {
		delete(d.owned, def.Owner)
	}
}

// changeLocked makes a change that this partition decides, and writes it for all. b.configureMu is held.
func (b *Broker) changeLocked(c definitionChange) error {
	records, removed := b.applyDefinitionLocked(c)
	if err := b.topology.storeDefinitionLocked(c, records); err != nil {
		return err
	}
	return b.endUnboundLocked(removed)
}

// restoreDefinition takes a stored record, and returns the id of its exchange, if it is one.
func (b *Broker) restoreDefinition(value []byte) (id uint64, err error) {
	c, err := parseDefinitionChange(value)
	if err != nil {
		return 0, err
	}
	b.applyDefinitionLocked(c)
	if c.Exchange != nil {
		id = c.Exchange.ID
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
	case r.Exchange != nil && r.Remove:
		err = b.deleteExchange(r.Exchange.Name, r.IfUnused)
	case r.Exchange != nil:
		err = b.declareExchange(*r.Exchange)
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
