// Package deadstore decides what becomes of a message that died: the letter
// that says why, the loops that are cut, and the way back.
// Moving a queue's messages elsewhere goes the same way, so it is here too.
package deadstore

import (
	"slices"
	"strconv"
	"strings"

	"bridge/core"
)

// The headers that a dead letter gains.
const (
	reasonHeader     = "dead-reason"
	originHeader     = "dead-origin"
	atHeader         = "dead-at"
	deliveriesHeader = "dead-deliveries"
	detailHeader     = "dead-detail"
)

const (
	atLayout       = "2006-01-02T15:04:05.000Z" // of fixed width, so that selectors can compare it as text
	maxDetailBytes = 512
)

// Letter returns a dead message's letter, or nil if that would return to a
// place that it has left with no delivery since, and so could circle for ever.
func Letter(c core.DeadMessage) *core.Message {
	var trail []core.Address
	if !c.Delivered {
		if c.Message.Death != nil {
			trail = c.Message.Death.Trail
		}
		trail = append(slices.Clip(trail), c.Origin)
	}
	if slices.Contains(trail, c.DeadStore) {
		return nil
	}
	if !c.DeadStore.Queue { // or each backlog that loses the letter would send another to all the rest
		trail = append(trail, c.DeadStore)
	}
	letter := revive(c.Message, c.DeadStore)
	letter.Death = &core.Death{Origin: c.Origin, To: c.Message.To, Trail: trail}
	letter.Headers = append(letter.Headers,
		core.Header{Name: reasonHeader, Value: string(c.Reason)},
		core.Header{Name: originHeader, Value: c.Origin.String()},
		core.Header{Name: atHeader, Value: c.At.Time().UTC().Format(atLayout)},
		core.Header{Name: deliveriesHeader, Value: strconv.Itoa(c.Deliveries)},
	)
	if c.Detail != "" {
		detail := strings.ToValidUTF8(strings.ReplaceAll(c.Detail[:min(len(c.Detail), maxDetailBytes)], "\x00", ""), "")
		letter.Headers = append(letter.Headers, core.Header{Name: detailHeader, Value: detail})
	}
	return letter
}

// revive returns m for a new address, without its deadlines and without what an earlier death added.
func revive(m *core.Message, to core.Address) *core.Message {
	next := m.Copy()
	next.To, next.Death, next.Deadline, next.Due, next.Retain = to, nil, 0, 0, false
	next.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h core.Header) bool {
		return slices.Contains([]string{reasonHeader, originHeader, atHeader, deliveriesHeader, detailHeader}, h.Name)
	})
	return next
}
