package host

import (
	"errors"
	"fmt"
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/archive"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const hintSpace = "urn:xmpp:hints"

// A chat is a message on its way from a session, or from a room, to an account.
type chat struct {
	*stanza.Stanza
	sender  *peer.Peer
	content xmlstream.XML
	stored  *core.Message // nil unless the core has it
}

func (s *session) chat(st *stanza.Stanza) error {
	if st.To.IsZero() {
		st.To = s.JID.Bare()
	}
	return s.host.send(&chat{Stanza: st, sender: s.Peer, content: contentOf(st)})
}

// send passes a message to its recipient's devices. One that is worth keeping goes through the recipient's inbox.
func (h *Host) send(c *chat) error {
	var err error
	switch {
	case len(c.content) > peer.ReplyBytes:
		return stanza.Errorf(stanza.NotAcceptable, "the stanza is larger than %d bytes", peer.ReplyBytes)
	case h.blocks(c.To, c.From):
		err = c.errAbsent()
	case c.isLasting() && h.Exists(c.To):
		return h.store(c)
	default:
		err = h.relay(c)
	}
	if c.Type == "headline" || c.Type != "groupchat" && !c.saysSomething() {
		return nil // nobody wants an error for a typing notice
	}
	return err
}

// contentOf leaves out what only this server may add to a message.
func contentOf(st *stanza.Stanza) xmlstream.XML {
	var parts []xmlstream.XML
	for _, child := range st.Children {
		if child.Space != stanza.CarbonsSpace && !child.Is(archive.IDSpace, "stanza-id") {
			parts = append(parts, child.XML())
		}
	}
	return xmlstream.Join(parts)
}

func (c *chat) errAbsent() error {
	return stanza.Errorf(stanza.ServiceUnavailable, "%s cannot be reached", c.To.Bare())
}

// isConversation reports whether the type is chat or normal. RFC 6121 takes an unknown one for normal.
func (c *chat) isConversation() bool {
	return c.Type != "error" && c.Type != "groupchat" && c.Type != "headline"
}

// saysSomething reports whether the message is more than a typing notice.
func (c *chat) saysSomething() bool {
	return slices.ContainsFunc(c.Children, func(e *xmlstream.Element) bool {
		aside := e.Space == stanza.ChatStateSpace || e.Space == hintSpace || e.Space == archive.IDSpace || e.Space == stanza.CarbonsSpace
		roomMark := e.Space == stanza.OccupantSpace && len(e.Children) == 0
		return !aside && !roomMark && !e.Is(c.Space, "thread")
	})
}

func (c *chat) isLasting() bool {
	return c.isConversation() && c.Find(hintSpace, "no-store") == nil && (c.saysSomething() || c.Find(hintSpace, "store") != nil)
}

// wantsCarbons follows XEP-0280, section 6.1.
func (c *chat) wantsCarbons() bool {
	private := c.Find(stanza.CarbonsSpace, "private") != nil || c.Find(hintSpace, "no-copy") != nil
	fromRoom := c.From != c.sender.JID
	return !private && !fromRoom && (c.Type == "chat" || c.isLasting() || c.isConversation() && c.Child("body") != nil)
}

// relay passes a message to whoever is online. It is for what must not be kept, and for guests, who have no inbox.
func (h *Host) relay(c *chat) error {
	h.mu.Lock()
	var reached []*session
	err := c.errAbsent()
	for _, to := range h.recipientsLocked(c) {
		pass := to.Pass
		if len(reached) == 0 && c.isConversation() && c.saysSomething() {
			pass = to.Forward // one error is enough
		}
		if err = pass(c.Envelope(), c.content); err == nil {
			reached = append(reached, to)
		}
	}
	h.mu.Unlock()
	if len(reached) == 0 {
		return err
	}
	if c.isLasting() {
		// It has arrived, so a full store is no reason for an error.
		_ = h.deposit(c, nil, "")
	}
	h.sendCarbons(c, reached)
	return nil
}

// store commits a message to its recipient's inbox, from which one device gets it. The others are sent copies.
func (h *Host) store(c *chat) error {
	owner, _ := h.enroll(c.To)
	inbox, err := h.broker.OpenInbox(archive.InboxName(c.To), owner, inboxCapacity)
	if err != nil {
		return err
	}
	h.mu.Lock()
	h.connectInboxLocked(c.To.Bare())
	recipients := h.recipientsLocked(c)
	holder := pickHolder(recipients)
	if holder == nil { // the device that it is for is silent
		holder = pickHolder(h.listeningLocked(c.To))
	}
	h.mu.Unlock()

	var token string
	if holder != nil {
		token = holder.inbox.token
	}
	if err := h.deposit(c, inbox, token); errors.Is(err, core.ErrBlocked) {
		return fmt.Errorf("%w: no more chat can be kept for %s now", core.ErrFull, c.To.Bare())
	} else if err != nil {
		return err
	}
	message := h.marked(c, c.To)
	for _, to := range recipients {
		if to != holder && !to.Congested() { // a slow device catches up from the archive
			to.SendCopy(c.stored, message)
		}
	}
	h.sendCarbons(c, append(recipients, holder))
	return nil
}

// deposit commits a message to the archives of both parties, and to an inbox unless that is nil.
func (h *Host) deposit(c *chat, inbox *core.Queue, holder string) error {
	m := &core.Message{
		To: core.QueueAddress(archive.InboxName(c.To)), Body: []byte(c.Envelope().Wrap(c.content)), ContentType: "application/xmpp+xml",
		Headers:   []core.Header{{Name: archive.FromHeader, Value: c.From.String()}, {Name: archive.ToHeader, Value: c.To.String()}},
		Guarantee: core.AtLeastOnce, UTF8: true,
	}
	if holder != "" {
		m.Headers = append(m.Headers, core.Header{Name: holderHeader, Value: holder})
	}
	if err := h.broker.Limits().CheckMessage(m); err != nil {
		return err
	}
	var archives []*core.Log
	for _, account := range slices.Compact([]stanza.JID{c.From.Bare(), c.To.Bare()}) {
		if c.Find(hintSpace, "no-permanent-store") != nil || !h.Exists(account) {
			continue
		}
		log, err := h.Archive.OpenChat(account)
		if err != nil {
			return err
		}
		archives = append(archives, log)
	}
	tx := new(core.Tx)
	tx.Deposit(m, inbox, archives...)
	if err := c.sender.Client.Submit(core.Request{Tx: tx, NoWait: true}); err != nil {
		return err
	}
	c.stored = m
	return nil
}

// marked returns the stanza as one party's devices get it, with its id in their archive.
func (h *Host) marked(c *chat, party stanza.JID) xmlstream.XML {
	content := c.content
	if c.stored != nil {
		content += h.Archive.Mark(party, h.Archive.Chat(party), c.stored)
	}
	return c.Envelope().Wrap(content)
}

func (h *Host) recipientsLocked(c *chat) []*session {
	if to := h.findLocked(c.To); to != nil {
		return []*session{to}
	}
	if c.Type == "error" || c.Type == "groupchat" || c.Type == "headline" && c.To.Resource != "" {
		return nil
	}
	return h.listeningLocked(c.To)
}

// listeningLocked returns the sessions that take messages for an account's bare JID.
func (h *Host) listeningLocked(account stanza.JID) []*session {
	return slices.DeleteFunc(h.availableLocked(account), func(s *session) bool { return !s.listensLocked() })
}

func (s *session) listensLocked() bool { return s.available && s.priority >= 0 }

// sendCarbons sends the copies of XEP-0280 to the sessions of both parties that want them and have not been served.
func (h *Host) sendCarbons(c *chat, served []*session) {
	if !c.wantsCarbons() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, account := range slices.Compact([]stanza.JID{c.From.Bare(), c.To.Bare()}) {
		direction := xmlstream.XML("received")
		if account == c.From.Bare() {
			direction = "sent"
		}
		for _, to := range h.sessions[account.Local] {
			if !to.carbons || to.JID.Bare() != account || to.Peer == c.sender || slices.Contains(served, to) || to.Congested() {
				continue
			}
			carbon := stanza.Envelope{Name: stanza.Message, Type: "chat", From: account, To: to.JID}.Wrap(
				xmlstream.Format("<%s xmlns='"+stanza.CarbonsSpace+"'>%s</%[1]s>", direction, stanza.Forwarded("", h.marked(c, account))))
			if c.stored != nil && account == c.To.Bare() {
				to.SendCopy(c.stored, carbon)
			} else {
				to.Send(carbon)
			}
		}
	}
}
