package muc

import (
	"maps"
	"slices"
	"strings"

	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Each ban is a record of its own in Service.bans. Its key is the room's name and the address, and its value the reason.

const maxBans = 1000 // in one room

var errBanned = stanza.Errorf(stanza.Forbidden, "you are banned from this room")

func (r *room) banKey(jid string) string { return r.jid.Local + " " + jid }

// loadBans gives the rooms of earlier runs their bans.
func (s *Service) loadBans() {
	for key, reason := range s.bans.All() {
		name, jid, _ := strings.Cut(key, " ")
		if r := s.rooms[name]; r != nil {
			r.bans[jid] = string(reason)
		} else {
			s.bans.Delete(key) // a crash came while its room was deleted
		}
	}
}

// bansLocked reports whether the account of an address is banned, or its whole domain.
func (r *room) bansLocked(jid stanza.JID) bool {
	if len(r.bans) == 0 {
		return false
	}
	_, account := r.bans[jid.Bare().String()]
	_, domain := r.bans[jid.Domain]
	return account || domain
}

func (r *room) banLocked(jid stanza.JID, reason string) {
	r.bans[jid.String()] = reason
	r.service.bans.Put(r.banKey(jid.String()), []byte(reason))
}

func (r *room) unbanLocked(jid stanza.JID) {
	delete(r.bans, jid.String())
	r.service.bans.Delete(r.banKey(jid.String()))
}

func (r *room) forgetBansLocked() {
	for jid := range r.bans {
		r.service.bans.Delete(r.banKey(jid))
	}
	clear(r.bans)
}

// checkBanCountLocked reports whether the steps would leave too many bans.
func (r *room) checkBanCountLocked(steps []step) error {
	after := maps.Clone(r.bans)
	for _, s := range steps {
		switch s.action {
		case ban:
			after[s.target.String()] = ""
		case unban:
			delete(after, s.target.String())
		case kick, grantVoice, revokeVoice:
		}
	}
	if len(after) > maxBans {
		return stanza.Errorf(stanza.ResourceConstraint, "a room keeps %d bans; lift some, or ban a whole domain", maxBans)
	}
	return nil
}

// banItemsLocked returns the list of bans. It leaves out the reasons if the list could not reach p with them.
func (r *room) banItemsLocked(p *peer.Peer) []xmlstream.XML {
	var whole, bare []xmlstream.XML
	for _, jid := range slices.Sorted(maps.Keys(r.bans)) {
		whole = append(whole, xmlstream.Format("<item affiliation='outcast' jid='%s'>%s</item>", jid, reasonElement(r.bans[jid])))
		bare = append(bare, xmlstream.Format("<item affiliation='outcast' jid='%s'/>", jid))
	}
	if p.Fits(xmlstream.Join(whole)) {
		return whole
	}
	return bare
}
