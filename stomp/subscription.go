package stomp

import (
	"strconv"
	"strings"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/mapping"
)

// A subscription is what one SUBSCRIBE made: a consumer for each of its queues, and one for its topics.
type subscription struct {
	connection  *connection
	id          string // a 1.0 client may give none
	destination string // as the client wrote it
	mode        ackMode
	rabbitMQ    bool // it asked in that dialect, whose applications count on a redelivered header
	consumers   []*core.Consumer
	toExchange  bool
	ownQueue    core.Address // a temporary one that is bound to its exchange, or none
	prefetch    int          // 0 is no limit
	widened     int
	acks        subscriptionAcks

	ended atomic.Bool
	holds atomic.Int32 // its own until it ends, and one for each ack that waits for a COMMIT
}

// end stops the deliveries, and gives the unacked ones back once no transaction has an ack for one of them.
func (s *subscription) end() {
	s.ended.Store(true)
	// Stopping apart from closing lets later messages overtake those that come back, so it is the exception.
	if s.holds.Load() > 1 {
		for _, consumer := range s.consumers {
			consumer.Stop()
		}
	}
	s.release()
}

// widen lets the deliveries that were acked in a transaction not count against the
// prefetch. Otherwise a client with a prefetch of 1 could never commit a batch.
func (s *subscription) widen(reserved int) {
	if s.prefetch == 0 || reserved == s.widened {
		return
	}
	s.widened = reserved
	for _, consumer := range s.consumers {
		consumer.SetPrefetch(s.prefetch + reserved)
	}
}

func (s *subscription) hold() { s.holds.Add(1) }

// release may be called from any goroutine.
func (s *subscription) release() {
	if s.holds.Add(-1) > 0 {
		return
	}
	for _, consumer := range s.consumers {
		consumer.Close()
	}
	s.connection.client.EndTemporary(s.ownQueue)
	s.connection.unacked.close(s)
}

// An encoder writes one consumer's MESSAGE frames.
type encoder struct {
	*subscription
	alias string // the client's own name for a temporary destination

	from  core.Address // of the latest delivery
	via   *core.Via    // likewise, if the subscription is to an exchange
	start []byte       // how a frame from there starts
}

// Encode implements core.Encoder.
func (e *encoder) Encode(out *core.Buffer, d *core.Delivery) error {
	c, m := e.connection, d.Message()
	b := e.appendStart(out.B, d.Address(), m)
	if d.NeedsAck() {
		id, ok := c.unacked.add(e.subscription, d.ID(), d)
		if !ok {
			return nil // the consumer was closed just now, which took d back
		}
		if c.version >= stompframe.V12 {
			b = append(appendAckID(append(b, "ack:"...), id), '\n')
		}
	}
	if d.Redelivered() {
		b = append(b, "redelivered:true\n"...)
	} else if e.rabbitMQ {
		b = append(b, "redelivered:false\n"...)
	}
	if attempts := d.Attempts(); attempts > 0 {
		b = stompframe.AppendNumber(b, mapping.AttemptsHeader, int64(attempts))
	}
	if d.Retained() {
		b = append(b, "retain:true\n"...)
	}
	out.B = append(stompframe.AppendMessageHeaders(b, c.version, c.shown(m), d.Deadline()), '\n')
	out.Share(m.Body)
	out.B = append(out.B, stompframe.End...)
	return nil
}

func (e *encoder) appendStart(b []byte, from core.Address, m *core.Message) []byte {
	var via *core.Via
	if e.toExchange {
		via = m.Via
	}
	if from != e.from || via != e.via {
		e.via = via
		v, start := e.connection.version, stompframe.Start(e.start[:0], stompframe.Message)
		if e.id != "" {
			start = stompframe.AppendHeader(start, v, "subscription", e.id)
		}
		if name := e.nameFor(from); name != "" {
			start = stompframe.AppendHeader(start, v, "destination", name)
		} else {
			start = stompframe.AppendDestination(start, v, "destination", e.connection.leave(from))
		}
		start = append(start, "message-id:"...)
		e.from, e.start = from, start
	}
	b = append(strconv.AppendUint(append(b, e.start...), m.ID, 10), '\n')
	if sentTo := m.OriginalDestination(); sentTo != from {
		b = stompframe.AppendDestination(b, e.connection.version, mapping.OriginalDestinationHeader, e.connection.leave(sentTo))
	}
	return b
}

// nameFor returns the client's own name for an address, or "" if it knows it by the usual one.
func (e *encoder) nameFor(from core.Address) string {
	if e.via != nil {
		return e.connection.viaDestination(e.via)
	}
	if e.alias == "" && strings.HasPrefix(e.destination, exchangePrefix) {
		return exchangeDestination(e.connection.leave(from))
	}
	return e.alias
}
