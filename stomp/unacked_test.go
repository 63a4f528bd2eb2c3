package stomp

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"bridge/core"
)

// An entry is what the model knows of a delivery.
type entry struct {
	ackID
	delivery     *core.Delivery
	subscription *subscription
	reserved     bool
}

// An ackModel is a connection's unacked deliveries beside a plain list of them, oldest first.
type ackModel struct {
	ackTable
	subscriptions []*subscription
	list          []*entry
}

func (m *ackModel) deliver(t *rapid.T) {
	e := &entry{subscription: m.anySubscription(t), delivery: new(core.Delivery)}
	e.ackID, _ = m.add(e.subscription, rapid.Uint64Range(1, 4).Draw(t, "message"), e.delivery)
	m.list = append(m.list, e)
}

func (m *ackModel) anySubscription(t *rapid.T) *subscription {
	return m.subscriptions[rapid.IntRange(0, len(m.subscriptions)-1).Draw(t, "subscription")]
}

// anyAck returns an ack in the form of any version, and the entries that it stands for.
func (m *ackModel) anyAck(t *rapid.T) (id ackID, of *subscription, meant []*entry) {
	id.message = rapid.Uint64Range(1, 4).Draw(t, "message")
	switch rapid.SampledFrom([]string{"1.0", "1.1", "1.2"}).Draw(t, "version") {
	case "1.1":
		of = m.anySubscription(t)
	case "1.2":
		id.serial = rapid.Uint64Range(1, m.serial+1).Draw(t, "serial")
	}
	named := slices.IndexFunc(m.list, func(e *entry) bool {
		return e.message == id.message && (id.serial == 0 || e.serial == id.serial) && (of == nil || e.subscription == of)
	})
	for i, e := range m.list[:named+1] {
		if i == named || e.subscription == m.list[named].subscription && e.subscription.mode == ackCumulative {
			meant = append(meant, e)
		}
	}
	return id, of, meant
}

func (m *ackModel) ack(t *rapid.T) {
	id, of, meant := m.anyAck(t)
	taken, _ := m.take(nil, id, of)
	if !slices.EqualFunc(taken, meant, func(d *core.Delivery, e *entry) bool { return d == e.delivery }) {
		t.Fatalf("%v took %d deliveries that are not the %d it stands for", id, len(taken), len(meant))
	}
	m.list = slices.DeleteFunc(m.list, func(e *entry) bool { return slices.Contains(meant, e) })
}

func (m *ackModel) ackInTransaction(t *rapid.T) {
	id, of, meant := m.anyAck(t)
	m.reserve(id, of)
	for _, e := range meant {
		e.reserved = true
	}
}

func (m *ackModel) resubscribe(t *rapid.T) {
	s := m.anySubscription(t)
	m.close(s)
	if _, ok := m.add(s, 1, new(core.Delivery)); ok {
		t.Fatal("a subscription that has ended took a delivery")
	}
	m.list = slices.DeleteFunc(m.list, func(e *entry) bool { return e.subscription == s })
	m.subscriptions[slices.Index(m.subscriptions, s)] = &subscription{mode: s.mode}
}

func (m *ackModel) check(t *rapid.T) {
	reserved := map[*subscription]int{}
	for _, e := range m.list {
		if e.reserved {
			reserved[e.subscription]++
		}
	}
	if m.table.Len() != len(m.list) {
		t.Fatalf("%d deliveries are unacked, want %d", m.table.Len(), len(m.list))
	}
	for _, s := range m.subscriptions {
		if m.reserved(s) != reserved[s] {
			t.Fatalf("%d deliveries are reserved, want %d", m.reserved(s), reserved[s])
		}
	}
}

func TestEachKindOfAckAgreesWithAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &ackModel{subscriptions: []*subscription{{mode: ackCumulative}, {mode: ackCumulative}, {mode: ackIndividual}}}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": m.deliver, "deliver more": m.deliver, "deliver still more": m.deliver,
			"ack": m.ack, "ack in a transaction": m.ackInTransaction, "resubscribe": m.resubscribe, "": m.check,
		})
	})
}
