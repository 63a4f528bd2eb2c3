package archive

import (
	"cmp"
	"math"
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	usualPage = 50
	pageBytes = peer.ReplyBytes / 2
)

// Feeds is the contact whose lines the archives hold besides chat.
type Feeds interface {
	// Feeds returns its address.
	Feeds() stanza.JID
	// ArchivedLines returns a function that shows a message of an archive of feeds as a stanza to p's account.
	// That returns nothing for a message that p may not see, or that makes no line.
	ArchivedLines(p *peer.Peer, in *core.Log) func(*core.Message) xmlstream.XML
}

// A search is one request for a page of an account's archive.
type search struct {
	with       stanza.JID
	start, end core.Instant

	after, before uint64 // the page lies between these ids
	backwards     bool   // and next to the later one
	size          int
}

// A result is a message that a search has found.
type result struct {
	id        string
	forwarded xmlstream.XML
}

// Answer serves a request for an archive. It returns stanza.ErrUnhandled for any other iq.
func (s *Store) Answer(p *peer.Peer, to stanza.JID, st *stanza.Stanza, feeds Feeds) error {
	switch {
	case !st.Asks(Space, "query"):
		return stanza.ErrUnhandled
	case to != p.JID.Bare():
		return stanza.Errorf(stanza.Forbidden, "that archive is somebody else's")
	case st.Type == "get":
		return p.Reply(st, "<query xmlns='"+Space+"'>"+stanza.Form("form", Space,
			stanza.Field{Name: "with", Type: "jid-single"}, stanza.Field{Name: "start", Type: "text-single"}, stanza.Field{Name: "end", Type: "text-single"})+"</query>")
	}
	query := st.First()
	q, err := s.readSearch(to, query)
	if err != nil {
		return err
	}
	p.Pace()
	page, fin, err := s.page(p, q, feeds)
	if err != nil {
		return err
	}
	for _, r := range page {
		p.Send(stanza.Envelope{Name: stanza.Message, From: to, To: p.JID}.Wrap(
			xmlstream.Format("<result xmlns='"+Space+"'%s id='%s'>%s</result>", xmlstream.Attr("queryid", query.Attr("queryid")), r.id, r.forwarded)))
	}
	return p.Reply(st, fin)
}

func (s *Store) readSearch(account stanza.JID, query *xmlstream.Element) (q search, err error) {
	for name, value := range stanza.Submitted(query) {
		switch {
		case value == "":
		case name == "with":
			q.with, err = stanza.ParseJID(value)
		case name == "start":
			q.start, err = stanza.ParseStamp(value)
		case name == "end":
			q.end, err = stanza.ParseStamp(value)
		default:
			err = stanza.Errorf(stanza.NotImplemented, "the archive can be searched by with, start and end, not by %.40q", name)
		}
		if err != nil {
			return q, err
		}
	}
	set := query.Find(stanza.PagingSpace, "set")
	if set.Child("index") != nil {
		return q, stanza.Errorf(stanza.NotImplemented, "the archive is paged by after and before")
	}
	if q.size, err = stanza.ParseCount("max", set.Child("max").Text(), usualPage); err != nil {
		return q, err
	}
	q.size, q.backwards = min(q.size, stanza.MaxPage), set.Child("before") != nil
	after := cmp.Or(set.Child("after"), query.Child("after")) // Profanity 0.13 leaves out the set, and would show the page twice
	if q.after, err = s.locate(account, after.Text(), 0); err != nil {
		return q, err
	}
	q.before, err = s.locate(account, set.Child("before").Text(), math.MaxUint64)
	return q, err
}

// locate returns the core's id of a message in an account's archive, or fallback for no text.
func (s *Store) locate(account stanza.JID, text string, fallback uint64) (uint64, error) {
	if text == "" {
		return fallback, nil
	}
	id, ok := s.ids.decode(account, text)
	if !ok || !s.Chat(account).Holds(id) && !s.Feeds(account).Holds(id) {
		return 0, stanza.Errorf(stanza.ItemNotFound, "%.80q is not in the archive", text)
	}
	return id, nil
}

// page returns the results, oldest first, and the element that ends them. A page of size 0 counts all matches instead.
func (s *Store) page(p *peer.Peer, q search, feeds Feeds) (page []result, fin xmlstream.XML, err error) {
	complete, count, spent := true, 0, 0
	err = s.visit(p, q, feeds, func(m *core.Message, message xmlstream.XML) bool {
		count++
		spent += len(message)
		complete = len(page) < q.size && (spent <= pageBytes || len(page) == 0)
		if complete {
			page = append(page, result{s.ids.encode(p.JID, m.ID), stanza.Forwarded(stanza.Delay(p.JID.Bare(), m.Time), message)})
		}
		return complete || q.size == 0
	})
	if q.backwards {
		slices.Reverse(page)
	}
	var set xmlstream.XML
	if len(page) > 0 {
		set = xmlstream.Format("<first>%s</first><last>%s</last>", page[0].id, page[len(page)-1].id)
	}
	if sawAll := q.after == 0 && q.before == math.MaxUint64 && (complete || q.size == 0); sawAll {
		set += xmlstream.Format("<count>%d</count>", count)
	}
	return page, xmlstream.Format("<fin xmlns='"+Space+"' complete='%t'><set xmlns='"+stanza.PagingSpace+"'>%s</set></fin>", complete, set), err
}

// visit calls found with each match and its stanza, in the direction of paging, until that returns false.
func (s *Store) visit(p *peer.Peer, q search, feeds Feeds, found func(*core.Message, xmlstream.XML) bool) error {
	chat, lines := s.Chat(p.JID), s.Feeds(p.JID)
	if q.with.Bare() == feeds.Feeds() {
		chat = nil
	} else if !q.with.IsZero() {
		lines = nil
	}
	from, lineOf := q.after, feeds.ArchivedLines(p, lines)
	if q.backwards {
		from = q.before
	}
	for m, err := range s.broker.ReadLogs(from, q.backwards, chat, lines) {
		var message xmlstream.XML
		switch {
		case err != nil:
			return err
		case m.ID <= q.after || m.ID >= q.before:
			return nil
		case m.Time < q.start || q.end != 0 && m.Time > q.end:
		case !m.To.Queue:
			message = lineOf(m)
		case q.with.IsZero() || isWith(m, p.JID.Bare(), q.with):
			message = xmlstream.XML(m.Body)
		}
		if message != "" && !found(m, message) {
			return nil
		}
	}
	return nil
}

// isWith reports whether a chat message is between an account and an address, which may be the account's own.
func isWith(m *core.Message, account, with stanza.JID) bool {
	party := func(header string) stanza.JID {
		text, _ := m.Header(header)
		jid, _ := stanza.ParseJID(text) // it was valid when it was stored
		return jid
	}
	matches := func(jid stanza.JID) bool { return jid == with || jid.Bare() == with }
	from, to := party(FromHeader), party(ToHeader)
	return matches(from) && to.Bare() == account || matches(to) && from.Bare() == account
}
