package link

import (
	"encoding/json"
	"slices"
	"strings"

	"bridge/core"
)

const (
	// Whoever knows the name of a temporary topic may read it, so a link needs no permission for an announcement.
	announcementPrefix = "$temp/link/"

	// Mosquitto retains the state of each of its bridges under this, on itself and on its remote.
	mosquittoStates = "$SYS/broker/connection/+/state"
)

// An announcement is what a link retains on its own broker, for the remote's link to read.
type announcement struct {
	Out routes `json:"out"` // the topics that it sends

	// Whole says that nothing older than the announcement waited for any other broker's link.
	Whole bool `json:"whole"`
}

func isAnnouncement(a core.Address) bool {
	return !a.Queue && strings.HasPrefix(a.Name, announcementPrefix)
}

// A candidate is a client of this broker that is some other broker's link.
type candidate struct {
	origin string // of the messages that it publishes here
	proof  string // a topic that is retained on the broker that it comes from
}

func bridgeCandidate(protocol, clientID string) candidate {
	origin := protocol + ":" + clientID
	return candidate{origin, announcementPrefix + digest(origin, nil)}
}

// asCandidate returns how the remote sees the link.
func (l *link) asCandidate() candidate {
	if l.endpoints[0].stomp {
		return bridgeCandidate("stomp", l.clientID)
	}
	return bridgeCandidate("mqtt", l.clientID)
}

// announce retains the link's announcement in place of any earlier one.
func (l *link) announce() error {
	if l.webhook { // no server has a link back to us
		return withdrawAnnouncement(l.broker, l.table)
	}
	topic := l.asCandidate().proof
	if l.table.get(keyAnnounced) != topic {
		if err := withdrawAnnouncement(l.broker, l.table); err != nil {
			return err
		}
	}
	if l.hasAnnounced(topic) {
		return nil
	}
	l.table.put(keyAnnounced, topic)
	body, err := json.Marshal(announcement{Out: l.out.unconditional(), Whole: !otherLinksWait(l.broker)})
	if err != nil {
		return err
	}
	return retain(l.broker, topic, "", body)
}

func withdrawAnnouncement(b *core.Broker, t *table) error {
	topic := t.get(keyAnnounced)
	if topic == "" {
		return nil
	}
	if err := retain(b, topic, "", nil); err != nil {
		return err
	}
	t.delete(keyAnnounced)
	return nil
}

func (l *link) hasAnnounced(topic string) bool {
	m, err := retainedOn(l.broker, core.TopicAddress(topic))
	var a announcement
	return err == nil && json.Unmarshal(m.Body, &a) == nil && sameSides(a.Out, l.out.unconditional())
}

func sameSides(a, b routes) bool {
	return slices.EqualFunc(a, b, func(x, y route) bool { return x.From == y.From && x.To == y.To })
}

func otherLinksWait(b *core.Broker) bool {
	queues, err := b.Operator().List("")
	for q := range queues {
		_, client, _ := strings.Cut(q.Name, ":")
		if strings.HasPrefix(client, clientIDPrefix) && waiting(q.QueueStats) > 0 {
			return true
		}
	}
	return err != nil
}
