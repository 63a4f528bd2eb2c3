package definition

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/ids"
	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/subscription"
)

// A Request asks for a change, or for a look at a queue. Its client's permissions have
// been checked, as far as that was possible without knowing what exists.
type Request struct {
	// One of these four is set.
	Exchange *exchange.Exchange
	Binding  *exchange.Binding
	Queue    *Terms
	Existing string // a queue to look at, or to remove

	Remove, IfUnused, IfEmpty bool

	Subscription *subscription.Compiled // goes with Binding, if that leads from the topic space to a queue
	Since        message.Instant        // the Subscription's, whose JSON leaves it out
	Amend        bool                   // Queue repeats only some terms, as in Queue.Amend.
	Refusal      string                 // why the client may not make or change Queue, or remove Existing, if it may not
	Client       uint64
}

// QueueName returns the queue that the request is about, or "" if it is only about exchanges.
func (r *Request) QueueName() string {
	switch {
	case r.Queue != nil:
		return r.Queue.Name
	case r.Binding != nil && !r.Binding.ToExchange:
		return r.Binding.Destination
	}
	return r.Existing
}

// refused returns Refusal as an ErrDenied, or nil.
func (r *Request) refused() error {
	if r.Refusal == "" {
		return nil
	}
	return fault.Worded(fault.ErrDenied, r.Refusal)
}

// A Host has the named queues that a Catalog defines, and stores its changes.
type Host interface {
	// FindQueue returns a named queue as it would be defined with no terms, or nil.
	FindQueue(name string) *Queue
	// KeepQueue saves a queue from being removed as unused, and reports whether there is one.
	KeepQueue(name string) bool
	// OpenQueue makes a queue that is kept, unless there is one.
	OpenQueue(name string, durable bool) (existed bool, err error)
	// ApplyTerms makes a definition hold for its queue, if that is still there.
	ApplyTerms(def *Queue)
	// UseQueue starts a queue's idle time anew, and returns its status. That has only the name if the queue is gone.
	UseQueue(name string) QueueStatus
	// DeleteQueue deletes a queue that was found, if it is still there and allows says so. It runs without the Catalog's lock.
	DeleteQueue(found *Queue, allows func(QueueStatus) bool)
	// Subscribe gives a queue that was found the request's Subscription, or removes that. It runs without the lock too.
	Subscribe(ctx context.Context, found *Queue, r *Request) error
	// DeclareRule adds a rule's keys to what is declared for a queue.
	DeclareRule(queue string, keys *policy.Rule) error
	// TopicsMoved follows a change to the exchanges that some topic leads to.
	TopicsMoved()
	// Store writes the records of a change that was decided here.
	Store(c Change, records []journal.State) error
}

// A Catalog is a Set that carries requests out. Its methods that end in Locked need its Lock, as do those of the Set that must run one at a time.
type Catalog struct {
	Set
	Lock  sync.Locker
	Host  Host
	IDs   *ids.Source
	Rules func() *policy.Rules

	// EndsExchanges says that it deletes the auto-delete exchanges. Of several catalogs that copy each other, one does.
	EndsExchanges bool
}

// applyLocked makes a change in memory. It returns all that has changed, and the records that store that.
func (c *Catalog) applyLocked(change Change) (changes []Change, records []journal.State) {
	changes = c.Apply(change)
	if slices.ContainsFunc(changes, Change.MovesTopics) {
		c.Host.TopicsMoved()
	}
	for _, one := range changes {
		state := journal.State{Key: record.TableKey(record.DefinitionTable, one.Key())}
		if !one.Remove {
			state = record.New(state.Key, one)
		}
		records = append(records, state)
	}
	return changes, records
}

// changeLocked makes a change that is decided here. A nil change is none.
func (c *Catalog) changeLocked(change *Change) error {
	if change == nil {
		return nil
	}
	return c.CopyLocked(*change, func(records []journal.State) error { return c.Host.Store(*change, records) })
}

// CopyLocked makes a change that another catalog has decided, and has store write its records.
func (c *Catalog) CopyLocked(change Change, store func([]journal.State) error) error {
	changes, records := c.applyLocked(change)
	err := store(records)
	for i := 0; i < len(changes) && err == nil && c.EndsExchanges; i++ {
		err = c.changeLocked(c.AutoDelete(changes[i]))
	}
	return err
}

// RestoreLocked takes a stored record, and returns the id of its exchange, if it is one.
func (c *Catalog) RestoreLocked(value []byte) (id uint64, err error) {
	change, err := ParseChange(value)
	if err != nil {
		return 0, err
	}
	c.applyLocked(change)
	if change.Exchange != nil {
		id = change.Exchange.ID
	}
	if change.Queue != nil {
		c.Host.ApplyTerms(change.Queue) // before its messages are restored
	}
	return id, nil
}

// changeExchangeLocked declares or deletes the request's exchange.
func (c *Catalog) changeExchangeLocked(r *Request) (err error) {
	var change *Change
	if r.Remove {
		change, err = c.DeleteExchange(r.Exchange.Name, r.IfUnused)
	} else {
		r.Exchange.ID = c.IDs.Next()
		change, err = c.DeclareExchange(*r.Exchange, c.Rules().Limits.Queues)
	}
	return cmp.Or(err, c.changeLocked(change))
}

// changeBindingLocked adds or removes the request's binding. One from the
// topic space to a queue is only listed here: its subscription does the work.
func (c *Catalog) changeBindingLocked(r *Request) error {
	if _, err := c.Exchange(r.Binding.Source); err != nil {
		return err
	}
	var queueErr error
	if !r.Binding.ToExchange {
		_, queueErr = c.adoptLocked(r.Binding.Destination, r.Client)
	}
	change, err := c.Bind(*r.Binding, r.Remove, c.Rules().Limits.Queues)
	if r.Remove && change == nil && errors.Is(queueErr, fault.ErrLocked) {
		return fmt.Errorf("%w: there is no such binding", fault.ErrNotFound) // whoever owns the queue
	}
	if err := cmp.Or(queueErr, err); err != nil {
		return err
	}
	return c.changeLocked(change)
}

// declareQueueLocked makes the request's queue, or compares its terms with those of the one that is there.
func (c *Catalog) declareQueueLocked(r *Request) error {
	terms := *r.Queue
	if !c.Host.KeepQueue(terms.Name) {
		if err := cmp.Or(r.refused(), c.EndOutdatedLocked(terms.Name)); err != nil {
			return err
		}
		existed, err := c.Host.OpenQueue(terms.Name, terms.Durable && !terms.Exclusive)
		if err != nil {
			return err
		}
		if !existed {
			return c.defineLocked(terms, r)
		}
	}
	old, err := c.adoptLocked(terms.Name, r.Client)
	if err != nil {
		return err
	}
	var changed *Terms
	if r.Amend {
		changed = old.Amend(terms)
	} else {
		changed, err = old.Redeclare(terms)
	}
	if changed == nil {
		return err
	}
	if err := r.refused(); err != nil {
		return err
	}
	return c.defineLocked(*changed, r)
}

// defineLocked gives a queue its terms, unless it has been deleted meanwhile.
func (c *Catalog) defineLocked(terms Terms, r *Request) error {
	found, old := c.Host.FindQueue(terms.Name), c.Queue(terms.Name)
	if found == nil {
		return nil
	}
	def := &Queue{Terms: terms, ID: found.ID, Amended: r.Amend && (old == nil || old.Adopted || old.Amended)}
	if terms.Exclusive {
		def.Owner = r.Client
	}
	if err := c.changeLocked(&Change{Queue: def}); err != nil {
		return err
	}
	c.Host.ApplyTerms(def)
	if r.Amend || terms.Rule == (policy.Rule{}) {
		return nil
	}
	return c.Host.DeclareRule(terms.Name, &terms.Rule)
}

// adoptLocked returns the definition of a queue that a client may use, and gives the queue one if it has
// none. Its bindings end with that, and the catalogs that copy this one learn from it that the queue exists.
func (c *Catalog) adoptLocked(name string, client uint64) (*Queue, error) {
	c.Host.KeepQueue(name)
	if err := c.EndOutdatedLocked(name); err != nil {
		return nil, err
	}
	found := c.Host.FindQueue(name)
	if found == nil {
		return nil, fault.NoQueue(name)
	}
	if def := c.Queue(name); def != nil {
		return def, c.CheckOwner(name, client)
	}
	found.Adopted = true
	return found, c.changeLocked(&Change{Queue: found})
}

// EndOutdatedLocked ends the definition of one of the host's queues, with its bindings, if that queue is gone.
func (c *Catalog) EndOutdatedLocked(name string) error {
	def, found := c.Queue(name), c.Host.FindQueue(name)
	if def == nil || found != nil && found.ID == def.ID {
		return nil
	}
	return c.changeLocked(&Change{Queue: def, Remove: true})
}
