package core

import (
	"bridge/core/internal/backpressure"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/loss"
	"bridge/core/internal/message"
	"bridge/core/internal/record"
)

// A buffer bounds what waits for a consumer that has no backlog.
type buffer = backpressure.Buffer[bufferOwner]

// bufferBytes is what an entry counts for in a buffer.
func bufferBytes(en *entrylist.Entry) int64 { return int64(en.Size) + message.Overhead }

// A bufferOwner is a Consumer as a backpressure.Owner.
type bufferOwner struct{ *Consumer }

func (k bufferOwner) Closed() bool { return k.closed.Load() }
func (k bufferOwner) Evict()       { k.client.Evict(ErrSlow) }

func (k bufferOwner) WarnOfLoss() {
	c := k.client
	c.broker.log.Warn("slow consumer loses messages until it has caught up", "protocol", c.conn.Info.Protocol, "client", c.conn.Info.Name)
}

// fill counts an entry into a buffer, and has its publisher slowed if that is full.
func (later *deferredWork) fill(b *buffer, en *entrylist.Entry) {
	if b.Fill(bufferBytes(en)) {
		later.full = append(later.full, b)
	}
}

// spoolBuffer sends all of a listening consumer's messages through its queue from
// now on, so that those with and without acks keep their order.
func (k *Consumer) spoolBuffer() {
	x := &k.client.broker.topics
	x.Lock()
	defer x.Unlock()
	if k.subscriber.To.Queue == nil && !k.subscriber.ClosedLocked() {
		k.subscriber.To.Queue = k.ownQueueLocked()
		k.buffer.BeginSpooling()
		x.RedirectedLocked(k.subscriber)
	}
}

// ownQueueLocked returns a listening consumer's queue, and makes it on first use. The lock of Broker.topics is held.
func (k *Consumer) ownQueueLocked() *Queue {
	if q := k.currentQueue(); q != nil {
		return q
	}
	b := k.client.broker
	q := b.newQueue(k.subscriber.ID, record.Queue{Kind: kind.Buffer, Name: k.client.conn.Info.Name, AutoDelete: true}, false)
	q.buffer = &k.buffer
	q.addConsumerLocked(k)
	k.queue.Store(q)
	return q
}

func (k *Consumer) countLost(messages int64) {
	k.client.conn.CountDropped(messages)
	k.client.broker.losses.Dropped(k.client.conn.Info.Name, loss.SlowConsumer, messages)
}
