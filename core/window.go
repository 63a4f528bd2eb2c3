package core

import (
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/sendqueue"
)

// This file bounds what queues offer one client: its unacked deliveries, and the bytes in its send queue.

// SetWindow bounds the unacked deliveries of all the client's consumers together. Zero is no bound.
func (c *Client) SetWindow(size int) { c.setWindow(nil, size) }

func (c *Client) setWindow(w *sendqueue.Window[Consumer], size int) {
	var later deferredWork
	later.resumeIf(c.sendQueue.SetWindow(w, size), c)
	c.broker.finish(&later)
	c.tuneRemoteConsumers()
}

// A Window gathers some consumers of one client, such as those of a channel, and bounds their unacked deliveries together.
type Window struct {
	client *Client
	counts sendqueue.Window[Consumer]
}

// NewWindow returns a window with no bound. Give it to consumers in their options.
func (c *Client) NewWindow() *Window { return &Window{client: c} }

// Resize sets the bound. Zero is none.
func (w *Window) Resize(size int) { w.client.setWindow(&w.counts, size) }

// CloseConsumers is Consumer.Close for each of them, and for those that have stopped but still hold deliveries.
func (w *Window) CloseConsumers() {
	w.client.Flush()
	consumers := slices.DeleteFunc(w.client.openConsumers(), func(k *Consumer) bool { return k.terms.window != w })
	for _, k := range consumers {
		k.stop() // All stop first, or one's deliveries could go to the next.
	}
	for _, k := range consumers {
		k.close(nil)
	}
}

// window returns the one that the consumer's deliveries count against, or nil.
func (k *Consumer) window() *sendqueue.Window[Consumer] {
	if k.terms.pull || k.terms.window == nil {
		return nil
	}
	return &k.terms.window.counts
}

// reserveLocked reports whether k's client has room for one more delivery, and takes it. If not, k is
// resumed when there is. The lock of k's queue is held, so that cannot happen before k counts as starved.
func (k *Consumer) reserveLocked(size uint32, flags entrylist.Flags) bool {
	reserved, starves := k.client.sendQueue.Reserve(k, k.window(), size, k.needsAck(flags.Guarantee()))
	if starves {
		k.starved.Store(true)
	}
	return reserved
}

func (k *Consumer) returnCredit(later *deferredWork) {
	later.resumeIf(k.client.sendQueue.ReturnCredit(k.window()), k.client)
}

// resumeStarved gives each starved consumer a turn while there is room. One that
// starves again goes to the back, so that a deep queue holds up no other. The caller holds no lock.
func (c *Client) resumeStarved(later *deferredWork) {
	for range c.sendQueue.Starved() {
		k := c.sendQueue.NextStarved()
		if k == nil {
			return
		}
		k.resume(later)
	}
}
