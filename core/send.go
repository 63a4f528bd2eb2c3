package core

import (
	"context"

	"bridge/core/internal/gather"
)

// A Buffer gathers the frames of one write. Append to its B, or Share a body with it.
type Buffer = gather.Buffer

// send writes the buffer to the client.
func (w *writer) send() error {
	c := w.client
	if store := c.broker.store; !store.IsSynced(c.pinSeq) {
		c.yield()
		if err := store.Wait(context.Background(), c.pinSeq); err != nil {
			return err
		}
	}
	if err := c.broker.checkOwned(); err != nil {
		return err
	}
	if c.evicted.Load() {
		c.limitWrites()
	}
	c.sendQueue.writes.Add(1)
	defer c.sendQueue.writes.Add(1)
	if c.Traced() && c.info.Describe != nil {
		c.traceWrite(&w.out)
	}
	if !gather.Shares(&w.out) {
		_, err := c.w.Write(w.out.B)
		return err
	}
	c.yield() // Large bodies take long, and may be on disk.
	return gather.Write(c.w, &w.out, &c.broker.memory, &c.sendQueue.writes)
}
