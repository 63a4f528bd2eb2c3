package core

import (
	"fmt"

	"bridge/core/internal/fault"
	"bridge/core/internal/kind"
	"bridge/core/internal/memory"
)

var errStalledReader = fmt.Errorf("%w while others waited for limits.memory", ErrSlow)

// An Allowance is the memory in which one large message is read. Grow it as the
// bytes arrive, and release it once the message is published. One goroutine uses it.
type Allowance = memory.Allowance

// NewAllowance returns an empty allowance. If its sender stalls while others
// wait for memory, evict is called. It must end the read, and must not block.
func (b *Broker) NewAllowance(evict func(reason error)) *Allowance {
	return b.memory.NewAllowance(nil, evict)
}

// NewAllowance is Broker.NewAllowance for what the client sends. If the client holds
// unacked deliveries it waits less, because their acks come behind the message.
func (c *Client) NewAllowance(evict func(reason error)) *Allowance {
	return c.broker.memory.NewAllowance(connOwner{c}, evict)
}

// CountMemory adds messages that an adapter keeps by itself to the memory
// in use, or with a negative number takes them out. The adapter bounds them.
func (b *Broker) CountMemory(bytes int64) { b.memory.Add(bytes) }

// HoldMessage is CountMemory for a message that the core has handed out. It counts once, however many hold it.
func (b *Broker) HoldMessage(m *Message) { b.memory.Hold(m) }

// ReleaseMessage reverses HoldMessage.
func (b *Broker) ReleaseMessage(m *Message) { b.memory.Release(m) }

func (b *Broker) memoryTimedOut() error {
	b.clients.CountRefusal()
	b.reports.LimitReached("limits.memory", "")
	return fault.LimitReached(b.shareOf("limits.memory"), b.Limits().Memory)
}

// A connOwner is a Client as a roster.Owner.
type connOwner struct{ *Client }

func (c connOwner) OwesAcks() bool { return c.sendQueue.Unacked() > 0 }

func (c connOwner) AwaitForwarded() {
	c.Wait()
	_ = c.syncElsewhere() // the client's confirmation meets the same failure
}

func (c connOwner) Writes() uint32 { return c.socket.Writes() }

func (c connOwner) Causes(s memory.Shortage) bool {
	if c.conn.Evicted() {
		return false // limiting its writes again would extend their deadline
	}
	return c.socket.HoldsCopy() || s.Messages && c.sendQueue.Waiting().Topics > 0
}

func (c connOwner) Evict() {
	c.Client.Evict(errStalledReader)
	c.socket.LimitWrites()
}

func (c connOwner) NamedQueues() (names []string) {
	for _, k := range c.openConsumers() {
		if q := k.currentQueue(); q != nil && q.kind == kind.Named {
			names = append(names, q.name)
		}
	}
	return names
}

func (c connOwner) Holdings() (unacked int, filters []string) {
	for _, k := range c.openConsumers() {
		filters = append(filters, k.source().filters()...)
	}
	return c.sendQueue.Unacked(), filters
}
