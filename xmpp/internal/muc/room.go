package muc

import (
	"encoding/json"
	"slices"
	"sync/atomic"

	"bridge/core"
	"bridge/mapping"
	"bridge/xmpp/internal/stanza"
)

// A room shows a filter to its occupants. Service.mu guards all but its view.
type room struct {
	service *Service
	jid     stanza.JID
	view    atomic.Pointer[view]
	record  record

	occupants []*occupant // in the order of joining; one person's devices may share a nick
	lines     *core.Log

	// A line that is typed to a topic outside the filter does not come back to
	// the occupants by itself. These keep such lines and pass them on.
	outsideLines *core.Log
	echo         *core.Consumer
}

// A record is what a room keeps across restarts, besides its lines.
type record struct {
	Filter       string       `json:"filter"`
	OutsideTopic string       `json:"aside,omitempty"` // post_to, if that is outside the filter
	Subject      string       `json:"subject,omitempty"`
	SubjectBy    string       `json:"subject_by,omitempty"`
	SubjectAt    core.Instant `json:"subject_at,omitempty"`
	EmptySince   core.Instant `json:"empty_since,omitempty"`
}

func (s *Service) newRoom(name string) *room {
	return &room{service: s, jid: stanza.JID{Local: name, Domain: s.Domain.Domain}}
}

func (r *room) rule() mapping.Room { return r.view.Load().Room }

// applyLocked opens the room under a rule, or moves it to another.
func (r *room) applyLocked(rule mapping.Room) (err error) {
	outside := rule.PostTo
	if outside != "" && core.MatchFilter(rule.Filter, outside) {
		outside = ""
	}
	r.view.Store(newView(r.service.broker, rule, r.jid))
	if rule.Filter != r.record.Filter || outside != r.record.OutsideTopic {
		r.forgetLinesLocked()
	}
	r.record.Filter, r.record.OutsideTopic = rule.Filter, outside
	if r.record.EmptySince == 0 && len(r.occupants) == 0 {
		r.record.EmptySince = core.Now()
	}
	r.saveLocked()
	if err := r.openLogsLocked(); err != nil {
		return err
	}
	if outside != "" && r.echo == nil {
		if r.echo, err = r.service.own.Listen(core.ConsumerOptions{Encoder: r, Passive: true}); err != nil {
			return err
		}
		if _, err := r.echo.Subscribe(core.Subscription{Filter: outside}, core.NoReplay); err != nil {
			return err
		}
	}
	for _, o := range slices.Clone(r.occupants) {
		o.adjustLocked()
	}
	return nil
}

func (r *room) openLogsLocked() (err error) {
	if r.lines == nil && r.record.Filter != "" {
		r.lines, err = r.service.broker.OpenLog("room:"+r.jid.Local, r.record.Filter, keptLines)
	}
	if r.outsideLines == nil && r.record.OutsideTopic != "" && err == nil {
		r.outsideLines, err = r.service.broker.OpenLog("aside:"+r.jid.Local, r.record.OutsideTopic, keptLines)
	}
	return err
}

func (r *room) forgetLinesLocked() {
	if err := r.openLogsLocked(); err != nil {
		r.service.Log.Warn("a room's lines cannot be deleted", "room", r.jid, "error", err)
	}
	for _, log := range []*core.Log{r.lines, r.outsideLines} {
		if log != nil {
			log.Delete()
		}
	}
	if r.echo != nil {
		r.echo.Close()
	}
	r.lines, r.outsideLines, r.echo = nil, nil, nil
}

func (r *room) saveLocked() {
	stored, _ := json.Marshal(r.record) // strings and a number cannot fail
	r.service.records.Put(r.jid.Local, stored)
}

func (r *room) destroyLocked() {
	for len(r.occupants) > 0 {
		r.occupants[0].removeLocked(statusKicked, "This room has been removed from the configuration.")
	}
	r.forgetLinesLocked()
	r.service.records.Delete(r.jid.Local)
	delete(r.service.rooms, r.jid.Local)
}

// Encode passes a line that was typed here to a topic outside the filter on to the occupants.
func (r *room) Encode(_ *core.Buffer, d *core.Delivery) error {
	v, m := r.view.Load(), d.Message()
	if _, typed := v.typedHere(m); !typed {
		return nil
	}
	r.service.mu.RLock()
	defer r.service.mu.RUnlock()
	for _, o := range r.occupants {
		if !o.hasSeen(m) {
			o.Send(o.Message(r.noticeWithin(o.Budget(), o.Peer, m), ""))
		}
	}
	return nil
}

// withNickLocked returns the occupants that use a nick: one person's devices.
func (r *room) withNickLocked(nick string) []*occupant {
	return slices.DeleteFunc(slices.Clone(r.occupants), func(o *occupant) bool { return o.nick != nick })
}

// peopleLocked returns one occupant for each nick.
func (r *room) peopleLocked() []*occupant {
	seen := make(map[string]bool, len(r.occupants))
	return slices.DeleteFunc(slices.Clone(r.occupants), func(o *occupant) bool {
		repeated := seen[o.nick]
		seen[o.nick] = true
		return repeated
	})
}

// purpose says what a room is for.
func purpose(rule mapping.Room) string {
	if rule.PostTo == "" {
		return "Shows " + rule.Filter
	}
	return "Shows " + rule.Filter + " and posts to " + rule.PostTo
}
