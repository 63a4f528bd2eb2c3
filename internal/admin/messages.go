package admin

import (
	"cmp"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/mapping"
)

// messageOf returns m with at most maxBody bytes of its body, or all of them if that is zero.
func messageOf(queued operator.QueuedMessage, maxBody uint64) api.Message {
	m := queued.Message
	body := clip(m.Body, maxBody)
	out := api.Message{
		ID: strconv.FormatUint(m.ID, 10), Name: m.To.Name, Headers: make(map[string]string, len(m.Headers)),
		Payload: api.NewPayload(body), Size: len(m.Body), Truncated: len(body) < len(m.Body),
		Time: timeOf(m.Time), Expires: timeOf(cmp.Or(queued.Expires, m.Deadline)), Due: timeOf(m.Due),
		ContentType: m.ContentType, ReplyTo: mapping.Path(m.ReplyTo), CorrelationID: m.CorrelationID, Group: m.Group,
		Persistent: m.Guarantee > core.AtMostOnce, Priority: int(m.Priority) + mapping.StompPriority,
		Source: m.OriginalDestination().String(), Attempts: queued.Attempts,
	}
	for _, header := range slices.Backward(m.Headers) { // the first of a name wins
		out.Headers[header.Name] = header.Value
	}
	if len(out.Headers) < len(m.Headers) {
		for _, header := range m.Headers {
			out.HeaderList = append(out.HeaderList, api.Header(header))
		}
	}
	if original, renamed := mapping.OriginalPath(m, m.To); renamed { // or else its name says it
		out.Headers[mapping.OriginalDestinationHeader] = original
	}
	return out
}

// delivered is messageOf for a delivery that is being encoded.
func delivered(d *core.Delivery, maxBody uint64) api.Message {
	return messageOf(operator.QueuedMessage{Message: d.Message(), Expires: d.Deadline(), Attempts: d.Attempts()}, maxBody)
}

// clip shortens body to limit bytes, unless that is zero. It splits no character, which would make text look binary.
func clip(body []byte, limit uint64) []byte {
	if limit == 0 || uint64(len(body)) <= limit {
		return body
	}
	end := int(limit)
	for back := 1; back < utf8.UTFMax && end > 0 && !utf8.RuneStart(body[end]); back++ {
		end--
	}
	return body[:end]
}

// lastInstant is the end of the year 9999. A client may set a later deadline, but JSON cannot write it.
const lastInstant core.Instant = 253_402_300_799_999

func timeOf(i core.Instant) time.Time {
	if i <= 0 {
		return time.Time{}
	}
	return min(i, lastInstant).Time().UTC()
}
