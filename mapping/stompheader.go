package mapping

import (
	"encoding/base64"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"bridge/core"
)

// StompPriority is the value of STOMP's priority header that stands for a Message.Priority of 0.
const StompPriority = 4

const binaryPrefix = "base64:"

// StompHeader returns the header of m that a STOMP consumer sees under name.
// Some names stand for fields of m. While such a field is unset, a header
// that came by that name from another protocol shows instead, but for reply-to.
func StompHeader(m *core.Message, name string) (string, bool) {
	value, set := stompField(m, name)
	if set {
		return value, true
	}
	if own, ok := m.Header(name); ok && name != "reply-to" {
		return own, true
	}
	return value, value != ""
}

// stompField returns a field's value, or what stands in for it while it is unset.
func stompField(m *core.Message, name string) (value string, set bool) {
	switch name {
	case "destination":
		return Destination(m.To), true
	case OriginalDestinationHeader:
		return Destination(m.OriginalDestination()), m.OriginalDestination() != m.To
	case "message-id":
		return strconv.FormatUint(m.ID, 10), true
	case "persistent":
		return strconv.FormatBool(m.Guarantee > core.AtMostOnce), true
	case "priority":
		return strconv.Itoa(int(m.Priority) + StompPriority), m.Priority != 0
	case "expires":
		return strconv.FormatInt(int64(m.Deadline), 10), m.Deadline != 0
	case "timestamp":
		return strconv.FormatInt(int64(m.Time), 10), false // the sender's own wins
	case "content-type":
		value = m.ContentType
	case "correlation-id":
		value = CorrelationText(m.CorrelationID)
	case "JMSXGroupID":
		value = m.Group
	case "reply-to":
		if !m.ReplyTo.IsZero() {
			value = Destination(m.ReplyTo)
		}
	}
	return value, value != ""
}

// CorrelationText returns a correlation id in a form that any text protocol can
// carry: as it is if it is plain text, and else as "base64:" and its bytes.
func CorrelationText(id string) string {
	if !needsBase64(id) {
		return id
	}
	return binaryPrefix + base64.StdEncoding.EncodeToString([]byte(id))
}

// ParseCorrelationText reverses CorrelationText. Text that CorrelationText
// would not have written stays as it is.
func ParseCorrelationText(text string) string {
	if id, ok := cutBase64(text); ok && needsBase64(id) {
		return id
	}
	return text
}

// needsBase64 reports whether id is not plain text, or would be taken for the encoding of such an id.
func needsBase64(id string) bool {
	for encoded := true; encoded; id, encoded = cutBase64(id) {
		if !utf8.ValidString(id) || strings.ContainsFunc(id, unicode.IsControl) {
			return true
		}
	}
	return false
}

func cutBase64(text string) (string, bool) {
	encoded, ok := strings.CutPrefix(text, binaryPrefix)
	if !ok {
		return "", false
	}
	id, err := base64.StdEncoding.Strict().DecodeString(encoded)
	return string(id), err == nil
}

// AttemptsHeader tells a consumer how many earlier deliveries of a message have failed. It has RabbitMQ's name.
const AttemptsHeader = "x-delivery-count"
