package stomp

import (
	"strings"

	"bridge/core"
)

const (
	temporaryQueue = "/temp-queue/"
	temporaryTopic = "/temp-topic/"
)

// A temporary is a destination whose name means something on one connection
// only. Other clients see its address, as the reply-to of a request.
type temporary struct {
	name      string
	address   core.Address
	claimed   bool          // the client subscribes to it itself
	automatic *subscription // until then
}

// temporaries are a connection's, which end with it.
type temporaries struct {
	byName    map[string]*temporary
	byAddress map[core.Address]*temporary
}

func isTemporary(destination string) bool {
	return strings.HasPrefix(destination, temporaryQueue) || strings.HasPrefix(destination, temporaryTopic)
}

// temporaryAddress makes the destination on first use.
func (c *connection) temporaryAddress(name string) (core.Address, error) {
	if t := c.temporaries.byName[name]; t != nil {
		return t.address, nil
	}
	if err := checkName("temporary destination", name); err != nil {
		return core.Address{}, err
	}
	if err := c.roomFor(len(c.temporaries.byName)); err != nil {
		return core.Address{}, err
	}
	address, err := c.client.TemporaryIn(c.namespace, strings.HasPrefix(name, temporaryQueue))
	if err != nil {
		return core.Address{}, err
	}
	if c.temporaries.byName == nil {
		c.temporaries = temporaries{map[string]*temporary{}, map[core.Address]*temporary{}}
	}
	t := &temporary{name: strings.Clone(name), address: address}
	c.temporaries.byName[t.name], c.temporaries.byAddress[address] = t, t
	return address, nil
}

// aliasOf returns the client's name for one of its temporary destinations, or "".
func (c *connection) aliasOf(address core.Address) string {
	if t := c.temporaries.byAddress[address]; t != nil {
		return t.name
	}
	return ""
}

// expectReplies subscribes to a temporary queue that the client has not
// subscribed to, as RabbitMQ does. The queue's name is the subscription's id.
func (c *connection) expectReplies(name string) (core.Address, error) {
	address, err := c.temporaryAddress(name)
	t := c.temporaries.byName[name]
	if err != nil || !address.Queue || t.claimed || t.automatic != nil {
		return address, err
	}
	if t.automatic, err = c.newSubscription(t.name, t.name, ackAuto); err != nil {
		return address, err
	}
	return address, c.consume(&request{subscription: t.automatic}, address.Name)
}

// claimTemporaries lets a SUBSCRIBE take the place of what expectReplies made.
func (c *connection) claimTemporaries(addresses []core.Address) {
	for _, address := range addresses {
		t := c.temporaries.byAddress[address]
		if t == nil {
			continue
		}
		if t.automatic != nil && c.subscriptions[t.name] == t.automatic {
			c.endSubscription(t.name)
		}
		t.claimed, t.automatic = true, nil
	}
}
