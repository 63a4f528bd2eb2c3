package muc

import (
	"encoding/json"
	"slices"
	"sync/atomic"

	"bridge/core"
	"bridge/mapping"
	"bridge/xmpp/internal/stanza"
)

// A room shows a filter to its occupants. Service.mu guards all but its view and its audience.
type room struct {
	service *Service
	jid     stanza.JID
	view    atomic.Pointer[view]
	record  record

	occupants []*occupant       // in the order of joining; one person's devices may share a nick
	audience  core.Audience     // their consumers
	bans      map[string]string // the reason for each bare JID or domain
	filter    *lineFilter       // nil if the room is plain
}

// A record is what a room keeps across restarts, besides its lines.
type record struct {
	Filter     string       `json:"filter"`
	Subject    string       `json:"subject,omitempty"`
	SubjectBy  string       `json:"subject_by,omitempty"`
	SubjectAt  core.Instant `json:"subject_at,omitempty"`
	EmptySince core.Instant `json:"empty_since,omitempty"`
}

func (s *Service) newRoom(name string) *room {
	return &room{service: s, jid: stanza.JID{Local: name, Domain: s.Domain.Domain}, bans: map[string]string{}}
}

func (r *room) rule() mapping.Room { return r.view.Load().Room }

// applyLocked opens the room under a rule, or moves it to another.
func (r *room) applyLocked(rule mapping.Room) error {
	v, err := r.service.newView(rule, r.jid)
	if err != nil {
		return err
	}
	moved := r.record.Filter != "" && rule.Filter != r.record.Filter
	if moved || rule.Plain() {
		r.deleteFilterLocked()
	}
	if moved || rule.History == 0 {
		r.forgetLinesLocked()
	}
	r.record.Filter = rule.Filter
	if r.record.EmptySince == 0 && len(r.occupants) == 0 {
		r.record.EmptySince = core.Now()
	}
	r.saveLocked()
	if rule.History > 0 {
		var records core.Subscription
		if rule.Plain() {
			records = v.subscription()
		}
		if v.topicLines, v.typedLines, err = r.openLogs(records, rule.History); err != nil {
			return err
		}
	}
	r.view.Store(v)
	if err := r.openFilterLocked(); err != nil {
		return err
	}
	for _, o := range slices.Clone(r.occupants) {
		o.adjustLocked()
	}
	return nil
}

// openLogs returns the logs of a view. Stored data has these names.
func (r *room) openLogs(records core.Subscription, keep int64) (topicLines, typedLines *core.Log, err error) {
	topicLines, err = r.service.broker.OpenLog("room:"+r.jid.Local, records, keep)
	if err == nil {
		typedLines, err = r.service.broker.OpenLog("aside:"+r.jid.Local, core.Subscription{}, keep)
	}
	return topicLines, typedLines, err
}

func (r *room) openFilterLocked() (err error) {
	if r.rule().Plain() {
		return nil
	}
	if r.filter == nil {
		if r.filter, err = r.newLineFilter(); err != nil {
			return err
		}
	}
	return r.filter.subscribe()
}

func (r *room) closeFilterLocked() {
	if r.filter != nil {
		r.filter.client.Close(nil)
		r.filter = nil
	}
}

// deleteFilterLocked deletes the backlog too, which may be from an earlier run.
func (r *room) deleteFilterLocked() {
	r.closeFilterLocked()
	if backlog := r.service.broker.Queue(r.backlogName()); backlog != nil {
		backlog.Delete()
	}
}

func (r *room) forgetLinesLocked() {
	topicLines, typedLines, err := r.openLogs(core.Subscription{}, 1)
	if err != nil {
		r.service.Log.Warn("a room's lines cannot be deleted", "room", r.jid, "error", err)
	}
	for _, log := range []*core.Log{topicLines, typedLines} {
		if log != nil {
			log.Delete()
		}
	}
}

func (r *room) saveLocked() {
	stored, _ := json.Marshal(r.record) // strings and a number cannot fail
	r.service.records.Put(r.jid.Local, stored)
}

func (r *room) destroyLocked() {
	for len(r.occupants) > 0 {
		r.occupants[0].removeLocked(change{codes: statusKicked, reason: "This room has been removed from the configuration."})
	}
	r.deleteFilterLocked()
	r.forgetBansLocked()
	r.forgetLinesLocked()
	r.service.records.Delete(r.jid.Local)
	delete(r.service.rooms, r.jid.Local)
}

// withNickLocked returns the occupants that use a nick: one person's devices.
func (r *room) withNickLocked(nick string) []*occupant {
	return slices.DeleteFunc(slices.Clone(r.occupants), func(o *occupant) bool { return o.nick != nick })
}

// withAccountLocked returns the occupants with the same bare JID as an address, under any nick.
func (r *room) withAccountLocked(jid stanza.JID) []*occupant {
	return slices.DeleteFunc(slices.Clone(r.occupants), func(o *occupant) bool { return o.JID.Bare() != jid.Bare() })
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
	text := "Shows " + rule.Filter
	if rule.Selector != "" {
		text += " where " + rule.Selector
	}
	if rule.PostTo != "" {
		text += " and posts to " + rule.PostTo
	}
	if rule.HasCommands() {
		text += " – Say help for the commands."
	}
	return text
}
