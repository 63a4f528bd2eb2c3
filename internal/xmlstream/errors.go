package xmlstream

import (
	"errors"
	"fmt"
	"strings"
)

// StreamSpace is the namespace of a stream's own elements.
const StreamSpace = "http://etherx.jabber.org/streams"

const streamErrorSpace = "urn:ietf:params:xml:ns:xmpp-streams"

// ErrClosed is a Reader's answer to the end tag of the stream.
var ErrClosed = errors.New("the peer closed the stream")

// A StreamError ends a stream, with a condition of RFC 6120, section 4.9.3.
type StreamError struct{ Condition, Text string }

// ParseStreamError reads a <stream:error/>.
func ParseStreamError(e *Element) *StreamError {
	parsed := &StreamError{Condition: "undefined-condition", Text: e.Find(streamErrorSpace, "text").Text()}
	if first := e.First(); first != nil {
		parsed.Condition = first.Name
	}
	return parsed
}

func (e *StreamError) Error() string { return strings.TrimSuffix(e.Condition+": "+e.Text, ": ") }

// XML returns e as an element that needs no surrounding declarations.
func (e *StreamError) XML() XML {
	return Format("<stream:error xmlns:stream='"+StreamSpace+"'><%s xmlns='"+streamErrorSpace+"'/>"+
		"<text xmlns='"+streamErrorSpace+"'>%s</text></stream:error>", e.Condition, e.Text)
}

func malformed(why string) error { return &StreamError{"not-well-formed", why} }

func restricted(what string) error {
	return &StreamError{"restricted-xml", "XMPP does not allow " + what}
}

func overLimit(format string, limit int64) error {
	return &StreamError{"policy-violation", fmt.Sprintf(format, limit)}
}
