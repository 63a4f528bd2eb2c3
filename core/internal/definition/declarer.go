package definition

import (
	"cmp"
	"errors"
	"fmt"

	"bridge/core/internal/exchange"
	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/subscription"
)

// A Client is the connection that a Declarer speaks for.
type Client interface {
	Authorize(policy.Action, message.Address) error
	// Define has a request performed, behind all that the client has asked for so far, and syncs it.
	Define(Request) (QueueStatus, error)
	// Compile checks a subscription with the client's permissions.
	Compile(subscription.Subscription) (*subscription.Compiled, error)
	// HasQueue is Catalog.HasQueue, wherever the queue would live.
	HasQueue(name string) bool
	// CountRefusal and CountUnrouted count a publish to an exchange that was refused, or has led nowhere.
	CountRefusal(why error)
	CountUnrouted()
	// RandomName returns a name that cannot be guessed, for a queue that lives where the client is.
	RandomName(spell func(random string) string) string
}

// A Declarer declares, finds and deletes exchanges, bindings and named queues for one client, with its permissions.
type Declarer struct {
	catalog *Catalog
	client  Client
	may     Access
}

// Declarer returns the one for a client.
func (c *Catalog) Declarer(client Client) Declarer { return Declarer{c, client, client.Authorize} }

// DeclareExchange makes an exchange, and syncs that. If there is one of that
// name, it fails with ErrInvalid unless that is the same, and then needs no permission.
func (d Declarer) DeclareExchange(e exchange.Exchange) error {
	if err := cmp.Or(e.Check(), d.may.DeclareExchange(&d.catalog.Set, e)); err != nil {
		return err
	}
	_, err := d.client.Define(Request{Exchange: &e})
	return err
}

// DeleteExchange removes an exchange with the bindings from it and to it, if there is one, and syncs that.
func (d Declarer) DeleteExchange(name string, ifUnused bool) error {
	if err := d.may(policy.ActionManage, exchange.Guard(name)); err != nil {
		return err
	}
	_, err := d.client.Define(Request{Exchange: &exchange.Exchange{Name: name}, Remove: true, IfUnused: ifUnused})
	return err
}

// AddBinding makes a binding hold, and syncs that. It needs the permissions to
// subscribe to all that it takes of its source and to publish to its destination, since messages then flow with no
// further check. A binding from the topic space to a queue is a subscription of that, with the client's permissions.
func (d Declarer) AddBinding(binding exchange.Binding) error { return d.AddBindingSince(binding, 0) }

// AddBindingSince is AddBinding with a Subscription.Since. Only a binding from the topic space to a queue can have one.
func (d Declarer) AddBindingSince(binding exchange.Binding, since message.Instant) error {
	if since != 0 && !binding.IsSubscription() {
		return fmt.Errorf("%w binding: only one from %s to a queue can start from a time", fault.ErrInvalid, exchange.TopicSpace)
	}
	return d.changeBinding(Request{Binding: &binding, Since: since})
}

// RemoveBinding reverses AddBinding. It is no error if there is no such binding.
func (d Declarer) RemoveBinding(binding exchange.Binding) error {
	return d.changeBinding(Request{Binding: &binding, Remove: true})
}

func (d Declarer) changeBinding(r Request) error {
	binding := *r.Binding
	if limit := d.catalog.Rules().Limits.SelectorSize; policy.Exceeds(binding.Size(), limit) {
		return fault.TooLarge("the binding's size", binding.Size(), "limits.selector_size", limit)
	}
	var err error
	if binding.IsSubscription() {
		r.Subscription, err = d.client.Compile(subscriptionOf(binding))
	} else if binding.LeadsTopicsOn() {
		_, err = d.client.Compile(subscriptionOf(binding))
	}
	if err := cmp.Or(err, d.may.Bind(&d.catalog.Set, binding)); err != nil {
		return err
	}
	_, err = d.client.Define(r)
	if r.Remove && errors.Is(err, fault.ErrNotFound) {
		return nil
	}
	return err
}

// subscriptionOf returns what stands for a binding from the topic space.
func subscriptionOf(binding exchange.Binding) subscription.Subscription {
	s := subscription.Subscription{Guarantee: message.AtLeastOnce}
	s.Filter, s.Pattern = binding.Filter()
	s.Key = cmp.Or(s.Pattern, s.Filter)
	if len(binding.Arguments) > 0 { // they select nothing, but make it another binding
		s.Key += " " + binding.Identity()
	}
	return s
}

// NewQueueName returns a name that no queue has.
func (d Declarer) NewQueueName(in exchange.Namespace) string {
	return d.client.RandomName(func(random string) string { return in.Name(ReservedPrefix + "gen-" + random) })
}

// DeclareQueue makes a named queue, and syncs that. If there is one, it fails with ErrInvalid
// unless that has the same terms, and with ErrLocked if it is another client's. A durable queue that
// was made by its first use takes on any durable terms.
//
// It needs some permission on the queue. To give it more than a lifetime it needs the one to manage it.
func (d Declarer) DeclareQueue(terms Terms) (QueueStatus, error) {
	return d.declareQueue(terms, false)
}

// AmendQueue is DeclareQueue for a protocol whose clients repeat only some of a queue's terms, and with each message.
// It leaves the rule to the caller. A queue that exists keeps its lifetime, and takes on those of the other terms that are set.
func (d Declarer) AmendQueue(terms Terms) error {
	if def := d.catalog.Queue(terms.Name); def != nil && def.Amend(terms) == nil {
		return nil
	}
	_, err := d.declareQueue(terms, true)
	return err
}

func (d Declarer) declareQueue(terms Terms, amend bool) (QueueStatus, error) {
	if err := cmp.Or(terms.Check(), d.may.UseQueue(message.QueueAddress(terms.Name))); err != nil {
		return QueueStatus{}, err
	}
	r := Request{Queue: &terms, Amend: amend}
	if err := d.may.SetTerms(&terms); err != nil {
		r.Refusal = err.Error()
	}
	status, err := d.client.Define(r)
	if to, ok := terms.DeadLetterQueue(); ok && err == nil {
		d.client.HasQueue(to.Name) // This keeps it, and makes it known wherever a letter may ask.
	}
	return status, err
}

// InspectQueue returns a named queue's status, and counts as a use of it. It fails
// with ErrNotFound if there is no such queue, and with ErrLocked if it is another client's.
func (d Declarer) InspectQueue(name string) (QueueStatus, error) {
	on := message.QueueAddress(name)
	if on.Check() != nil {
		return QueueStatus{}, fault.NoQueue(name)
	}
	if err := d.may.UseQueue(on); err != nil && d.may(policy.ActionPurge, on) != nil {
		return QueueStatus{}, err
	}
	return d.client.Define(Request{Existing: name})
}

// DeleteQueue deletes a named queue with all that it holds, and syncs that. It returns how many messages
// were ready, and 0 if there is no such queue. It fails with ErrInvalid if a condition does not hold. It needs
// the permission to manage the queue. For one that is exclusive or auto-delete, that to subscribe to it will do.
func (d Declarer) DeleteQueue(name string, ifUnused, ifEmpty bool) (int64, error) {
	on := message.QueueAddress(name)
	if on.Check() != nil {
		return 0, nil //nolint:nilerr // no queue has such a name
	}
	r := Request{Existing: name, Remove: true, IfUnused: ifUnused, IfEmpty: ifEmpty}
	if err := d.may(policy.ActionManage, on); err != nil {
		if d.may(policy.ActionSubscribe, on) != nil {
			return 0, err
		}
		r.Refusal = err.Error()
	}
	status, err := d.client.Define(r)
	return status.Ready, err
}
