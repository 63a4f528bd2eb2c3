package stomp

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"bridge/core"
)

// A ledgerModel is the ledger beside a plain list of its entries, oldest first.
type ledgerModel struct {
	ledger
	subscriptions []*subscription
	list          []*entry
}

func (m *ledgerModel) deliver(t *rapid.T) {
	e := &entry{subscription: m.anySubscription(t), delivery: new(core.Delivery)}
	e.ackID, _ = m.add(e.subscription, rapid.Uint64Range(1, 4).Draw(t, "message"), e.delivery)
	m.list = append(m.list, e)
}

func (m *ledgerModel) anySubscription(t *rapid.T) *subscription {
	return m.subscriptions[rapid.IntRange(0, len(m.subscriptions)-1).Draw(t, "subscription")]
}

// anyAck returns an ack in the form of any version, and the entries that it stands for.
func (m *ledgerModel) anyAck(t *rapid.T) (id ackID, of *subscription, meant []*entry) {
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

func (m *ledgerModel) ack(t *rapid.T) {
	id, of, meant := m.anyAck(t)
	taken, _ := m.take(nil, id, of)
	if !slices.EqualFunc(taken, meant, func(d *core.Delivery, e *entry) bool { return d == e.delivery }) {
		t.Fatalf("%v took %d deliveries that are not the %d it stands for", id, len(taken), len(meant))
	}
	m.list = slices.DeleteFunc(m.list, func(e *entry) bool { return slices.Contains(meant, e) })
}

func (m *ledgerModel) ackInTransaction(t *rapid.T) {
	id, of, meant := m.anyAck(t)
	m.reserve(id, of)
	for _, e := range meant {
		e.reserved = true
	}
}

func (m *ledgerModel) resubscribe(t *rapid.T) {
	s := m.anySubscription(t)
	m.close(s)
	if _, ok := m.add(s, 1, new(core.Delivery)); ok {
		t.Fatal("a subscription that has ended took a delivery")
	}
	m.list = slices.DeleteFunc(m.list, func(e *entry) bool { return e.subscription == s })
	m.subscriptions[slices.Index(m.subscriptions, s)] = &subscription{mode: s.mode}
}

func (m *ledgerModel) check(t *rapid.T) {
	messages, reserved := map[uint64]bool{}, map[*subscription]int{}
	for _, e := range m.list {
		messages[e.message] = true
		if e.reserved {
			reserved[e.subscription]++
		}
	}
	if len(m.byMessage) != len(messages) {
		t.Fatalf("the ledger knows %d messages, want %d", len(m.byMessage), len(messages))
	}
	for _, s := range m.subscriptions {
		if m.reserved(s) != reserved[s] {
			t.Fatalf("%d deliveries are reserved, want %d", m.reserved(s), reserved[s])
		}
	}
}

func TestLedgerAgreesWithAPlainList(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &ledgerModel{subscriptions: []*subscription{{mode: ackCumulative}, {mode: ackCumulative}, {mode: ackIndividual}}}
		t.Repeat(map[string]func(*rapid.T){
			"deliver": m.deliver, "deliver more": m.deliver, "deliver still more": m.deliver,
			"ack": m.ack, "ack in a transaction": m.ackInTransaction, "resubscribe": m.resubscribe, "": m.check,
		})
	})
}
