package core

import "slices"

// A Window gathers some consumers of one client, such as those of a channel, and bounds their unacked deliveries together.
type Window struct {
	client *Client

	// Client.mu guards these.
	size    int // 0 is no bound
	unacked int
	waiting []*Consumer // they have declined a message because the window was full
}

// NewWindow returns a window with no bound. Give it to consumers in their options.
func (c *Client) NewWindow() *Window { return &Window{client: c} }

// Resize sets the bound. Zero is none.
func (w *Window) Resize(size int) {
	c := w.client
	var later deferredWork
	c.mu.Lock()
	w.size = size
	w.reopenLocked(&later)
	c.mu.Unlock()
	c.broker.finish(&later)
	c.tuneRemoteConsumers()
}

// CloseConsumers is Consumer.Close for each of them, and for those that have stopped but still hold deliveries.
func (w *Window) CloseConsumers() {
	w.client.Flush()
	consumers := slices.DeleteFunc(w.client.openConsumers(), func(k *Consumer) bool { return k.options.Window != w })
	for _, k := range consumers {
		k.stop() // All stop first, or one's deliveries could go to the next.
	}
	for _, k := range consumers {
		k.close(nil)
	}
}

// window returns the one that the consumer's deliveries count against, or nil.
func (k *Consumer) window() *Window {
	if k.options.Pull {
		return nil
	}
	return k.options.Window
}

// The methods below take a nil window for one that is never full.

func (w *Window) fullLocked() bool { return w != nil && w.size > 0 && w.unacked >= w.size }

func (w *Window) takeLocked() {
	if w != nil {
		w.unacked++
	}
}

func (w *Window) giveBackLocked(later *deferredWork) {
	if w != nil {
		w.unacked--
		w.reopenLocked(later)
	}
}

// reopenLocked has the waiting consumers resumed as those are that wait for the client's own window.
func (w *Window) reopenLocked(later *deferredWork) {
	if len(w.waiting) == 0 || w.fullLocked() {
		return
	}
	c := w.client
	s := c.sendQueue.starve()
	s.wantWindow = append(s.wantWindow, w.waiting...)
	clear(w.waiting)
	w.waiting = w.waiting[:0]
	c.noteRoomLocked(later)
}
