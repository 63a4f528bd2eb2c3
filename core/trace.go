package core

import (
	"bytes"

	"bridge/core/internal/connection"
	"bridge/core/internal/gather"
	"bridge/core/operator"
)

// A Direction says which way a traced packet went.
type Direction = connection.Direction

// The directions.
const (
	FromClient = connection.FromClient
	ToClient   = connection.ToClient
	Note       = connection.Note // no packet, but what became of the connection
)

func (o localOperator) SetTracer(t operator.Tracer) {
	b := o.broker
	if t == nil {
		b.tracer.Store(nil)
	} else {
		b.tracer.Store(&t)
	}
}

// Tracing reports whether anybody is traced.
func (b *Broker) Tracing() bool { return b.tracer.Load() != nil }

// Traces reports whether a client is traced. Before its login, info has the names that it claims.
func (b *Broker) Traces(info ClientInfo) bool {
	t := b.tracer.Load()
	return t != nil && !info.Hidden && (*t).Wants(info)
}

// Trace records one packet of a client. The text must hold no password, token or body.
func (b *Broker) Trace(info ClientInfo, d Direction, text string) {
	if t := b.tracer.Load(); t != nil {
		(*t).Record(info, d, text)
	}
}

// Traced reports whether the client's packets are worth describing.
func (c *Client) Traced() bool { return c.broker.Tracing() && c.broker.Traces(c.info) }

// Trace is Broker.Trace for a client that is connected.
func (c *Client) Trace(d Direction, text string) { c.broker.Trace(c.info, d, text) }

// traceWrite describes the frames of one write. They are cut where a body is shared, so that no body is copied or loaded.
func (c *Client) traceWrite(out *Buffer) {
	for frames := range gather.Unshared(out) {
		for _, text := range c.info.Describe(bytes.Clone(frames)) {
			c.Trace(ToClient, text)
		}
	}
}
