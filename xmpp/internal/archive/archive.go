// Package archive keeps each account's chat and the lines of its feeds, and serves them as in XEP-0313.
// They are two archives of the core, so that a busy feed cannot push a conversation out.
package archive

import (
	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// The namespaces of the archive and of its ids (XEP-0359).
const (
	Space   = "urn:xmpp:mam:2"
	IDSpace = "urn:xmpp:sid:0"
)

// The headers of a stored chat message, whose body is the stanza.
const (
	FromHeader = "from"
	ToHeader   = "to"
)

var capacity = core.Capacity{Messages: 10_000, Bytes: 16 << 20}

// A Store has the archives of all accounts.
type Store struct {
	broker *core.Broker
	ids    ids
}

// New returns the store of b.
func New(b *core.Broker) *Store { return &Store{broker: b, ids: newIDs(b)} }

// InboxName returns the name of the backlog in which an account's chat waits.
func InboxName(account stanza.JID) string { return peer.BacklogName(account) + "/chat" }

// OpenChat returns the archive of an account's chat, and makes it if there is none.
func (s *Store) OpenChat(account stanza.JID) (*core.Log, error) { return s.open(InboxName(account)) }

// OpenFeeds is OpenChat for the lines of its feeds.
func (s *Store) OpenFeeds(account stanza.JID) (*core.Log, error) {
	return s.open(peer.BacklogName(account))
}

func (s *Store) open(backlog string) (*core.Log, error) {
	s.ids.cipher() // its key must be stored before any message is
	return s.broker.OpenArchive(backlog, capacity)
}

// Chat returns what OpenChat has made, or nil.
func (s *Store) Chat(account stanza.JID) *core.Log { return s.broker.Archive(InboxName(account)) }

// Feeds returns what OpenFeeds has made, or nil.
func (s *Store) Feeds(account stanza.JID) *core.Log {
	return s.broker.Archive(peer.BacklogName(account))
}

// Mark returns the element that tells an account's devices a message's id in the archive, or nothing if it is not there.
func (s *Store) Mark(account stanza.JID, in *core.Log, m *core.Message) xmlstream.XML {
	if !in.Holds(m.ID) {
		return ""
	}
	return xmlstream.Format("<stanza-id xmlns='"+IDSpace+"' by='%s' id='%s'/>", account.Bare(), s.ids.encode(account, m.ID))
}

// Delete removes an account's archives.
func (s *Store) Delete(account stanza.JID) {
	for _, log := range []*core.Log{s.Chat(account), s.Feeds(account)} {
		if log != nil {
			log.Delete()
		}
	}
}
