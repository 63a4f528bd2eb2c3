// Package stanza is the vocabulary that the XMPP services share: addresses,
// stanzas, errors, forms, paging, discovery and headers.
package stanza

import (
	"slices"
	"strconv"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
)

// The namespaces that more than one service needs.
const (
	ClientSpace     = "jabber:client"
	PingSpace       = "urn:xmpp:ping"
	CarbonsSpace    = "urn:xmpp:carbons:2"
	ChatStateSpace  = "http://jabber.org/protocol/chatstates"
	DelaySpace      = "urn:xmpp:delay"
	OccupantSpace   = "http://jabber.org/protocol/muc#user"
	ForwardingSpace = "urn:xmpp:forward:0"
)

// The names of the three stanzas.
const (
	IQ       = "iq"
	Message  = "message"
	Presence = "presence"
)

// A Stanza is an iq, a message or a presence.
type Stanza struct {
	*xmlstream.Element

	From, To JID
	ID, Type string
}

// Read returns e as a stanza. If it also returns an error, the stanza serves only to refuse it.
// The caller sets From, because only it knows whom to believe.
func Read(e *xmlstream.Element) (s *Stanza, err error) {
	s = &Stanza{Element: e, ID: e.Attr("id"), Type: e.Attr("type")}
	if to := e.Attr("to"); to != "" {
		if s.To, err = ParseJID(to); err != nil {
			return s, err
		}
	}
	if s.Name == IQ && !s.IsAnswer() && (s.Type != "get" && s.Type != "set" || len(s.Children) != 1) {
		return s, Errorf(BadRequest, "a request needs the type get or set, and exactly one child")
	}
	return s, nil
}

// IsStanza reports whether e is a stanza of a stream with that namespace.
func IsStanza(e *xmlstream.Element, space string) bool {
	return e.Space == space && (e.Name == IQ || e.Name == Message || e.Name == Presence)
}

// IsAnswer reports whether s is a result or an error, which must get no reply.
func (s *Stanza) IsAnswer() bool { return s.Type == "error" || s.Name == IQ && s.Type == "result" }

// Asks reports whether s is a request with that child.
func (s *Stanza) Asks(space, name string) bool {
	return s.Name == IQ && !s.IsAnswer() && s.First().Is(space, name)
}

// Body returns the text of a message.
func (s *Stanza) Body() string { return s.Child("body").Text() }

// An Envelope is the start tag of a stanza. Empty fields are left out.
type Envelope struct {
	Name     string
	From, To JID
	ID, Type string
}

// Wrap returns the stanza with that content.
func (e Envelope) Wrap(content xmlstream.XML) xmlstream.XML {
	return "<" + xmlstream.XML(e.Name) + xmlstream.Attr("type", e.Type) + xmlstream.Attr("id", e.ID) +
		xmlstream.Attr("from", e.From.String()) + xmlstream.Attr("to", e.To.String()) + ">" + content + "</" + xmlstream.XML(e.Name) + ">"
}

// Envelope returns the envelope of s. Unlike s, it may be kept.
func (s *Stanza) Envelope() Envelope {
	name := Message
	switch s.Name {
	case IQ:
		name = IQ
	case Presence:
		name = Presence
	}
	return Envelope{Name: name, From: s.From, To: s.To, ID: s.ID, Type: s.Type}
}

// Result returns the answer to a request.
func (e Envelope) Result(content xmlstream.XML) xmlstream.XML {
	e.From, e.To, e.Type = e.To, e.From, "result"
	return e.Wrap(content)
}

// Refusal returns the error that answers a stanza.
func (e Envelope) Refusal(err error) xmlstream.XML {
	var content xmlstream.XML
	if e.Name == Presence && e.To.Resource != "" {
		content = "<x xmlns='http://jabber.org/protocol/muc'/>" // some clients see a failed join only by this
	}
	e.From, e.To, e.Type = e.To, e.From, "error"
	return e.Wrap(content + errorFor(err).xml())
}

// Content returns the children of s, without those in the given namespaces.
func (s *Stanza) Content(without ...string) xmlstream.XML {
	var parts []xmlstream.XML
	for _, child := range s.Children {
		if !slices.Contains(without, child.Space) {
			parts = append(parts, child.XML())
		}
	}
	return xmlstream.Join(parts)
}

// MessageID returns the id of m as the value of an attribute.
func MessageID(m *core.Message) xmlstream.XML { return xmlstream.XML(strconv.FormatUint(m.ID, 10)) }

// Delay returns the mark of XEP-0203 for something that happened at a past time.
func Delay(from JID, at core.Instant) xmlstream.XML {
	return xmlstream.Format("<delay xmlns='"+DelaySpace+"' from='%s' stamp='%s'/>", from, Stamp(at))
}

// Stamp returns an instant as XEP-0082 writes it.
func Stamp(at core.Instant) string { return at.Time().UTC().Format("2006-01-02T15:04:05.000Z") }

// ParseStamp reverses Stamp. No text is no instant.
func ParseStamp(text string) (core.Instant, error) {
	if text == "" {
		return 0, nil
	}
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return 0, Errorf(BadRequest, "%.40q is not a time such as 2030-01-31T12:00:00Z", text)
	}
	return core.Instant(t.UnixMilli()), nil
}

// Forwarded returns a message, which Wrap has made, inside the element of XEP-0297.
func Forwarded(delay, message xmlstream.XML) xmlstream.XML {
	return "<forwarded xmlns='" + ForwardingSpace + "'>" + delay +
		"<message xmlns='" + ClientSpace + "'" + message[len("<message"):] + "</forwarded>"
}
