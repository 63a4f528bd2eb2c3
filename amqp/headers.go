package amqp

import (
	"slices"
	"strings"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// A message from an AMQP client has its headers twice: as text, and with their types in its sender's
// table. Dead stores and links change only the text, so that decides which headers the message has.

// The headers in which the other protocols see the properties that the core has no field for.
const (
	encodingHeader  = "content-encoding"
	messageIDHeader = "amqp-message-id"
	timestampHeader = "amqp-timestamp"
	typeHeader      = "amqp-type"
	userIDHeader    = "amqp-user-id"
	appIDHeader     = "amqp-app-id"
)

// standsForProperty reports whether a header only repeats one of p.
func standsForProperty(name string, p *codec.Properties) bool {
	switch name {
	case encodingHeader:
		return p.Has(codec.HasContentEncoding)
	case messageIDHeader:
		return p.Has(codec.HasMessageID)
	case timestampHeader:
		return p.Has(codec.HasTimestamp)
	case typeHeader:
		return p.Has(codec.HasType)
	case userIDHeader:
		return p.Has(codec.HasUserID)
	case appIDHeader:
		return p.Has(codec.HasAppID)
	}
	return false
}

// headersAreAsSent reports whether p's table is all that headers say.
func headersAreAsSent(headers []core.Header, p *codec.Properties) bool {
	for name, v := range p.Headers.All {
		if len(headers) == 0 || headers[0].Name != name || v.Type == codec.String && headers[0].Value != v.Data {
			return false
		}
		headers = headers[1:]
	}
	return !slices.ContainsFunc(headers, func(h core.Header) bool { return !standsForProperty(h.Name, p) })
}

// writeHeaders writes m's headers, with their types where p's table has the same.
func writeHeaders(w *codec.Writer, m *core.Message, p *codec.Properties) {
	type field struct {
		name  string
		value codec.Value
	}
	var sent map[core.Header]field
	if p.Headers != "" {
		sent = make(map[core.Header]field)
	}
	for name, v := range p.Headers.All {
		sent[core.Header{Name: codec.TextOf(name), Value: v.Text()}] = field{name, v}
	}
	for _, h := range m.Headers {
		switch f, typed := sent[h]; {
		case replacedByDeaths(h.Name, m):
		case typed:
			w.Copy(f.name, f.value)
		case !standsForProperty(h.Name, p):
			w.Text(h.Name, h.Value)
		}
	}
}

// replacedByDeaths reports whether writeDeaths takes the place of a header. The dead-
// headers show only in a dead store, and not on a letter that an exchange has routed.
func replacedByDeaths(name string, m *core.Message) bool {
	if m.Via == nil || len(m.Via.Deaths) == 0 {
		return false
	}
	routed := m.Death != nil && m.Via.Deaths[0].Queue == m.Death.Origin.Name
	return name == deathHeader || strings.HasPrefix(name, lastDeathPrefix) || routed && strings.HasPrefix(name, "dead-")
}
