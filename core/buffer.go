package core

import (
	"bridge/core/internal/backpressure"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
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
