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
	statusNewNick      xmlstream.XML = "<status code='303'/>"
	statusKicked       xmlstream.XML = "<status code='307'/>"
	statusShutdown     xmlstream.XML = "<status code='332'/>"
	statusFault        xmlstream.XML = "<status code='333'/>"
)

// An occupant is a peer in a room. It has a consumer of its own, so the core's
// rules on permissions and slow consumers hold for it as for any subscriber.
type occupant struct {
	*peer.Peer
	room     *room
	consumer *core.Consumer
	filter   string
	nick     string
	muted    string        // why it is a visitor, if it is one
	status   xmlstream.XML // the content of its last presence

	throttle throttle
	shown    atomic.Pointer[map[uint64]bool] // lines of its history that may come again as deliveries
}

func (o *occupant) addressLocked() stanza.JID { return o.room.jid.With(o.nick) }

// Encode implements core.Encoder.
func (o *occupant) Encode(out *core.Buffer, d *core.Delivery) error {
	v, m := o.room.view.Load(), d.Message()
	if o.hasSeen(m) {
		return nil
	}
	notice := o.room.notice(o.Peer, m)
	if _, typed := v.typedHere(m); typed || notice != "" && o.throttle.admits(v.MaxRate) {
		o.Append(out, d, notice, "")
	}
	return nil
}

func (o *occupant) hasSeen(m *core.Message) bool {
	shown := o.shown.Load()
	return shown != nil && (*shown)[m.ID]
}

func (o *occupant) sendSkipped(text string) {
	envelope := stanza.Envelope{Name: stanza.Message, Type: "groupchat", From: o.room.jid.With(ownNick), To: o.JID}
	o.Send(envelope.Wrap("<body>" + xmlstream.Text(text) + "</body>"))
}

// subscribeLocked points o's consumer at its room's filter.
func (o *occupant) subscribeLocked() error {
	filter := o.room.rule().Filter
	if filter == o.filter {
		return o.room.service.broker.Authorize(o.User, core.ActionSubscribeAll, core.TopicAddress(filter))
	}
	o.consumer.Unsubscribe(o.filter)
	o.filter = filter
	_, err := o.consumer.Subscribe(core.Subscription{Filter: filter}, core.NoReplay)
	return err
}

// whyMuted returns why o may not speak, or "".
func (o *occupant) whyMuted() string {
	switch postTo := o.room.rule().PostTo; {
	case postTo == "":
		return "This room is read-only."
	case o.room.service.broker.Authorize(o.User, core.ActionPublish, core.TopicAddress(postTo)) != nil:
		return "This room is read-only for you: you may not publish to " + postTo + "."
	}
	return ""
}

// adjustLocked brings o into line with new rules and permissions.
func (o *occupant) adjustLocked() {
	if err := o.subscribeLocked(); err != nil {
		o.removeLocked(statusKicked, err.Error())
	} else if muted := o.whyMuted(); muted != o.muted {
		o.muted = muted
		o.broadcastPresenceLocked()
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
	reason  string
	codes   xmlstream.XML
}

// sendPresenceLocked sends o's presence to an occupant, which may be o.
func (o *occupant) sendPresenceLocked(to *occupant, c change) {
	envelope := stanza.Envelope{Name: stanza.Presence, From: o.addressLocked(), To: to.JID}
	role := "participant"
	if o.muted != "" {
		role = "visitor"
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
	var reason xmlstream.XML
	if c.reason != "" {
		reason = "<reason>" + xmlstream.Text(c.reason) + "</reason>"
	}
	to.Send(envelope.Wrap(xmlstream.Format("%s<x xmlns='"+stanza.OccupantSpace+"'><item affiliation='none' role='%s' jid='%s'%s>%s</item>%s</x>",
		o.status, role, o.JID, xmlstream.Attr("nick", c.newNick), reason, c.codes)))
}

// broadcastPresenceLocked sends o's presence to all in the room.
func (o *occupant) broadcastPresenceLocked() {
	for _, to := range o.room.occupants {
		o.sendPresenceLocked(to, change{})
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
func (o *occupant) removeLocked(code xmlstream.XML, reason string) {
	o.status = ""
	o.detachLocked(change{gone: true, codes: code, reason: reason})
	if o.room.service.link != nil || code == statusKicked {
		o.deleteRecordLocked()
	}
}

func (o *occupant) detachLocked(c change) {
	r, s := o.room, o.room.service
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
