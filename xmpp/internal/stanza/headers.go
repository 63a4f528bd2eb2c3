package stanza

import (
	"strconv"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
)

// HeadersSpace is the namespace of XEP-0131.
const HeadersSpace = "http://jabber.org/protocol/shim"

// ReadHeaders adds the headers in parent to m. Those that stand for a field of a message set that field.
func ReadHeaders(parent *xmlstream.Element, m *core.Message) error {
	for header := range parent.Find(HeadersSpace, "headers").All("header") {
		if err := SetHeader(m, header.Attr("name"), header.Text()); err != nil {
			return err
		}
	}
	return nil
}

// SetHeader is ReadHeaders for one header.
func SetHeader(m *core.Message, name, value string) (err error) {
	switch strings.ToLower(name) {
	case "":
		return Errorf(BadRequest, "a header needs a name")
	case "content-type":
		m.ContentType = value
	case "reply-to":
		m.ReplyTo = mapping.ParsePath(value)
		if value != "" {
			err = m.ReplyTo.Check()
		}
	case "correlation-id":
		m.CorrelationID = mapping.ParseCorrelationText(value)
	case "ttl":
		seconds, err := strconv.ParseFloat(value, 64)
		if err != nil || !(seconds >= 0 && seconds < 1<<32) {
			return Errorf(BadRequest, "%s must be a number of seconds, not %.40q", name, value)
		}
		if seconds > 0 {
			m.Deadline = core.Now().Add(time.Duration(seconds * float64(time.Second)))
		}
	case "priority":
		// To people a priority may as well be "high", which is then a header like any other.
		if n, err := strconv.ParseInt(value, 10, 8); err == nil && n >= 0 && n <= 9 {
			m.Priority = int8(n) - mapping.StompPriority
		} else {
			m.Headers = append(m.Headers, core.Header{Name: name, Value: value})
		}
	case "persistent":
		var persistent bool
		persistent, err = parseFlag(name, value)
		if !persistent {
			m.Guarantee = core.AtMostOnce
		}
	case "retain":
		m.Retain, err = parseFlag(name, value)
	default:
		m.Headers = append(m.Headers, core.Header{Name: name, Value: value})
	}
	return err
}

func parseFlag(name, value string) (bool, error) {
	flag, err := strconv.ParseBool(value)
	if err != nil {
		return false, Errorf(BadRequest, "%s must be true or false, not %.40q", name, value)
	}
	return flag, nil
}

// Headers returns the headers of m, led by the fields that it has set, or nothing if there are none.
func Headers(m *core.Message) xmlstream.XML { return HeadersFrom(m.To, m.ContentType, m) }

// HeadersFrom is Headers for a message that may come from a queue which it was not sent to. contentType stands for m's own.
func HeadersFrom(from core.Address, contentType string, m *core.Message) xmlstream.XML {
	var room [256]byte // most headers need no more
	headers := room[:0]
	add := func(name, value string) {
		headers = xmlstream.AppendAttribute(append(headers, "<header name='"...), name)
		headers = xmlstream.AppendText(append(headers, "'>"...), value)
		headers = append(headers, "</header>"...)
	}
	if contentType != "" {
		add("Content-Type", contentType)
	}
	if !m.ReplyTo.IsZero() {
		add("Reply-To", mapping.Path(m.ReplyTo))
	}
	if m.CorrelationID != "" {
		add("Correlation-ID", mapping.CorrelationText(m.CorrelationID))
	}
	if m.Deadline != 0 {
		// XEP-0131 counts a TTL from Created, so neither changes while the message waits.
		add("Created", Stamp(m.Time))
		add("TTL", strconv.FormatInt(max(1, int64(m.Deadline-m.Time+999)/1000), 10))
	}
	if m.Priority != 0 {
		add("Priority", strconv.Itoa(int(m.Priority)+mapping.StompPriority))
	}
	if original, renamed := mapping.OriginalPath(m, from); renamed {
		add(mapping.OriginalDestinationHeader, original)
	}
	for _, h := range m.Headers {
		// Only the field has been held to its sender's permissions.
		if !strings.EqualFold(h.Name, "Reply-To") {
			add(h.Name, h.Value)
		}
	}
	if len(headers) == 0 {
		return ""
	}
	return "<headers xmlns='" + HeadersSpace + "'>" + xmlstream.XML(headers) + "</headers>"
}
