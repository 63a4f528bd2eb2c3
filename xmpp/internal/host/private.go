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

// privateStorageLocked serves the private XML of XEP-0049, where clients keep their bookmarks.
func (s *session) privateStorageLocked(st *stanza.Stanza) error {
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

// Private returns the element that an account has in private storage, if any.
func (h *Host) Private(account stanza.JID, space, name string) xmlstream.XML {
	var stored map[string]xmlstream.XML
	_ = load(h.private, account.Local, &stored) // a record that cannot be read holds nothing
	return stored[space+" "+name]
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
