package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/mapping"
)

// This file encodes messages. For a server's connection, that happens on the client's writer.

var errTooLong = errors.New("its routing key, a property or a header's name has more than the 255 bytes that AMQP allows")

// writeOrigin writes the exchange and the routing key. On amq.topic that is the message's topic, which a route may have changed.
func (c *connection) writeOrigin(w *codec.Writer, m *core.Message) {
	if m.Via != nil {
		if exchange, _ := c.namespace.Local(m.Via.Exchange); m.AsSent || m.To.Queue || exchange != core.TopicSpace {
			w.ShortString(exchange).ShortString(m.Via.Key)
			return
		}
	}
	c.writeAddress(w, m.To)
}

// writeAddress writes the exchange and the routing key that name a queue or a topic.
func (c *connection) writeAddress(w *codec.Writer, a core.Address) {
	if a.Queue {
		w.ShortString(core.DefaultExchange)
	} else {
		w.ShortString(core.TopicSpace)
	}
	key := w.BeginShort()
	w.B = c.namespace.AppendKey(w.B, a)
	w.EndShort(key)
}

// finishDelivery adds the content to the method frame in w. Only once that has worked does the delivery get its tag, at tagAt.
func (ch *channel) finishDelivery(out *core.Buffer, w *codec.Writer, tagAt int, d *core.Delivery) error {
	m, start := withOriginalDestination(d.Message()), len(w.B)
	w.Header(ch.number, len(m.Body))
	if attempts := ch.attemptsOf(d); m.AsSent && attempts == 0 {
		w.B = append(w.B, m.Via.Properties...)
	} else {
		p := ch.propertiesOf(m)
		ch.writeProperties(w, m, &p, attempts)
	}
	out.B = w.End()
	if err := ch.checkFits(w, len(w.B)-start); err != nil {
		return err
	}
	binary.BigEndian.PutUint64(out.B[tagAt:], ch.track(d))
	for body := m.Body; len(body) > 0; {
		size := min(len(body), ch.frameMax-codec.FrameOverhead)
		out.B = codec.AppendPrefix(out.B, codec.Prefix{Type: codec.BodyFrame, Channel: ch.number, Size: uint32(size)})
		out.Share(body[:size])
		out.B = append(out.B, codec.FrameEnd)
		body = body[size:]
	}
	return nil
}

// checkFits reports why what w has written cannot be sent, given the size of its header frame.
func (c *connection) checkFits(w *codec.Writer, headerFrame int) error {
	if w.TooLong {
		return errTooLong
	}
	if headerFrame > c.frameMax {
		return fmt.Errorf("its properties have %d bytes, and frame_max is %d", headerFrame, c.frameMax)
	}
	return nil
}

// track returns the delivery's tag.
func (ch *channel) track(d *core.Delivery) uint64 {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.lastTag++
	if d.NeedsAck() {
		ch.unacked.Append(ch.lastTag, d, unstaged)
	}
	return ch.lastTag
}

// attemptsOf returns the failed deliveries to tell a consumer of. RabbitMQ's classic
// queues add no header, so neither does a queue that a client has declared as one.
func (c *connection) attemptsOf(d *core.Delivery) int {
	if d.Attempts() == 0 || !d.Address().Queue {
		return d.Attempts()
	}
	if terms, declared := c.server.broker.QueueTerms(d.Address().Name); declared && !terms.ShowsAttempts && terms.Rule.MaxDeliveries == nil {
		return 0
	}
	return d.Attempts()
}

// writeProperties writes p, with m's headers and any failed attempts.
func (c *connection) writeProperties(w *codec.Writer, m *core.Message, p *codec.Properties, attempts int) {
	died := m.Via != nil && len(m.Via.Deaths) > 0
	if !died && attempts == 0 && headersAreAsSent(m.Headers, p) {
		w.Properties(p)
		return
	}
	p.Present |= codec.HasHeaders
	w.BeforeHeaders(p)
	table := w.BeginLong()
	writeHeaders(w, m, p)
	if attempts > 0 { // after the sender's own, since clients keep the last of a name
		w.Field(mapping.AttemptsHeader, codec.Int64).LongLong(uint64(attempts))
	}
	if died {
		c.writeDeaths(w, m.Via.Deaths, p.Headers, p.Expiration)
	}
	w.EndLong(table)
	w.AfterHeaders(p)
}

// propertiesOf returns those that m was sent with, as far as they still hold.
func (c *connection) propertiesOf(m *core.Message) (p codec.Properties) {
	if m.Via == nil || p.Parse(m.Via.Properties) != nil {
		return c.translate(m)
	}
	if codec.TextOf(p.ContentType) != m.ContentType { // A route has given it another.
		p.ContentType = m.ContentType
		p.Present |= codec.HasContentType
	}
	if m.Deadline == 0 { // It has been a dead letter.
		p.Present &^= codec.HasExpiration
	}
	return p
}

func setExpiration(p *codec.Properties, deadline core.Instant) {
	p.Expiration = strconv.FormatInt(int64(max(deadline-core.Now(), 0)), 10)
	p.Present |= codec.HasExpiration
}

// translate returns the properties of a message from another protocol, but for its headers.
func (c *connection) translate(m *core.Message) codec.Properties {
	header := func(name string) string {
		value, _ := m.Header(name)
		return value
	}
	p := codec.Properties{
		DeliveryMode: codec.Transient, Priority: core.SendersPriority(m), ContentType: m.ContentType, CorrelationID: m.CorrelationID,
		ContentEncoding: header(encodingHeader), MessageID: header(messageIDHeader), Type: header(typeHeader), AppID: header(appIDHeader),
	}
	if m.Guarantee > core.AtMostOnce {
		p.DeliveryMode = codec.Persistent
	}
	if m.Via != nil {
		p.Priority = m.Via.Priority
	}
	if m.Deadline != 0 {
		setExpiration(&p, m.Deadline)
	}
	if !m.ReplyTo.IsZero() {
		p.ReplyTo = c.replyName(m.ReplyTo)
	}
	p.MarkPresent()
	return p
}
