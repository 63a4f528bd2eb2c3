package stomp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/stompframe"
)

// A durableName is what a client calls a durable subscription.
type durableName struct {
	name string
	// RabbitMQ tells subscriptions of one name apart by their destinations.
	// In ActiveMQ a new destination replaces the old one.
	perDestination bool
}

// readDurableName reads a SUBSCRIBE or an UNSUBSCRIBE in either dialect.
func readDurableName(f *stompframe.Frame) (durableName, bool) {
	// ActiveMQ still takes its early misspelling, and old clients send it.
	if name := cmp.Or(f.Get("activemq.subscriptionName"), f.Get("activemq.subcriptionName"), f.Get("durable-subscription-name")); name != "" {
		return durableName{name: name}, true
	}
	autoDelete, said := flag(f, "auto-delete")
	durable := !autoDelete && (isSet(f, "durable") || said && isSet(f, "persistent"))
	return durableName{name: f.Get("id"), perDestination: true}, durable
}

// readBoundQueue returns the named queue that a RabbitMQ client wants as a durable subscription's backlog.
func (c *connection) readBoundQueue(f *stompframe.Frame) (core.Address, bool) {
	queue := c.enter(core.QueueAddress(f.Get("x-queue-name")))
	_, durable := readDurableName(f)
	return queue, durable && !queue.IsZero()
}

// lockBacklogs holds up few other clients, since it may be held while another partition syncs.
func (c *connection) lockBacklogs() (unlock func()) {
	mu := &c.server.backlogLocks[uint8(crc32.ChecksumIEEE([]byte(cmp.Or(c.clientID, c.user.Name))))]
	mu.Lock()
	return mu.Unlock
}

// resume attaches to a durable subscription's backlog, which it makes on first use.
func (c *connection) resume(r *request, name durableName, filters []string) error {
	defer c.lockBacklogs()()
	if err := c.precheck(r, filters); err != nil {
		return err
	}
	backlog, err := c.backlogName(name, r.destination)
	if err != nil {
		return err
	}
	consumer, err := c.client.Join(backlog, core.BacklogOptions{Durable: true}, r.consumerOptions(""))
	if err != nil {
		return err
	}
	if err = c.declare(r.frame, core.QueueAddress(backlog)); err == nil {
		err = consumer.Put(destinationKey, []byte(r.destination))
	}
	if err != nil {
		consumer.Close()
		return err
	}
	if err := r.follow(consumer, filters); err != nil {
		return err
	}
	for _, s := range consumer.Subscriptions() {
		if !slices.Contains(filters, s.Filter) {
			consumer.Unsubscribe(s.Key)
		}
	}
	c.client.Reply(nil, core.OnceStored) // The next RECEIPT vouches for the subscription, whoever has stored it.
	return nil
}

// precheck reports why r will be refused. It must then leave no backlog behind, and change none.
func (c *connection) precheck(r *request, filters []string) error {
	_, err := c.server.broker.Selector(r.selector)
	for _, filter := range filters {
		err = cmp.Or(err, c.server.broker.Authorize(c.user, core.ActionSubscribe, core.TopicAddress(filter)))
	}
	return err
}

// forget deletes a durable subscription, if there is one, with its backlog.
func (c *connection) forget(name durableName, destination string) error {
	defer c.lockBacklogs()()
	backlog, err := c.backlogName(name, destination)
	if err != nil {
		return err
	}
	q, exists, err := c.describe(backlog)
	switch {
	case !exists:
		return err
	case !c.server.broker.MayTakeOver(c.user, core.Identity{Name: q.Owner, Method: q.OwnerMethod}):
		return fmt.Errorf("%w: backlog %.200q belongs to another user", core.ErrDenied, backlog)
	}
	c.client.Flush()
	err = c.server.broker.Operator().Delete(context.Background(), backlog)
	if errors.Is(err, core.ErrNotFound) {
		return nil
	}
	return err
}

func (c *connection) describe(backlog string) (q operator.QueueInfo, exists bool, err error) {
	q, err = c.server.broker.Operator().Describe(context.Background(), backlog)
	if errors.Is(err, core.ErrNotFound) {
		return q, false, nil
	}
	return q, err == nil, err
}

// backlogName returns stomp:CLIENT/NAME, with @DESTINATION if that name serves another destination.
func (c *connection) backlogName(name durableName, destination string) (string, error) {
	if err := checkName("durable subscription's name or id", name.name); err != nil {
		return "", err
	}
	backlog := c.backlogNamed(clientEscaper.Replace(cmp.Or(c.clientID, c.user.Name)) + "/" + name.name)
	if !name.perDestination || destination == "" {
		return backlog, nil
	}
	qualified := backlog + "@" + destination
	q, exists, err := c.describe(backlog)
	if err != nil || exists && string(q.Table[destinationKey]) != destination {
		return qualified, err
	}
	_, exists, err = c.describe(qualified)
	if exists {
		return qualified, nil
	}
	return backlog, err
}

// clientEscaper keeps client a/b with name c apart from client a with name b/c.
var clientEscaper = strings.NewReplacer("/", "%2F", "%2F", "%252F")

const (
	backlogPrefix  = "stomp:"
	destinationKey = "destination"
)

func init() {
	core.RegisterBacklogKind(core.BacklogKind{Prefix: backlogPrefix, Namespaced: true})
}

// DurablePrefix returns how the backlogs of a client's durable subscriptions begin.
func DurablePrefix(client string) string { return backlogPrefix + clientEscaper.Replace(client) + "/" }
