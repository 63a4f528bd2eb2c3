package muc

import (
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const adminSpace = space + "#admin"

var errFromPermissions = stanza.Errorf(stanza.NotAllowed, "a room's moderators are the users with the permission manage on its topics")

// moderates reports whether user may kick, ban and silence people in a room.
// On an open broker nobody may, since everybody would, and under any name.
func (s *Service) moderates(user core.Identity, rule mapping.Room) bool {
	return !s.Open() && s.broker.Authorize(user, core.ActionManage, core.TopicAddress(rule.Filter)) == nil
}

// moderate serves the requests of XEP-0045 that list or change roles and affiliations.
func (s *Service) moderate(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	rule, err := s.ruleForLocked(p, st.To.Local)
	r, items := s.rooms[rule.Name], slices.Collect(st.First().All("item"))
	switch {
	case err != nil:
		return err
	case !s.moderates(p.User, rule):
		return stanza.Errorf(stanza.Forbidden, "moderating needs a user with the permission manage on %.200q", rule.Filter)
	case r == nil:
		return stanza.Errorf(stanza.ItemNotFound, "nobody has joined this room yet")
	case len(items) == 0 || len(items) > maxBans:
		return stanza.Errorf(stanza.BadRequest, "a request needs from 1 to %d items", maxBans)
	case st.Type == "get":
		return r.listLocked(p, st, items[0])
	}
	steps, err := r.planLocked(p, items)
	if err != nil {
		return err
	}
	for _, step := range steps {
		step.applyLocked()
		s.Log.Info("audit", "action", step.action, "user", p.User.Name, "remote", p.Remote,
			"target", step.target.String(), "room", r.jid.String(), "reason", step.reason)
	}
	p.Done(st, "")
	return nil
}

// A step is one item of a moderator's request, which has been checked.
type step struct {
	room   *room
	action action
	target stanza.JID // an account; for a ban, a domain too
	actor  string     // the moderator's nick, if they are in the room
	reason string
}

// An action is what the audit log calls a step.
type action string

const (
	kick        action = "kick"
	ban         action = "ban"
	unban       action = "unban"
	grantVoice  action = "grant voice"
	revokeVoice action = "revoke voice"
)

// planLocked checks all the items, so that a request takes effect whole or not at all.
func (r *room) planLocked(p *peer.Peer, items []*xmlstream.Element) ([]step, error) {
	var actor string
	if o := r.service.joined[p][r]; o != nil {
		actor = o.nick
	}
	steps := make([]step, len(items))
	for i, item := range items {
		s := &steps[i]
		reason, err := reasonIn(item)
		*s = step{room: r, actor: actor, reason: reason}
		switch {
		case err != nil:
		case item.HasAttr("role") == item.HasAttr("affiliation"):
			err = stanza.Errorf(stanza.BadRequest, "an item needs either a role or an affiliation")
		case item.HasAttr("role"):
			err = s.planRoleLocked(item)
		default:
			err = s.planAffiliationLocked(item)
		}
		if err != nil {
			return nil, err
		}
	}
	return steps, r.checkBanCountLocked(steps)
}

func (r *room) namedInLocked(item *xmlstream.Element) (*occupant, error) {
	devices := r.withNickLocked(item.Attr("nick"))
	if jid, err := stanza.ParseJID(item.Attr("jid")); err == nil && !item.HasAttr("nick") {
		devices = r.withAccountLocked(jid)
	}
	if len(devices) == 0 {
		return nil, stanza.Errorf(stanza.ItemNotFound, "nobody here is called %.200q", item.Attr("nick"))
	}
	return devices[0], nil
}

func (s *step) planRoleLocked(item *xmlstream.Element) error {
	o, err := s.room.namedInLocked(item)
	if err != nil {
		return err
	}
	s.target = o.JID.Bare()
	switch role := item.Attr("role"); {
	case role == "none":
		s.action = kick
	case role != "visitor" && role != "participant" && role != "moderator":
		return stanza.Errorf(stanza.NotAcceptable, "%.40q is not a role", role)
	case role == "moderator" || o.moderator:
		return errFromPermissions
	case role == "visitor":
		s.action = revokeVoice
	case o.readOnly != "" && !s.room.rule().HasCommands():
		return stanza.Errorf(stanza.NotAllowed, "a voice needs a post_to that %s may publish to", s.target)
	default:
		s.action = grantVoice
	}
	return nil
}

func (s *step) planAffiliationLocked(item *xmlstream.Element) (err error) {
	r := s.room
	if item.HasAttr("jid") {
		s.target, err = stanza.ParseJID(item.Attr("jid"))
	} else if o, missing := r.namedInLocked(item); missing != nil {
		err = missing
	} else {
		s.target = o.JID
	}
	s.target = s.target.Bare()
	switch affiliation := item.Attr("affiliation"); {
	case err != nil:
		return err
	case affiliation == "none":
		s.action = unban
	case affiliation == "outcast" && !r.isModeratorLocked(s.target):
		s.action = ban
	case affiliation == "member":
		return stanza.Errorf(stanza.NotAllowed, "a room has no members: it is open to all who may subscribe to its topics")
	case affiliation == "outcast", affiliation == "admin", affiliation == "owner":
		return errFromPermissions
	default:
		return stanza.Errorf(stanza.NotAcceptable, "%.40q is not an affiliation", affiliation)
	}
	return nil
}

func (r *room) isModeratorLocked(account stanza.JID) bool {
	if devices := r.withAccountLocked(account); len(devices) > 0 {
		return devices[0].moderator
	}
	user, known := r.service.UserOf(account)
	return known && account.Local != "" && r.service.moderates(user, r.rule())
}

// applyLocked acts on all the devices of the target, under any nick.
func (s step) applyLocked() {
	r, c := s.room, change{actor: s.actor, reason: s.reason}
	switch s.action {
	case kick:
		c.codes = statusKicked
		for _, o := range r.withAccountLocked(s.target) {
			o.removeLocked(c)
		}
	case ban:
		r.banLocked(s.target, s.reason)
		c.codes = statusBanned
		for _, o := range slices.Clone(r.occupants) {
			if !o.moderator && r.bansLocked(o.JID) {
				o.removeLocked(c)
			}
		}
	case unban:
		r.unbanLocked(s.target)
	case grantVoice, revokeVoice:
		for _, o := range r.withAccountLocked(s.target) {
			o.silenced = s.action == revokeVoice
			o.reviewLocked(c)
		}
	}
}

// listLocked answers with those who have the role or the affiliation in item. Of moderators, it knows only those who are present.
func (r *room) listLocked(p *peer.Peer, st *stanza.Stanza, item *xmlstream.Element) error {
	role, affiliation := item.Attr("role"), item.Attr("affiliation")
	var items []xmlstream.XML
	switch {
	case (role == "") == (affiliation == ""):
		return stanza.Errorf(stanza.BadRequest, "ask for either a role or an affiliation")
	case affiliation == "outcast":
		items = r.banItemsLocked(p)
	default:
		for _, o := range r.peopleLocked() {
			if o.roleLocked() == role || o.affiliationLocked() == affiliation {
				items = append(items, xmlstream.Format("<item affiliation='%s' role='%s' nick='%s' jid='%s'/>",
					o.affiliationLocked(), o.roleLocked(), o.nick, o.JID.Bare()))
			}
		}
	}
	return p.Reply(st, "<query xmlns='"+adminSpace+"'>"+xmlstream.Join(items)+"</query>")
}
