package muc

import (
	"cmp"
	"slices"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// The status codes of XEP-0045.
const (
	statusNonAnonymous xmlstream.XML = "<status code='100'/>"
	statusSelf         xmlstream.XML = "<status code='110'/>"
	statusBanned       xmlstream.XML = "<status code='301'/>"
	statusNewNick      xmlstream.XML = "<status code='303'/>"
	statusKicked       xmlstream.XML = "<status code='307'/>"
	statusShutdown     xmlstream.XML = "<status code='332'/>"
	statusFault        xmlstream.XML = "<status code='333'/>"
)

// An occupant is a peer in a room. It has a consumer of its own, so the core's
// rules on permissions and slow consumers hold for it as for any subscriber.
type occupant struct {
	*peer.Peer
	room         *room
	consumer     *core.Consumer
	subscription core.Subscription
	id           xmlstream.XML // its occupant-id element
	nick         string
	status       xmlstream.XML // the content of its last presence
	silenced     bool          // by a moderator
	standing

	throttle throttle
	shown    atomic.Pointer[map[uint64]bool] // lines of its history that may come again as deliveries
}

// A standing is what an occupant may do.
type standing struct {
	moderator bool
	readOnly  string // why it may not publish to post_to, if so
	muted     string // why it may not even give commands, if so
}

func (o *occupant) addressLocked() stanza.JID { return o.room.jid.With(o.nick) }

// Encode implements core.Encoder.
func (o *occupant) Encode(out *core.Buffer, d *core.Delivery) error {
	v, m := o.room.view.Load(), d.Message()
	_, typed := v.typedHere(m)
	broadcast := typed
	if !typed {
		_, broadcast = v.filteredHere(m)
	}
	// The core checks permissions only for what comes through a subscription.
	if o.hasSeen(m) || broadcast && !v.permits(o.User, m.To) {
		return nil
	}
	if notice := v.notice(o.Peer, m); typed || notice != "" && o.throttle.admits(v.MaxRate) {
		o.Append(out, d, notice, "")
	}
	return nil
}

func (o *occupant) hasSeen(m *core.Message) bool {
	shown := o.shown.Load()
	return shown != nil && (*shown)[m.ID]
}

func (o *occupant) sendSkipped(text string) { o.Send(o.room.view.Load().privateRoomLine(o.JID, text)) }

// subscribeLocked points o's consumer at its room's filter.
func (o *occupant) subscribeLocked() error {
	v := o.room.view.Load()
	if err := v.service.broker.Authorize(o.User, core.ActionSubscribeAll, core.TopicAddress(v.Filter)); err != nil {
		return err
	}
	want := v.subscription()
	if !v.Plain() {
		want.Selector = "FALSE" // Its lines come from the room's lineFilter, but it still counts as a consumer.
	}
	if want == o.subscription {
		return nil
	}
	o.subscription = want
	_, err := o.consumer.Subscribe(want, core.NoReplay)
	return err
}

// currentStandingLocked returns what the rules, the permissions and the moderators allow o now.
func (o *occupant) currentStandingLocked() standing {
	s, rule := o.room.service, o.room.rule()
	now := standing{moderator: s.moderates(o.User, rule)}
	switch {
	case rule.PostTo == "":
		now.readOnly = "This room is read-only."
	case s.broker.Authorize(o.User, core.ActionPublish, core.TopicAddress(rule.PostTo)) != nil:
		now.readOnly = "This room is read-only for you: you may not publish to " + rule.PostTo + "."
	}
	switch {
	case o.silenced && !now.moderator:
		now.muted = "A moderator has taken your voice."
	case !rule.HasCommands():
		now.muted = now.readOnly
	}
	return now
}

// postErrorLocked returns why o may say nothing but commands, or nil.
func (o *occupant) postErrorLocked() error {
	switch {
	case o.muted != "":
		return &stanza.Error{Condition: stanza.Forbidden, Text: o.muted}
	case o.readOnly != "":
		return stanza.Errorf(stanza.Forbidden, "That is not a command. Say help for the commands.")
	}
	return nil
}

func (o *occupant) roleLocked() string {
	switch {
	case o.moderator:
		return "moderator"
	case o.muted != "":
		return "visitor"
	}
	return "participant"
}

func (o *occupant) affiliationLocked() string {
	if o.moderator {
		return "admin" // An owner would be offered the room's configuration.
	}
	return "none"
}

// adjustLocked brings o into line with new rules and permissions.
func (o *occupant) adjustLocked() {
	if err := o.subscribeLocked(); err != nil {
		o.removeLocked(change{codes: statusKicked, reason: err.Error()})
		return
	}
	o.reviewLocked(change{})
	if !o.moderator && o.room.bansLocked(o.JID) {
		o.removeLocked(change{codes: statusBanned})
	}
}

// reviewLocked tells the room if o's standing has changed.
func (o *occupant) reviewLocked(c change) {
	before := o.standing
	o.standing = o.currentStandingLocked()
	if o.moderator != before.moderator || o.muted != before.muted {
		o.broadcastPresenceLocked(c)
	}
	if o.muted != before.muted {
		o.sendSubjectLocked(o.room.record.SubjectAt)
	}
}

// sendSubjectLocked also tells a visitor why it is one: its client would not let it speak and find out.
// A subject that is no news comes with the time when it was set.
func (o *occupant) sendSubjectLocked(setAt core.Instant) {
	r := o.room
	subject := cmp.Or(r.record.Subject, purpose(r.rule()))
	if o.muted != "" {
		subject += " – " + o.muted
	}
	envelope := stanza.Envelope{Name: stanza.Message, Type: "groupchat", From: r.jid.With(cmp.Or(r.record.SubjectBy, ownNick)), To: o.JID}
	content := "<subject>" + xmlstream.Text(subject) + "</subject>"
	if setAt != 0 {
		content += stanza.Delay(r.jid, setAt)
	}
	o.Send(envelope.Wrap(content))
}

// A change is what a presence says about an occupant.
type change struct {
	id      string
	gone    bool
	newNick string
	actor   string // the nick of the moderator who has made it
	reason  string
	codes   xmlstream.XML
}

// sendPresenceLocked sends o's presence to an occupant, which may be o.
func (o *occupant) sendPresenceLocked(to *occupant, c change) {
	envelope := stanza.Envelope{Name: stanza.Presence, From: o.addressLocked(), To: to.JID}
	role, affiliation := o.roleLocked(), o.affiliationLocked()
	if c.codes == statusBanned {
		affiliation = "outcast"
	}
	if c.gone {
		envelope.Type = "unavailable"
		if c.newNick == "" {
			role = "none"
		}
	}
	if to.nick == o.nick && to.JID.Bare() == o.JID.Bare() {
		envelope.ID, c.codes = c.id, c.codes+statusSelf
	}
	cause := reasonElement(c.reason)
	if c.actor != "" {
		cause = xmlstream.Format("<actor nick='%s'/>", c.actor) + cause
	}
	item := xmlstream.Format("<item affiliation='%s' role='%s' jid='%s'%s>%s</item>", affiliation, role, o.JID, xmlstream.Attr("nick", c.newNick), cause)
	to.Send(envelope.Wrap(o.status + "<x xmlns='" + stanza.OccupantSpace + "'>" + item + c.codes + "</x>" + o.id))
}

// broadcastPresenceLocked sends o's presence to all in the room.
func (o *occupant) broadcastPresenceLocked(c change) {
	for _, to := range o.room.occupants {
		o.sendPresenceLocked(to, c)
	}
}

// updateLocked is broadcastPresenceLocked for a mere change of status, which those who are behind can do without.
func (o *occupant) updateLocked(status xmlstream.XML) {
	o.status = status
	for _, to := range o.room.occupants {
		if to == o || !to.Congested() {
			o.sendPresenceLocked(to, change{})
		}
	}
}

// leaveLocked takes o out of the room at its own wish.
func (o *occupant) leaveLocked(status xmlstream.XML) {
	o.status = status
	o.detachLocked(change{gone: true})
	o.deleteRecordLocked()
}

// removeLocked takes o out of the room and tells it why.
func (o *occupant) removeLocked(c change) {
	o.status, c.gone = "", true
	o.detachLocked(c)
	if o.room.service.link != nil || c.codes == statusKicked {
		o.deleteRecordLocked()
	}
}

// removeIfUnreachable takes p out of the room that it has sent an error to, unless the error is only about one message.
func (s *Service) removeIfUnreachable(p *peer.Peer, st *stanza.Stanza) {
	condition := st.Condition()
	final := []stanza.Condition{"", "gone", "redirect", stanza.InternalError, stanza.JIDMalformed}
	if st.Name == stanza.Message && !condition.Absent() && !slices.Contains(final, condition) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if o := s.occupantLocked(p, st.To); o != nil {
		o.removeLocked(change{codes: statusFault, reason: "Their client answered the room with an error."})
	}
}

func (o *occupant) detachLocked(c change) {
	r, s := o.room, o.room.service
	r.audience.Remove(o.consumer)
	o.consumer.Close()
	o.throttle.stop()
	r.occupants = slices.DeleteFunc(r.occupants, func(other *occupant) bool { return other == o })
	delete(s.joined[o.Peer], r)
	if len(s.joined[o.Peer]) == 0 {
		delete(s.joined, o.Peer)
	}
	o.sendPresenceLocked(o, c)
	if len(r.withNickLocked(o.nick)) == 0 {
		for _, to := range r.occupants {
			o.sendPresenceLocked(to, c)
		}
	}
	if len(r.occupants) == 0 {
		r.record.EmptySince = core.Now()
		r.saveLocked()
	}
}
