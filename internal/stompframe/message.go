package stompframe

import (
	"bytes"
	"fmt"
	"strings"
	"unicode/utf8"

	"bridge/core"
	"bridge/mapping"
)

const (
	highestPriority = 9
	lastInstant     = 1 << 53 // later times are cut to this one, so that sums cannot overflow
)

// A role is what a header means to a message. Roles are bits, so that they form sets.
type role uint16

const (
	custom   role = 0
	envelope role = 1 << iota // belongs to the frame, and to no message
	contentType
	correlationID
	replyTo
	group
	priority
	persistent
	retain
	expires
	expiration
	delay
	dueTime
	repetition
	timestamp // custom, but it takes the place of the broker's
)

func roleOf[T string | []byte](name T) role {
	switch string(name) {
	case "destination", "content-length", "receipt", "transaction", "message-id", "subscription", "ack", "redelivered", "browser":
		return envelope
	case "content-type":
		return contentType
	case "correlation-id":
		return correlationID
	case "reply-to":
		return replyTo
	case "JMSXGroupID":
		return group
	case "priority":
		return priority
	case "persistent":
		return persistent
	case "retain":
		return retain
	case "expires":
		return expires
	case "expiration":
		return expiration
	case "AMQ_SCHEDULED_DELAY":
		return delay
	case "AMQ_SCHEDULED_TIME":
		return dueTime
	case "AMQ_SCHEDULED_REPEAT", "AMQ_SCHEDULED_CRON":
		return repetition
	case "timestamp":
		return timestamp
	}
	return custom
}

// IsField reports whether a header of a SEND sets a field of its message.
func IsField(name string) bool { return roleOf(name)&^(envelope|timestamp) != custom }

// apparentRole is the role that a header has for a peer that trims names, as many do.
func apparentRole(name string) role { return roleOf(strings.TrimSpace(name)) }

// An Unpacker makes messages of one connection's SEND or MESSAGE frames.
// It reuses the strings that rarely change. The zero Unpacker is ready.
type Unpacker struct {
	contentType string
	replyText   string
	replyTo     core.Address
}

// Unpack returns a message that shares nothing with f but a large body. A reply-to that names no
// topic or queue stays an ordinary header, and bytes that are not UTF-8 become U+FFFD.
func (u *Unpacker) Unpack(f *Frame, to core.Address) (*core.Message, error) {
	var m *core.Message
	if f.ownsBody {
		m = &core.Message{To: to, Body: f.Body}
	} else {
		m = core.NewMessage(to, f.Body)
	}
	m.Guarantee = core.AtLeastOnce
	var seen role
	texts, textBytes := 0, 0
	for i := range f.Headers {
		h := &f.Headers[i]
		r := roleOf(h.Name)
		switch {
		case r == envelope:
		case u.isText(r, h, seen):
			texts, textBytes = texts+1, textBytes+len(h.Name)+len(h.Value)
		case seen&r == 0:
			if err := u.setField(m, r, h); err != nil {
				return nil, err
			}
		}
		seen |= r
	}
	if texts > 0 {
		u.copyTexts(m, f, texts, textBytes)
	}
	return m, nil
}

// isText reports whether the message keeps h's own bytes. Of a field's repeated headers only the first counts.
func (u *Unpacker) isText(r role, h *Header, seen role) bool {
	switch {
	case r == custom || r == timestamp:
		return true
	case seen&r != 0:
		return false
	case r == replyTo && string(h.Value) != u.replyText:
		u.replyText = string(h.Value)
		u.replyTo, _ = mapping.ParseDestination(u.replyText)
	}
	return r == correlationID || r == group || r == replyTo && u.replyTo.IsZero() && len(h.Value) > 0
}

func (u *Unpacker) setField(m *core.Message, r role, h *Header) error {
	switch r {
	case contentType:
		if string(h.Value) != u.contentType {
			u.contentType = strings.ToValidUTF8(string(h.Value), string(utf8.RuneError))
		}
		m.ContentType = u.contentType
	case replyTo:
		m.ReplyTo = u.replyTo
	case persistent:
		if isWord(h.Value, "false") {
			m.Guarantee = core.AtMostOnce
		}
	case retain:
		m.Retain = isWord(h.Value, "true")
	case repetition:
		if len(h.Value) > 0 && string(h.Value) != "0" {
			return fmt.Errorf("%w header %s: a message can be delayed, but not repeated", core.ErrInvalid, h.Name)
		}
	default:
		n, ok := ParseNumber(h.Value)
		if digits, negative := bytes.CutPrefix(h.Value, []byte{'-'}); negative && (r == priority || r == expires) {
			_, ok = ParseNumber(digits) // it counts as 0, for other brokers take it
		}
		if !ok {
			return fmt.Errorf("%w header %s: %.40q is not a whole number from 0 up", core.ErrInvalid, h.Name, h.Value)
		}
		setNumber(m, r, min(n, lastInstant))
	}
	return nil
}

func setNumber(m *core.Message, r role, n int64) {
	switch r {
	case priority:
		m.Priority = int8(min(n, highestPriority) - mapping.StompPriority)
	case expires:
		shorten(m, core.Instant(n))
	case expiration:
		shorten(m, core.Now()+core.Instant(n))
	case dueTime:
		m.Due = core.Instant(n)
	case delay:
		if n > 0 {
			m.Due = core.Now() + core.Instant(n)
		}
	}
}

func shorten(m *core.Message, deadline core.Instant) {
	if m.Deadline == 0 || deadline != 0 && deadline < m.Deadline {
		m.Deadline = deadline
	}
}

func isWord(value []byte, word string) bool {
	return bytes.EqualFold(bytes.TrimSpace(value), []byte(word))
}

// copyTexts cuts all of a message's strings from a single allocation.
func (u *Unpacker) copyTexts(m *core.Message, f *Frame, count, size int) {
	var all strings.Builder
	all.Grow(size)
	cut := func(text []byte) string {
		if !utf8.Valid(text) {
			text = bytes.ToValidUTF8(text, []byte(string(utf8.RuneError)))
		}
		all.Write(text)
		return all.String()[all.Len()-len(text):]
	}
	var seen role
	for i := range f.Headers {
		h := &f.Headers[i]
		r := roleOf(h.Name)
		switch {
		case !u.isText(r, h, seen):
		case r == correlationID:
			m.CorrelationID = mapping.ParseCorrelationText(cut(h.Value))
		case r == group:
			m.Group = cut(h.Value)
		default:
			if m.Headers == nil {
				m.Headers = make([]core.Header, 0, count)
			}
			m.Headers = append(m.Headers, core.Header{Name: cut(h.Name), Value: cut(h.Value)})
		}
		seen |= r
	}
}

// AppendSendHeaders appends the headers of a SEND that carries m, from content-length on.
// The caller adds destination, and receipt or retain if it wants them.
func AppendSendHeaders(b []byte, v Version, m *core.Message, deadline core.Instant) []byte {
	b, _ = appendFields(b, v, m, deadline)
	for _, h := range m.Headers {
		if r := apparentRole(h.Name); r == custom || r == timestamp {
			b = AppendHeader(b, v, h.Name, h.Value)
		}
	}
	return b
}

// AppendMessageHeaders appends the headers of a MESSAGE that carries m, from
// content-length on, as mapping.StompHeader describes them. The caller adds the envelope.
func AppendMessageHeaders(b []byte, v Version, m *core.Message, deadline core.Instant) []byte {
	b, written := appendFields(b, v, m, deadline)
	var shown role
	for _, h := range m.Headers {
		// Only the field may say where to reply, because only the field's sender was checked.
		if r := apparentRole(h.Name); r&(written|envelope|retain|replyTo) == 0 {
			b, shown = AppendHeader(b, v, h.Name, h.Value), shown|r
		}
	}
	// Applications written for ActiveMQ count on these three.
	if (written|shown)&priority == 0 {
		b = append(b, "priority:4\n"...)
	}
	if (written|shown)&expires == 0 {
		b = append(b, "expires:0\n"...)
	}
	if shown&timestamp == 0 {
		b = AppendNumber(b, "timestamp", int64(m.Time))
	}
	return b
}

// appendFields writes content-length first, because ruby-stomp takes an earlier x-content-length for it.
func appendFields(b []byte, v Version, m *core.Message, deadline core.Instant) (_ []byte, written role) {
	b, written = AppendNumber(b, "content-length", int64(len(m.Body))), persistent
	if m.Guarantee == core.AtMostOnce {
		b = append(b, "persistent:false\n"...)
	} else {
		b = append(b, "persistent:true\n"...)
	}
	if m.ContentType != "" {
		b, written = AppendHeader(b, v, "content-type", m.ContentType), written|contentType
	}
	if m.CorrelationID != "" {
		b, written = AppendHeader(b, v, "correlation-id", mapping.CorrelationText(m.CorrelationID)), written|correlationID
	}
	if !m.ReplyTo.IsZero() {
		b, written = AppendDestination(b, v, "reply-to", m.ReplyTo), written|replyTo
	}
	if m.Group != "" {
		b, written = AppendHeader(b, v, "JMSXGroupID", m.Group), written|group
	}
	if m.Priority != 0 {
		b, written = AppendNumber(b, "priority", int64(m.Priority)+mapping.StompPriority), written|priority
	}
	if deadline != 0 {
		b, written = AppendNumber(b, "expires", int64(deadline)), written|expires
	}
	return b, written
}

// AppendDestination appends a header whose value is a topic, a filter or a queue.
func AppendDestination(b []byte, v Version, name string, a core.Address) []byte {
	return AppendHeader(b, v, name, mapping.AppendDestination(make([]byte, 0, 256), a))
}
