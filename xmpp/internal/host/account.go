package host

import (
	"encoding/json"
	"fmt"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

const (
	privateSpace    = "jabber:iq:private"
	maxPrivateBytes = 256 << 10
)

var errGuest = stanza.Errorf(stanza.NotAllowed, "nothing is kept for an anonymous login")

// requestLocked answers an iq to the server or to the client's own account. The caller holds Host.mu.
func (s *session) requestLocked(st *stanza.Stanza) error {
	h := s.host
	switch {
	case st.Asks(stanza.PingSpace, "ping"), st.Asks(sessionSpace, "session"):
		return s.Reply(st, "")
	case st.Asks(stanza.CarbonsSpace, "enable"), st.Asks(stanza.CarbonsSpace, "disable"):
		s.carbons = st.First().Name == "enable"
		return s.Reply(st, "")
	case st.Asks(rosterSpace, "query") && st.Type == "get":
		return s.sendRosterLocked(st)
	case st.Asks(rosterSpace, "query"):
		return s.editRosterLocked(st)
	case st.Asks(privateSpace, "query"):
		return s.storageLocked(st)
	case st.Asks("urn:xmpp:blocking", "blocklist") && st.Type == "get":
		return s.Reply(st, "<blocklist xmlns='urn:xmpp:blocking'/>")
	case st.First().Attr("node") != "":
		return stanza.ErrUnhandled
	case st.Asks(stanza.InfoSpace, "query") && st.To == h.Domain:
		return s.Reply(st, stanza.Info{Category: "server", Type: "im", Name: "Bridge", Features: []string{stanza.CarbonsSpace, privateSpace, rosterSpace}}.XML())
	case st.Asks(stanza.InfoSpace, "query"):
		return s.Reply(st, stanza.Info{Category: "account", Type: "registered"}.XML())
	case st.Asks(stanza.ItemsSpace, "query"):
		var items xmlstream.XML
		if st.To == h.Domain {
			items = xmlstream.Format("<item jid='%s' name='Topics and queues'/><item jid='%s' name='Rooms'/>", h.PubSub.Domain, h.Rooms.Domain)
		}
		return s.Reply(st, "<query xmlns='"+stanza.ItemsSpace+"'>"+items+"</query>")
	}
	return stanza.ErrUnhandled
}

// storageLocked serves the private XML of XEP-0049, where clients keep their bookmarks.
func (s *session) storageLocked(st *stanza.Stanza) error {
	e := st.First().First()
	if e == nil || e.Space == privateSpace {
		return stanza.Errorf(stanza.NotAcceptable, "name an element in a namespace of its own")
	}
	stored := map[string]xmlstream.XML{}
	if err := load(s.host.private, s.JID.Local, &stored); err != nil {
		return err
	}
	key := e.Space + " " + e.Name
	if st.Type == "get" {
		if stored[key] == "" {
			stored[key] = e.XML()
		}
		return s.Reply(st, "<query xmlns='"+privateSpace+"'>"+stored[key]+"</query>")
	}
	if s.Guest {
		return errGuest
	}
	stored[key] = e.XML()
	size := 0
	for key, element := range stored {
		size += len(key) + len(element)
	}
	if size > maxPrivateBytes {
		return fmt.Errorf("%w: private storage holds %d bytes", core.ErrFull, maxPrivateBytes)
	}
	save(s.host.private, s.JID.Local, stored)
	s.Done(st, "")
	return nil
}

func load[V any](t *core.Table, account string, into *map[string]V) error {
	if record, ok := t.Get(account); ok {
		return json.Unmarshal(record, into)
	}
	return nil
}

func save[V any](t *core.Table, account string, entries map[string]V) {
	if len(entries) == 0 {
		t.Delete(account)
		return
	}
	record, _ := json.Marshal(entries) // strings and flags cannot fail
	t.Put(account, record)
}
