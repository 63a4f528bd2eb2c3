package link

import (
	"encoding/json"
	"log/slog"
	"slices"
	"strings"

	"bridge/core"
)

const (
	// Whoever knows the name of a temporary topic may read it, so a link needs no permission for its twin's.
	declarationPrefix = "$temp/link/"
	// Mosquitto retains the state of each of its bridges under this, on itself and on its remote.
	mosquittoStates = "$SYS/broker/connection/+/state"
)

// A declaration is what a link retains on its own broker for its twin to read.
type declaration struct {
	Out routes `json:"out"` // the topics that it sends
	// Whole says that nothing older than the declaration waited for any other broker's link.
	Whole bool `json:"whole"`
}

// A candidate is a client of this broker that is some other broker's link.
type candidate struct {
	origin string // of the messages that it publishes here
	proof  string // a topic that is retained on the broker that it comes from
}

func bridgeCandidate(protocol, clientID string) candidate {
	origin := protocol + ":" + clientID
	return candidate{origin, declarationPrefix + digest(origin, nil)}
}

// asCandidate returns how the remote sees a link.
func (p *plan) asCandidate(clientID string) candidate {
	if p.stomp {
		return bridgeCandidate("stomp", clientID)
	}
	return bridgeCandidate("mqtt", clientID)
}

// declare retains p's declaration in place of the link's earlier one. A nil p declares nothing.
func (m *memory) declare(c *core.Client, p *plan) error {
	topic := ""
	if p != nil {
		topic = p.asCandidate(m.settleOn(p)).proof
	}
	if old := m.get(keyDeclared); old != topic && old != "" {
		if err := retain(c, old, nil); err != nil {
			return err
		}
		m.table.Delete(keyDeclared)
	}
	if p == nil || m.declares(topic, p.out) {
		return nil
	}
	m.put(keyDeclared, topic)
	body, err := json.Marshal(declaration{Out: p.out, Whole: !m.othersWait()})
	if err != nil {
		return err
	}
	return retain(c, topic, body)
}

func (m *memory) declares(topic string, out routes) bool {
	for old, err := range m.broker.Retained(topic) {
		var d declaration
		return err == nil && json.Unmarshal(old.Body, &d) == nil && slices.Equal(d.Out, out)
	}
	return false
}

func (m *memory) othersWait() bool {
	queues, err := m.broker.List("")
	for q := range queues {
		if _, client, _ := strings.Cut(q.Name, ":"); strings.HasPrefix(client, clientIDPrefix) && waiting(q.QueueStats) > 0 {
			return true
		}
	}
	return err != nil
}

func retain(c *core.Client, topic string, body []byte) error {
	return c.Try(core.NewTx(&core.Message{To: core.TopicAddress(topic), Body: body, Retain: true, Guarantee: core.AtLeastOnce}))
}

// A lookout spots the candidates among a broker's clients.
type lookout struct {
	spot    func(candidate)
	unwatch func()
	client  *core.Client // nil if it could not connect
}

func startLookout(b *core.Broker, log *slog.Logger, spot func(candidate)) *lookout {
	l := &lookout{spot: spot}
	l.unwatch = b.Watch(l.inspect)
	for _, c := range b.Clients() {
		l.inspect(c.ClientInfo)
	}
	if err := l.listen(b); err != nil {
		log.Warn("links cannot look out for Mosquitto's bridges", "error", err)
	}
	return l
}

func (l *lookout) inspect(c core.ClientInfo) {
	// A name with a + is a link's peek, which publishes nothing.
	if strings.HasPrefix(c.Name, clientIDPrefix) && !strings.Contains(c.Name, "+") && (c.Protocol == "mqtt" || c.Protocol == "stomp") {
		l.spot(bridgeCandidate(c.Protocol, c.Name))
	}
}

func (l *lookout) listen(b *core.Broker) (err error) {
	if l.client, err = connectHidden(b, func(error) {}); err != nil {
		return err
	}
	consumer, err := l.client.Listen(core.ConsumerOptions{Encoder: l, Passive: true})
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: mosquittoStates}, core.ReplayAlways)
	}
	return err
}

// Encode spots a bridge that announces its own state.
func (l *lookout) Encode(_ *core.Buffer, d *core.Delivery) error {
	if m := d.Message(); m.Origin == "mqtt:"+strings.Split(m.To.Name, "/")[3] {
		l.spot(candidate{m.Origin, m.To.Name})
	}
	return nil
}

func (l *lookout) stop() {
	if l.unwatch(); l.client != nil {
		l.client.Close(nil)
	}
}
