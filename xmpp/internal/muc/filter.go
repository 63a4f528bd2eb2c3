package muc

import (
	"errors"
	"io"
	"strconv"

	"bridge/core"
)

// A lineFilter makes the lines of a room that is not plain. It decides once for each message, whoever is
// in the room, so all occupants and the history have the same lines, and what makes none pushes none out.
// It reads from a backlog, and acks a message in the commit of its line, so a crash neither skips nor repeats one.
type lineFilter struct {
	room       *room
	client     *core.Client // its own, so that no room waits for another's occupants
	backlog    *core.Queue
	suppressor suppressor // only the client's writer uses it
}

func (s *Service) connect(name string, evict func(error)) (*core.Client, error) {
	return s.broker.Connect(core.ClientInfo{Protocol: "xmpp", Name: name, Trusted: true, Hidden: true}, io.Discard, evict)
}

func (r *room) backlogName() string { return backlogPrefix + r.jid.String() }

func (r *room) newLineFilter() (*lineFilter, error) {
	client, err := r.service.connect(r.jid.String(), nil)
	if err != nil {
		return nil, err
	}
	f := &lineFilter{room: r, client: client}
	f.recall()
	f.backlog, _, err = client.OpenBacklog(r.backlogName(), core.BacklogOptions{Durable: true, Passive: true})
	if err == nil {
		_, err = client.Attach(f.backlog, core.ConsumerOptions{Encoder: f, Guarantee: core.AtLeastOnce, Cancelled: f.reopen})
	}
	if err != nil {
		client.Close(nil)
		return nil, err
	}
	return f, nil
}

// reopen gives the room a new backlog, when an operator has deleted f's.
func (f *lineFilter) reopen() {
	r, s := f.room, f.room.service
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.filter != f {
		return
	}
	r.closeFilterLocked()
	if err := r.openFilterLocked(); err != nil {
		s.Log.Error("a room has no backlog", "room", r.jid, "error", err)
	}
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
	subscription.Guarantee, subscription.NoWait = core.AtLeastOnce, true
	_, err := f.backlog.Subscribe(f.client, subscription, core.NoReplay)
	return err
}

// Encode implements core.Encoder.
func (f *lineFilter) Encode(_ *core.Buffer, d *core.Delivery) error {
	defer f.client.Flush()
	v := f.room.view.Load()
	line := f.lineFor(v, d.Message())
	if line == nil {
		if d.NeedsAck() {
			f.client.Ack(d)
		}
		return nil
	}
	tx := new(core.Tx)
	tx.Broadcast(line, &f.room.audience, v.topicLines)
	if d.NeedsAck() {
		tx.Ack(d)
	}
	// With ErrNotFound the filter is closing, and the message has gone back to the backlog.
	if err := f.client.Submit(core.Request{Tx: tx, NoWait: true}); err != nil && !errors.Is(err, core.ErrNotFound) {
		v.service.Log.Warn("a line cannot be shown", "room", v.jid, "topic", line.To.Name, "error", err)
	}
	return nil
}

// lineFor returns the line that m makes, or nil.
func (f *lineFilter) lineFor(v *view, m *core.Message) *core.Message {
	text, shown := v.text(m)
	if !shown {
		return nil
	}
	at := max(m.Time, m.Due)
	heldBack, shown := f.suppressor.admits(v.RoomOptions, m.To.Name, text, at)
	if !shown {
		return nil
	}
	line := m.Copy()
	line.Body, line.Origin = []byte(text), v.origin+"#"+strconv.Itoa(heldBack)
	line.Time, line.Due, line.Retain, line.Death = at, 0, false, nil
	return line
}
