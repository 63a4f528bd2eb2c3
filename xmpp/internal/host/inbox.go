package host

import (
	"slices"
	"strings"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/archive"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// An account's chat stays in its inbox until one device has acked it. Each of its sessions is a consumer.
// A message names the session that is to get it, its holder. If it names none, or that session
// has gone or is silent, the account's first available session gets it.

const (
	holderHeader  = "session"
	inboxPrefetch = 256
)

var inboxCapacity = core.Capacity{Messages: 10_000, Bytes: 16 << 20}

// An inboxReader is one session's part in its account's inbox.
type inboxReader struct {
	token string                // names it as a holder
	share atomic.Pointer[share] // nil while it takes nothing

	// Host.mu guards these.
	consumer *core.Consumer
	acks     bool // the client has stream management
}

// A share says which messages a session takes besides its own.
type share struct {
	unclaimed bool     // those whose holder is not among these:
	holders   []string // the tokens of the account's sessions that take their own
}

func (r *inboxReader) takes(m *core.Message) bool {
	holder, _ := m.Header(holderHeader)
	sh := r.share.Load()
	return sh != nil && (holder == r.token || sh.unclaimed && !slices.Contains(sh.holders, holder))
}

// connectInboxLocked gives each session of an account its consumer, if the account has an inbox.
func (h *Host) connectInboxLocked(account stanza.JID) {
	if slices.ContainsFunc(h.sessions[account.Local], func(s *session) bool { return s.inbox.consumer == nil }) {
		h.divideInboxLocked(account)
	}
}

// divideInboxLocked works out what each session of an account takes. Call it when one has come, gone or changed.
func (h *Host) divideInboxLocked(account stanza.JID) {
	inbox := h.broker.Queue(archive.InboxName(account))
	if inbox == nil {
		return
	}
	var readers []*session
	var holders []string
	for _, s := range h.sessions[account.Local] {
		if !s.attachLocked(inbox) || s.Silent() {
			s.inbox.share.Store(nil)
			continue
		}
		readers, holders = append(readers, s), append(holders, s.inbox.token)
	}
	first := slices.IndexFunc(readers, (*session).listensLocked)
	for i, s := range readers {
		s.inbox.share.Store(&share{unclaimed: i == first, holders: holders})
	}
	inbox.Reconsider()
}

// attachLocked reports whether s has a consumer now. If it has none, it is sent copies, and the messages wait.
func (s *session) attachLocked(inbox *core.Queue) bool {
	r := &s.inbox
	if r.consumer == nil {
		r.consumer, _ = s.Client.Attach(inbox, core.ConsumerOptions{Encoder: chatEncoder{s}, AckAll: r.acks, Prefetch: inboxPrefetch, Match: r.takes})
	}
	return r.consumer != nil
}

// pickHolder returns the first of the sessions that reads the inbox, or nil. Host.mu is held.
func pickHolder(sessions []*session) *session {
	for _, s := range sessions {
		if s.inbox.share.Load() != nil {
			return s
		}
	}
	return nil
}

// requireAcks makes s ack its chat from now on. Without stream management, a message has arrived once it is written.
func (s *session) requireAcks() {
	h := s.host
	h.mu.Lock()
	old := s.inbox.consumer
	s.inbox.consumer, s.inbox.acks = nil, true
	h.mu.Unlock()
	if old != nil {
		old.Stop()
		s.divideInbox()
	}
}

func (s *session) divideInbox() {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	s.host.divideInboxLocked(s.JID.Bare())
}

// A chatEncoder writes a session's deliveries from the inbox.
type chatEncoder struct{ *session }

func (e chatEncoder) Encode(out *core.Buffer, d *core.Delivery) error {
	if e.SkipIfReceived(out, d) {
		return nil
	}
	h, m := e.host, d.Message()
	from, _ := m.Header(archive.FromHeader)
	if sender, _ := stanza.ParseJID(from); h.blocks(e.JID, sender) { // since it was sent
		e.Skip(out, d)
		return nil
	}
	const endTag = "</" + stanza.Message + ">"
	message := xmlstream.XML(strings.TrimSuffix(string(m.Body), endTag)) + h.Archive.Mark(e.JID, h.Archive.Chat(e.JID), m)
	if holder, _ := m.Header(holderHeader); holder != e.inbox.token {
		message += stanza.Delay(h.Domain, m.Time)
	}
	e.AppendDelivery(out, d, message+endTag)
	return nil
}

// personalArchive returns the extension for XEP-0313 and for chat that waits.
func (h *Host) personalArchive() Extension {
	return Extension{
		Server:  Discovery{Features: []string{"msgoffline", archive.Space}}, // Profanity looks for the archive only here
		Account: Discovery{Features: []string{archive.Space, archive.IDSpace}},
		Request: func(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error {
			if to == h.Domain {
				to = p.JID.Bare()
			}
			return h.Archive.Answer(p, to, st, h.FeedLines)
		},
		Removed: func(account stanza.JID) {
			if inbox := h.broker.Queue(archive.InboxName(account)); inbox != nil {
				inbox.Delete()
			}
			h.Archive.Delete(account)
		},
	}
}
