package core

import (
	"math"

	"bridge/core/internal/entrylist"
)

// This file bounds what queues offer one client: its unacked deliveries, and the bytes in its send queue.

// SetWindow bounds the unacked deliveries of all the client's consumers together. Zero is no bound.
func (c *Client) SetWindow(n int) {
	var later deferredWork
	c.mu.Lock()
	c.sendQueue.window = int32(min(n, math.MaxInt32))
	c.noteRoomLocked(&later)
	c.mu.Unlock()
	c.broker.finish(&later)
	c.tuneRemoteConsumers()
}

// reserve reports whether the client has room for one more delivery from k's
// queue, and takes it. If not, k is resumed when there is.
func (c *Client) reserve(k *Consumer, size uint32, needsAck bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	q, window := &c.sendQueue, k.window()
	if q.broken || c.closing {
		return false
	}
	switch {
	case needsAck && window.fullLocked():
		window.waiting = append(window.waiting, k)
	case needsAck && !q.windowOpen():
		s := q.starve()
		s.wantWindow = append(s.wantWindow, k)
	case !c.takesBytesLocked():
		s := q.starve()
		s.wantBytes = append(s.wantBytes, k)
	default:
		q.offeredBytes += int64(size) + itemBytes
		if needsAck {
			q.unacked++
			window.takeLocked()
		}
		return true
	}
	k.starved.Store(true)
	return false
}

func (q *sendQueue) windowOpen() bool { return q.window == 0 || q.unacked < q.window }

// takesBytesLocked reports whether queues may offer the client more.
func (c *Client) takesBytesLocked() bool {
	rules := c.broker.rules.Load()
	return c.sendQueue.offeredBytes*(1+int64(c.sharers)) < c.broker.memory.PerClient(rules.SendBytes, rules)
}

// offeredBytes is what an entry from a queue counts for in a send queue.
func offeredBytes(en *entrylist.Entry) int64 { return int64(en.Size) + itemBytes }

// keepInWindow keeps bytes counted after they are written to a connection, which takes any amount, until releaseWindow.
func (c *Client) keepInWindow(bytes int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.offeredBytes += bytes
}

func (c *Client) releaseWindow(bytes int64, later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.offeredBytes -= bytes
	c.noteRoomLocked(later)
}

// takeCredit counts an unacked delivery that needed no reservation.
func (c *Client) takeCredit() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.unacked++
}

func (c *Client) returnCredit(k *Consumer, later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sendQueue.unacked--
	k.window().giveBackLocked(later)
	if s := c.sendQueue.starving; s != nil && len(s.wantWindow) > 0 {
		c.noteRoomLocked(later)
	}
}

// noteRoomLocked sees to it that the starved consumers get the room that was just made.
func (c *Client) noteRoomLocked(later *deferredWork) {
	if c.sendQueue.starved() == 0 {
		return
	}
	if n := len(later.resumable); n == 0 || later.resumable[n-1] != c {
		later.resumable = append(later.resumable, c)
	}
}

func (q *sendQueue) starve() *starving {
	if q.starving == nil {
		q.starving = new(starving)
	}
	return q.starving
}

func (q *sendQueue) starved() int {
	if q.starving == nil {
		return 0
	}
	return len(q.starving.wantBytes) + len(q.starving.wantWindow)
}

// resumeStarved gives each starved consumer a turn while there is room. One that
// starves again goes to the back, so that a deep queue holds up no other. The caller holds no lock.
func (c *Client) resumeStarved(later *deferredWork) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range c.sendQueue.starved() {
		k := c.nextStarvedLocked()
		if k == nil {
			return
		}
		c.mu.Unlock()
		k.resume(later)
		c.mu.Lock()
	}
}

// nextStarvedLocked takes out the consumer that has waited longest for room that there now is, or returns nil.
func (c *Client) nextStarvedLocked() *Consumer {
	switch s := c.sendQueue.starving; {
	case len(s.wantWindow) > 0 && c.sendQueue.windowOpen():
		return shiftConsumer(&s.wantWindow)
	case len(s.wantBytes) > 0 && c.takesBytesLocked():
		return shiftConsumer(&s.wantBytes)
	default:
		return nil
	}
}

func shiftConsumer(waiting *[]*Consumer) *Consumer {
	list := *waiting
	first := list[0]
	list[0] = nil
	if len(list) == 1 {
		*waiting = list[:0] // The array is kept, so that a lone consumer starves without allocating.
	} else {
		*waiting = list[1:]
	}
	return first
}
