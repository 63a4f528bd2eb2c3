package amqp

import (
	"bridge/core"
	"bridge/mapping"
)

// withOriginalDestination returns m, or a copy with a header that says where m was sent. Most messages
// need none: their routing key says it, unless they came from another protocol and have been renamed since.
func withOriginalDestination(m *core.Message) *core.Message {
	if m.Via != nil {
		return m
	}
	original, renamed := mapping.OriginalPath(m, m.To)
	if !renamed {
		return m
	}
	shown := m.Copy()
	shown.ID = m.ID
	shown.Headers = append(shown.Headers, core.Header{Name: mapping.OriginalDestinationHeader, Value: original})
	return shown
}
