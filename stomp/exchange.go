package stomp

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"bridge/core"
	"bridge/core/publisher"
	"bridge/internal/stompframe"
	"bridge/mapping"
)

// RabbitMQ's /exchange/NAME/KEY is read as the topic exchange/NAME/KEY, with a level for each word of KEY.
// If the core has an exchange of that name, that takes the topic's place.
const (
	exchangePrefix = "/exchange/"
	exchangeTopics = "exchange/"
)

// exchangeAsTopic returns the destination that stands for an exchange's, and any other as it is.
// Subscribing with no key takes all keys, as it does on a fanout exchange.
func exchangeAsTopic(destination string, subscribing bool) string {
	rest, isExchange := strings.CutPrefix(destination, exchangePrefix)
	name, key, _ := strings.Cut(rest, "/")
	if !isExchange || name == "" || name == "amq.topic" { // that one is /topic/
		return destination
	}
	topic := "/topic/exchange." + strings.ReplaceAll(name, ".", "/")
	switch {
	case subscribing && key == "":
		return topic + ".#"
	case key == "":
		return topic
	}
	return topic + "." + key
}

// exchangeDestination reverses exchangeAsTopic. It returns "" for an address that is no exchange's.
func exchangeDestination(a core.Address) string {
	rest, isExchange := strings.CutPrefix(a.Name, exchangeTopics)
	if a.Queue || !isExchange {
		return ""
	}
	name, key, keyed := strings.Cut(strings.TrimPrefix(mapping.Destination(core.TopicAddress(rest)), "/topic/"), ".")
	name = exchangePrefix + strings.ReplaceAll(name, "/", ".")
	if keyed {
		return name + "/" + key
	}
	return name
}

// exchangeOf returns the core's exchange and the key that a destination names, if there is such an exchange.
func (c *connection) exchangeOf(destination string) (exchange, key string, ok bool) {
	rest, isExchange := strings.CutPrefix(destination, exchangePrefix)
	name, key, _ := strings.Cut(rest, "/")
	if !isExchange || name == core.DefaultExchange || name == core.TopicSpace {
		return "", "", false
	}
	exchange = c.namespace.Name(name)
	_, err := c.server.broker.Exchange(exchange)
	return exchange, key, err == nil
}

// isExchange reports whether an exchange takes a topic's place.
func (c *connection) isExchange(topic core.Address) bool {
	_, _, ok := c.exchangeOf(exchangeDestination(c.leave(topic)))
	return ok
}

var errCompositeExchange = fmt.Errorf("%w SUBSCRIBE: name an exchange as /exchange/NAME/KEY, and by itself", core.ErrInvalid)

// appendRouted appends m, or else what its exchange makes of it.
func (c *connection) appendRouted(messages []*core.Message, m *core.Message) ([]*core.Message, error) {
	exchange, key, ok := c.exchangeOf(exchangeDestination(c.leave(m.To)))
	if !ok {
		return append(messages, m), nil
	}
	if c.publisher == nil {
		c.publisher = publisher.New(c.client)
	}
	m.Via = &core.Via{Exchange: exchange, Key: key, Priority: core.SendersPriority(m)}
	routed, err := c.publisher.Route(m, nil)
	if len(routed) == 0 && err == nil {
		c.publisher.Discard()
	}
	return append(messages, routed...), err
}

// bind serves a subscription to an exchange from a queue that is bound to it.
func (c *connection) bind(r *request, exchange, key string) error {
	if len(r.from) > 1 {
		return errCompositeExchange
	}
	if r.selector != "" || r.noLocal || r.since != 0 {
		return fmt.Errorf("%w SUBSCRIBE: an exchange takes no selector, noLocal or since", core.ErrInvalid)
	}
	r.toExchange = true
	queue, err := c.queueToBind(r)
	if err != nil {
		return err
	}
	if err := c.client.Declarer().AddBinding(core.Binding{Source: exchange, Destination: queue.Name, Key: key}); err != nil {
		return err
	}
	return c.consume(r, queue.Name)
}

// queueToBind makes the queue that the subscription names, or else one that ends with it.
func (c *connection) queueToBind(r *request) (queue core.Address, err error) {
	name, durable := readDurableName(r.frame)
	queue = c.enter(core.QueueAddress(r.frame.Get("x-queue-name")))
	if queue.IsZero() && !durable {
		r.ownQueue, err = c.client.TemporaryIn(c.namespace, true)
		return r.ownQueue, err
	}
	if queue.IsZero() {
		queue = c.durableQueue(name, r.destination)
	}
	if err := c.client.Declarer().AmendQueue(core.QueueTerms{Name: queue.Name, Durable: durable, AutoDelete: !durable}); err != nil {
		return queue, err
	}
	return queue, c.declare(r.frame, queue)
}

// unbind ends a durable subscription to an exchange. A queue that the client has named stays, because others may be using it.
func (c *connection) unbind(f *stompframe.Frame, name durableName, destination string, binding core.Binding) error {
	if queue, ok := c.readBoundQueue(f); ok {
		binding.Destination = queue.Name
		return c.client.Declarer().RemoveBinding(binding)
	}
	_, err := c.client.Declarer().DeleteQueue(c.durableQueue(name, destination).Name, false, false)
	return err
}

// durableQueue returns the queue of a durable subscription to an exchange.
func (c *connection) durableQueue(name durableName, destination string) core.Address {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", c.user.Name, c.clientID, name.name, destination))
	return c.enter(core.QueueAddress("stomp-subscription-" + hex.EncodeToString(sum[:16])))
}

// viaDestination returns the destination that a message was sent to, if that is an exchange.
func (c *connection) viaDestination(via *core.Via) string {
	exchange, _ := c.namespace.Local(via.Exchange)
	if via.Key == "" {
		return exchangePrefix + exchange
	}
	return exchangePrefix + exchange + "/" + via.Key
}
