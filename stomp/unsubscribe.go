package stomp

import (
	"fmt"

	"bridge/core"
	"bridge/internal/stompframe"
)

// unsubscribe takes a destination in place of an id, as 1.0 allows.
func (c *connection) unsubscribe(f *stompframe.Frame) error {
	c.client.Wait()
	id, destination := f.Get("id"), f.Get("destination")
	found := c.subscriptions[id] != nil
	if found {
		destination = c.subscriptions[id].destination
		c.endSubscription(id)
	} else if id == "" {
		for key, s := range c.subscriptions {
			if s.destination == destination {
				c.endSubscription(key)
				found = true
			}
		}
	}
	if exchange, key, ok := c.exchangeOf(destination); ok {
		if name, durable := readDurableName(f); durable {
			return c.unbind(f, name, destination, core.Binding{Source: exchange, Key: key})
		}
	}
	if queue, ok := c.readBoundQueue(f); ok {
		return c.client.Unbind(queue.Name) // its messages stay, because others may be using it
	}
	switch name, durable := readDurableName(f); {
	case durable:
		return c.forget(name, destination)
	case found:
		return nil
	case id != "":
		return fmt.Errorf("%w UNSUBSCRIBE: this connection has no subscription with id %.80q", core.ErrInvalid, id)
	case destination != "":
		return fmt.Errorf("%w UNSUBSCRIBE: this connection has no subscription to %.80q", core.ErrInvalid, destination)
	}
	return fmt.Errorf("%w UNSUBSCRIBE: the id header is missing", core.ErrInvalid)
}

func (c *connection) endSubscription(key string) {
	c.subscriptions[key].end()
	delete(c.subscriptions, key)
}
