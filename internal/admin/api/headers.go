package api

import (
	"fmt"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/mapping"
)

// NewMessage returns a message with no body. The headers that stand for a field in STOMP set that field here too.
func NewMessage(to core.Address, headers []Header) (*core.Message, error) {
	var fields stompframe.Frame
	var others []core.Header
	for _, h := range headers {
		if !stompframe.IsField(h.Name) {
			others = append(others, core.Header(h))
			continue
		}
		if _, repeated := fields.Lookup(h.Name); repeated {
			return nil, fmt.Errorf("%w header %s: it is given twice, and a message has only one", core.ErrInvalid, h.Name)
		}
		value, err := fieldValue(h)
		if err != nil {
			return nil, fmt.Errorf("%w header %s: %w", core.ErrInvalid, h.Name, err)
		}
		fields.Headers = append(fields.Headers, stompframe.Header{Name: []byte(h.Name), Value: []byte(value)})
	}
	m, err := new(stompframe.Unpacker).Unpack(&fields, to)
	if err == nil {
		m.Headers = others
	}
	return m, err
}

// fieldValue returns a header's value as STOMP writes it, and refuses one that STOMP would pass over.
func fieldValue(h Header) (string, error) {
	switch h.Name {
	case "persistent", "retain":
		on, err := strconv.ParseBool(h.Value)
		if err != nil {
			return "", fmt.Errorf("write true or false, not %.40q", h.Value)
		}
		return strconv.FormatBool(on), nil
	case "reply-to":
		to, err := mapping.ParseDestination(h.Value)
		if err != nil || !strings.HasPrefix(h.Value, "/") {
			to = ParseAddress(h.Value, core.TopicAddress)
		}
		if strings.TrimSpace(to.Name) != to.Name || to.Check() != nil {
			return "", fmt.Errorf("write queue:NAME or topic:NAME, not %.80q", h.Value)
		}
		return mapping.Destination(to), nil
	}
	return h.Value, nil
}
