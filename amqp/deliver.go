package amqp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/mapping"
)

// The functions in this file run on the client's writer.

var errTooLong = errors.New("its routing key, a property or a header's name has more than the 255 bytes that AMQP allows")

// writeOrigin writes the exchange and the routing key.
func (c *connection) writeOrigin(w *codec.Writer, m *core.Message) {
	if m.Via != nil {
		exchange, _ := c.namespace.Local(m.Via.Exchange)
		w.ShortString(exchange).ShortString(m.Via.Key)
		return
	}
	if m.To.Queue {
		w.ShortString(core.DefaultExchange)
	} else {
		w.ShortString(core.TopicSpace)
	}
	key := w.BeginShort()
	w.B = c.namespace.AppendKey(w.B, m.To)
	w.EndShort(key)
}

// finishDelivery adds the content to the method frame in w. Only once that has worked does the delivery get its tag, at tagAt.
func (ch *channel) finishDelivery(out *core.Buffer, w *codec.Writer, tagAt int, d *core.Delivery) error {
	m, start := d.Message(), len(w.B)
	ch.writeProperties(w.Header(ch.number, len(m.Body)), m, ch.attemptsOf(d))
	out.B = w.End()
	if w.TooLong {
		return errTooLong
	}
	if size := len(w.B) - start; size > ch.frameMax {
		return fmt.Errorf("its properties have %d bytes, and the consumer's frame_max is %d", size, ch.frameMax)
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

// track returns the delivery's tag.
func (ch *channel) track(d *core.Delivery) uint64 {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.lastTag++
	if d.NeedsAck() {
		ch.unacked.Add(ch.lastTag, d, unstaged)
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

func (c *connection) writeProperties(w *codec.Writer, m *core.Message, attempts int) {
	var p codec.Properties
	native := m.Via != nil && p.Parse(m.Via.Properties) == nil
	if !native {
		p = c.propertiesOf(m)
	}
	if codec.TextOf(p.ContentType) != m.ContentType { // A route has given it another.
		p.ContentType = m.ContentType
		p.Present |= codec.HasContentType
	}
	if m.Deadline == 0 { // It has been a dead letter.
		p.Present &^= codec.HasExpiration
	}
	died := m.Via != nil && len(m.Via.Deaths) > 0
	if native && m.Death == nil && !died && attempts == 0 {
		w.Properties(&p)
		return
	}
	if died || attempts > 0 || len(m.Headers) > 0 {
		p.Present |= codec.HasHeaders
	}
	w.BeforeHeaders(&p)
	if p.Has(codec.HasHeaders) {
		table := w.BeginLong()
		if native {
			copyHeaders(w, p.Headers, m, died)
		} else {
			writeTextHeaders(w, m)
		}
		if attempts > 0 { // after the sender's own, since clients keep the last of a name
			w.Field(mapping.AttemptsHeader, codec.Int64).LongLong(uint64(attempts))
		}
		if died {
			c.writeDeaths(w, m.Via.Deaths, p.Headers, p.Expiration)
		}
		w.EndLong(table)
	}
	w.AfterHeaders(&p)
}

// propertiesOf returns those of a message from another protocol, but for its headers.
func (c *connection) propertiesOf(m *core.Message) codec.Properties {
	p := codec.Properties{Present: codec.HasDeliveryMode, DeliveryMode: codec.Transient, Priority: core.SendersPriority(m)}
	if m.Guarantee > core.AtMostOnce {
		p.DeliveryMode = codec.Persistent
	}
	if m.Via != nil {
		p.Priority = m.Via.Priority
	}
	if p.Priority != 0 {
		p.Present |= codec.HasPriority
	}
	text := func(property codec.Property, value string) string {
		if value != "" {
			p.Present |= property
		}
		return value
	}
	header := func(property codec.Property, name string) string {
		value, _ := m.Header(name)
		return text(property, value)
	}
	p.ContentType, p.CorrelationID = text(codec.HasContentType, m.ContentType), text(codec.HasCorrelationID, m.CorrelationID)
	p.ContentEncoding, p.MessageID = header(codec.HasContentEncoding, encodingHeader), header(codec.HasMessageID, messageIDHeader)
	p.Type, p.AppID = header(codec.HasType, typeHeader), header(codec.HasAppID, appIDHeader)
	if m.Deadline != 0 {
		p.Expiration = text(codec.HasExpiration, strconv.FormatInt(int64(max(m.Deadline-core.Now(), 0)), 10))
	}
	if !m.ReplyTo.IsZero() {
		p.ReplyTo = text(codec.HasReplyTo, c.replyName(m.ReplyTo))
	}
	return p
}

func writeTextHeaders(w *codec.Writer, m *core.Message) {
	for _, h := range m.Headers {
		if !slices.Contains([]string{encodingHeader, messageIDHeader, typeHeader, appIDHeader}, h.Name) {
			w.Text(h.Name, h.Value)
		}
	}
}

// letterPrefix begins the headers that say why a message is in a dead store.
const letterPrefix = "dead-"

// copyHeaders writes the sender's headers but those that its deaths replace. A letter
// in a dead store gets the dead- headers, and one that an exchange has routed has x-death instead.
func copyHeaders(w *codec.Writer, own codec.Table, m *core.Message, died bool) {
	stored := m.Death != nil && (!died || m.Via.Deaths[0].Queue != m.Death.Origin.Name)
	for name, v := range own.All {
		replaced := died && (name == deathHeader || strings.HasPrefix(name, lastDeathPrefix))
		if !replaced && !(stored && strings.HasPrefix(name, letterPrefix)) {
			w.Copy(name, v)
		}
	}
	for _, h := range m.Headers {
		if stored && strings.HasPrefix(h.Name, letterPrefix) {
			w.Text(h.Name, h.Value)
		}
	}
}
