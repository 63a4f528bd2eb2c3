package host

import (
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const versionSpace = "jabber:iq:version"

// basicRequest answers an iq that no extension has taken.
func (s *session) basicRequest(to stanza.JID, st *stanza.Stanza) error {
	h := s.host
	switch {
	case st.Asks(stanza.InfoSpace, "query"), st.Asks(stanza.ItemsSpace, "query"):
		return s.discover(to, st)
	case to != h.Domain && to != s.JID.Bare():
		if st.Asks(rosterSpace, "query") {
			return stanza.Errorf(stanza.Forbidden, "that roster is somebody else's")
		}
		return stanza.ErrUnhandled
	case st.Asks(stanza.PingSpace, "ping"), st.Asks(sessionSpace, "session"):
		return s.Reply(st, "")
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case st.Asks(stanza.CarbonsSpace, "enable"), st.Asks(stanza.CarbonsSpace, "disable"):
		s.carbons = st.First().Name == "enable"
		return s.Reply(st, "")
	case st.Asks(rosterSpace, "query") && st.Type == "get":
		return s.sendRosterLocked(st)
	case st.Asks(rosterSpace, "query"):
		return s.editRosterLocked(st)
	case st.Asks(privateSpace, "query"):
		return s.privateStorageLocked(st)
	}
	return stanza.ErrUnhandled
}

// discover serves XEP-0030. Anybody may list an account's items, since each extension lists only what the asker may see.
func (s *session) discover(to stanza.JID, st *stanza.Stanza) error {
	h := s.host
	switch node := st.First().Attr("node"); {
	case to == h.Domain && st.First().Space == stanza.InfoSpace && node == capsNode+"#"+h.verification:
		info := h.info(to)
		info.Node = node
		return s.Reply(st, info.XML())
	case node != "":
		return stanza.Errorf(stanza.ItemNotFound, "there is no such node")
	case st.First().Space == stanza.ItemsSpace:
		return s.Reply(st, "<query xmlns='"+stanza.ItemsSpace+"'>"+h.items(s.Peer, to)+"</query>")
	case to == h.Domain || h.Sees(s.JID, to):
		return s.Reply(st, h.info(to).XML())
	}
	return stanza.ErrUnhandled
}

func (h *Host) info(of stanza.JID) stanza.Info {
	info := stanza.Info{Category: "account", Type: "registered"}
	if of == h.Domain {
		info = stanza.Info{Category: "server", Type: "im", Name: "Bridge", Features: []string{stanza.CarbonsSpace, privateSpace, rosterSpace}}
	}
	for _, e := range h.extensions {
		added := e.Account
		if of == h.Domain {
			added = e.Server
		}
		info.Identities = append(info.Identities, added.Identities...)
		info.Features = append(info.Features, added.Features...)
	}
	return info
}

func (h *Host) items(p *peer.Peer, of stanza.JID) (items xmlstream.XML) {
	if of == h.Domain {
		return xmlstream.Format("<item jid='%s' name='Topics and queues'/><item jid='%s' name='Rooms'/>", h.PubSub.Domain, h.Rooms.Domain)
	}
	for _, e := range h.extensions {
		if e.Items != nil {
			items += e.Items(p, of)
		}
	}
	return items
}

// softwareVersion returns the extension for XEP-0092.
func (h *Host) softwareVersion() Extension {
	request := func(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error {
		if to != h.Domain || !st.Asks(versionSpace, "query") || st.Type != "get" {
			return stanza.ErrUnhandled
		}
		return p.Reply(st, xmlstream.Format("<query xmlns='"+versionSpace+"'><name>Bridge</name><version>%s</version></query>", h.Version))
	}
	return Extension{Server: Discovery{Features: []string{versionSpace}}, Request: request}
}
