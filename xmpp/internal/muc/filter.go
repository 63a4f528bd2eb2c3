package muc

import (
	"io"
	"strconv"

	"bridge/core"
)

// A lineFilter makes the lines of a room that is not plain. It decides once for each message, whoever is
// in the room, so all occupants and the history have the same lines, and what makes none pushes none out.
type lineFilter struct {
	room       *room
	client     *core.Client // its own, so that no room waits for another's occupants
	consumer   *core.Consumer
	suppressor suppressor // only the client's writer uses it
}

func (s *Service) connect(name string, evict func(error)) (*core.Client, error) {
	return s.broker.Connect(core.ClientInfo{Protocol: "xmpp", Name: name, Trusted: true, Hidden: true}, io.Discard, evict)
}

func (r *room) newLineFilter() (*lineFilter, error) {
	client, err := r.service.connect(r.jid.String(), nil)
	if err != nil {
		return nil, err
	}
	f := &lineFilter{room: r, client: client}
	f.recall()
	if f.consumer, err = client.Listen(core.ConsumerOptions{Encoder: f, Passive: true}); err != nil {
		client.Close(nil)
		return nil, err
	}
	return f, nil
}

// recall learns each topic's last line from the history, so that a restart repeats none.
func (f *lineFilter) recall() {
	v := f.room.view.Load()
	if v.topicLines == nil || v.Cooldown == 0 && !v.OnChange {
		return
	}
	for m, err := range v.topicLines.Lines() {
		if err != nil {
			return // whoever reads the history is told
		}
		if _, ok := v.filteredHere(m); ok {
			f.suppressor.remember(m.To.Name, string(m.Body), m.Time)
		}
	}
}

// subscribe does not wait for other partitions, whose start may be waiting for this one's.
func (f *lineFilter) subscribe() error {
	subscription := f.room.view.Load().subscription()
	subscription.NoWait = true
	_, err := f.consumer.Subscribe(subscription, core.NoReplay)
	return err
}

// Encode implements core.Encoder.
func (f *lineFilter) Encode(_ *core.Buffer, d *core.Delivery) error {
	v, m := f.room.view.Load(), d.Message()
	text, shown := v.text(m)
	if !shown {
		return nil
	}
	heldBack, shown := f.suppressor.admits(v.RoomOptions, m.To.Name, text, max(m.Time, m.Due))
	if !shown {
		return nil
	}
	line := m.Copy()
	line.Body, line.Origin = []byte(text), v.origin+"#"+strconv.Itoa(heldBack)
	line.Time, line.Due, line.Guarantee, line.Retain, line.Death = max(m.Time, m.Due), 0, core.AtMostOnce, false, nil
	tx := new(core.Tx)
	tx.Broadcast(line, &f.room.audience, v.topicLines)
	if err := f.client.Submit(core.Request{Tx: tx, NoWait: true}); err != nil {
		v.service.Log.Warn("a line cannot be shown", "room", v.jid, "topic", m.To.Name, "error", err)
	}
	f.client.Flush()
	return nil
}
