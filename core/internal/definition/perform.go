package definition

import (
	"context"
	"fmt"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
)

// A QueueStatus is the answer to a declaration.
type QueueStatus struct {
	Name             string
	Ready, Consumers int64
}

// OnlyLooks reports whether the request's answer need not wait for a sync.
func (r *Request) OnlyLooks() bool { return r.Existing != "" && !r.Remove }

// Perform carries a request out. The status is that of its queue, unless it is about a binding.
func (c *Catalog) Perform(ctx context.Context, r *Request) (QueueStatus, error) {
	if r.Existing != "" && r.Remove {
		return c.deleteQueue(r)
	}
	if err := c.change(r); err != nil {
		return QueueStatus{}, err
	}
	switch {
	case r.Subscription != nil:
		found, err := c.find(r.Binding.Destination, r.Client)
		if err != nil {
			return QueueStatus{}, err
		}
		r.Subscription.Since = r.Since
		return QueueStatus{}, c.Host.Subscribe(ctx, found, r)
	case r.Exchange != nil, r.Binding != nil:
		return QueueStatus{}, nil
	}
	return c.Host.UseQueue(r.QueueName()), nil
}

func (c *Catalog) change(r *Request) error {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	switch {
	case r.Exchange != nil:
		return c.changeExchangeLocked(r)
	case r.Binding != nil:
		return c.changeBindingLocked(r)
	case r.Queue != nil:
		return c.declareQueueLocked(r)
	}
	_, err := c.adoptLocked(r.Existing, r.Client)
	return err
}

// find returns a named queue, unless it is another client's.
func (c *Catalog) find(name string, client uint64) (*Queue, error) {
	found := c.Host.FindQueue(name)
	if found == nil {
		return nil, fault.NoQueue(name)
	}
	return found, c.CheckOwner(name, client)
}

func (c *Catalog) deleteQueue(r *Request) (status QueueStatus, err error) {
	found, err := c.find(r.Existing, r.Client)
	if found == nil {
		return status, nil // it is gone, as was asked
	}
	if terms, _ := c.Terms(r.Existing); err == nil && !terms.Exclusive && !terms.AutoDelete {
		err = r.refused()
	}
	if err != nil {
		return status, err
	}
	c.Host.DeleteQueue(found, func(now QueueStatus) bool {
		status = now
		switch {
		case r.IfEmpty && now.Ready > 0:
			err = fmt.Errorf("%w deletion of queue %.200q: it is not empty", fault.ErrInvalid, now.Name)
		case r.IfUnused && now.Consumers > 0:
			err = fmt.Errorf("%w deletion of queue %.200q: it is in use", fault.ErrInvalid, now.Name)
		}
		return err == nil
	})
	return status, err
}

// End follows the deletion of a named queue. Its bindings end too.
func (c *Catalog) End(queue string) error {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	return c.EndOutdatedLocked(queue)
}

// Terms returns what was declared of a named queue.
func (c *Catalog) Terms(queue string) (Terms, bool) {
	def := c.Queue(queue)
	if def == nil || def.Adopted {
		return Terms{}, false
	}
	return def.Terms, true
}

// HasQueue reports whether a named queue exists, or routes lead on from its name.
// An exchange makes no queue, so one that it has found is never removed as unused.
func (c *Catalog) HasQueue(name string) bool {
	on := message.QueueAddress(name)
	return c.Queue(name) != nil || on.Check() == nil && (c.Host.KeepQueue(name) || len(c.Rules().RoutesFrom(on)) > 0)
}

// OwnedBy returns a client's exclusive queues.
func (c *Catalog) OwnedBy(client uint64) []*Queue {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	return c.ownedBy(client)
}

// OwnedByAny returns the exclusive queues of the clients that are wanted.
func (c *Catalog) OwnedByAny(wanted func(client uint64) bool) (all []*Queue) {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	for client := range c.owned {
		if wanted(client) {
			all = append(all, c.ownedBy(client)...)
		}
	}
	return all
}

// Exchanges implements operator.Exchanges.
func (c *Catalog) Exchanges() []exchange.Exchange {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	return c.exchanges()
}

// Bindings implements operator.Exchanges.
func (c *Catalog) Bindings(source string) []exchange.Binding {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	return c.Table.Bindings(source)
}

// CountBindings implements operator.Exchanges.
func (c *Catalog) CountBindings(source string) int {
	c.Lock.Lock()
	defer c.Lock.Unlock()
	return c.Table.CountFrom(source)
}
