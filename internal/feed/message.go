package feed

import (
	"time"

	"bridge/core"
	"bridge/mapping"
)

// A message is a core.Message as JSON shows it.
type message struct {
	Lease         string            `json:"lease,omitempty"`
	ID            uint64            `json:"id,string"` // JavaScript's numbers cannot hold every id
	Name          string            `json:"name"`
	Time          time.Time         `json:"time"`
	Expires       time.Time         `json:"expires,omitzero"`
	ContentType   string            `json:"content_type,omitempty"`
	ReplyTo       string            `json:"reply_to,omitempty"`
	CorrelationID string            `json:"correlation_id,omitempty"`
	Group         string            `json:"group,omitempty"`
	Retained      bool              `json:"retained,omitempty"`
	Redelivered   bool              `json:"redelivered,omitempty"`
	Attempts      int               `json:"attempts,omitempty"`
	Headers       map[string]string `json:"headers"`
	Body          *string           `json:"body,omitempty"`
	BodyBase64    []byte            `json:"body_base64,omitempty"`

	source *core.Message // output.message takes the body from here
}

func show(m *core.Message, deadline core.Instant) message { return showFrom(m.To, m, deadline) }

// showFrom is show for a message that may come from a queue which it was not sent to.
func showFrom(from core.Address, m *core.Message, deadline core.Instant) message {
	shown := message{
		ID: m.ID, Name: m.To.Name, Time: m.Time.Time().UTC(), ContentType: m.ContentType,
		ReplyTo: mapping.Path(m.ReplyTo), CorrelationID: mapping.CorrelationText(m.CorrelationID), Group: m.Group,
		Headers: make(map[string]string, len(m.Headers)), source: m,
	}
	// JSON has no way to write a year past 9999.
	if expires := deadline.Time().UTC(); deadline > 0 && expires.Year() <= 9999 {
		shown.Expires = expires
	}
	if original, renamed := mapping.OriginalPath(m, from); renamed {
		shown.Headers[mapping.OriginalDestinationHeader] = original
	}
	for _, h := range m.Headers {
		if _, repeated := shown.Headers[h.Name]; !repeated {
			shown.Headers[h.Name] = h.Value
		}
	}
	return shown
}
