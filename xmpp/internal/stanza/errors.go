package stanza

import (
	"errors"
	"fmt"

	"bridge/core"
	"bridge/internal/xmlstream"
)

const errorSpace = "urn:ietf:params:xml:ns:xmpp-stanzas"

// A Condition is the kind of a stanza error, from RFC 6120, section 8.3.3.
type Condition string

// The conditions in use.
const (
	BadRequest           Condition = "bad-request"
	Conflict             Condition = "conflict"
	Forbidden            Condition = "forbidden"
	InternalError        Condition = "internal-server-error"
	ItemNotFound         Condition = "item-not-found"
	JIDMalformed         Condition = "jid-malformed"
	NotAcceptable        Condition = "not-acceptable"
	NotAllowed           Condition = "not-allowed"
	NotAuthorized        Condition = "not-authorized"
	NotImplemented       Condition = "feature-not-implemented"
	PolicyViolation      Condition = "policy-violation"
	RecipientUnavailable Condition = "recipient-unavailable"
	RemoteServerNotFound Condition = "remote-server-not-found"
	RemoteServerTimeout  Condition = "remote-server-timeout"
	ResourceConstraint   Condition = "resource-constraint"
	ServiceUnavailable   Condition = "service-unavailable"
	UnexpectedRequest    Condition = "unexpected-request"
)

// ErrUnhandled refuses a stanza that its recipient does not understand.
var ErrUnhandled error = &Error{Condition: ServiceUnavailable}

// An Error refuses one stanza.
type Error struct {
	Condition Condition
	Text      string
	Detail    xmlstream.XML // a condition of the extension's own
}

// Errorf returns an Error with a text for people.
func Errorf(c Condition, format string, args ...any) *Error {
	return &Error{Condition: c, Text: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return string(e.Condition) + ": " + e.Text }

// errorFor puts a refusal of the core into XMPP's terms.
func errorFor(err error) *Error {
	if own, ok := errors.AsType[*Error](err); ok {
		return own
	}
	condition := InternalError
	switch {
	case errors.Is(err, core.ErrFull):
		condition = ResourceConstraint
	case errors.Is(err, core.ErrDenied):
		condition = Forbidden
	case errors.Is(err, core.ErrTooLarge):
		condition = NotAcceptable
	case errors.Is(err, core.ErrInvalid):
		condition = BadRequest
	case errors.Is(err, core.ErrNotFound):
		condition = ItemNotFound
	case errors.Is(err, core.ErrStopping), errors.Is(err, core.ErrUnavailable):
		condition = ServiceUnavailable
	}
	return &Error{Condition: condition, Text: err.Error()}
}

func (e *Error) xml() xmlstream.XML {
	kind := "cancel"
	switch e.Condition {
	case Forbidden, NotAuthorized:
		kind = "auth"
	case ResourceConstraint, InternalError:
		kind = "wait"
	case BadRequest, JIDMalformed, NotAcceptable, PolicyViolation:
		kind = "modify"
	}
	var text xmlstream.XML
	if e.Text != "" {
		text = "<text xmlns='" + errorSpace + "'>" + xmlstream.Text(e.Text) + "</text>"
	}
	var code xmlstream.XML
	if e.Condition == ItemNotFound {
		code = " code='404'" // Profanity 0.13 publishes its first OMEMO device only if it sees this code of XEP-0086
	}
	return xmlstream.Format("<error type='%s'%s><%s xmlns='"+errorSpace+"'/>%s%s</error>", kind, code, string(e.Condition), text, e.Detail)
}

// Condition returns the condition of an error stanza, or "".
func (s *Stanza) Condition() Condition {
	if e := s.Child("error"); e != nil {
		for _, child := range e.Children {
			if child.Space == errorSpace && child.Name != "text" {
				return Condition(child.Name)
			}
		}
	}
	return ""
}

// ErrorText returns the sender's own words for an error, if it gave any.
func (s *Stanza) ErrorText() string {
	return s.Child("error").Find(errorSpace, "text").Text()
}

// Absent reports whether c is what a server says of somebody whom it cannot reach.
func (c Condition) Absent() bool {
	return c == ServiceUnavailable || c == RecipientUnavailable || c == ItemNotFound ||
		c == RemoteServerNotFound || c == RemoteServerTimeout
}
