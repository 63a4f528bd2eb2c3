package muc

import (
	"math"
	"slices"
	"strconv"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	archiveSpace = "urn:xmpp:mam:2"

	resultBytes = 512 // about what the tags around a line take
)

// A search is what a query asks of a room's archive. All its bounds but start and end are exclusive.
type search struct {
	start, end    core.Instant
	after, before uint64
	backwards     bool
	size          int
}

// searchArchive serves a room's lines as in XEP-0313. It reads only the page that is asked for.
func (s *Service) searchArchive(p *peer.Peer, st *stanza.Stanza) error {
	v, err := s.viewFor(p, st.To)
	if err != nil {
		return err
	}
	if st.Type == "get" {
		form := stanza.Form("form", archiveSpace, stanza.Field{Name: "start", Type: "text-single"}, stanza.Field{Name: "end", Type: "text-single"})
		return p.Reply(st, "<query xmlns='"+archiveSpace+"'>"+form+"</query>")
	}
	query := st.First()
	want, err := v.parseSearch(query)
	if err != nil {
		return err
	}
	lines, complete, err := v.page(p, want)
	if err != nil {
		return err
	}
	for _, line := range lines {
		result := xmlstream.Format("<result xmlns='"+archiveSpace+"'%s id='%d'>%s</result>",
			xmlstream.Attr("queryid", query.Attr("queryid")), line.id, v.archived(line))
		p.Send(stanza.Envelope{Name: stanza.Message, From: v.jid, To: p.JID}.Wrap(result))
	}
	var set xmlstream.XML
	if len(lines) > 0 {
		set = xmlstream.Format("<first>%d</first><last>%d</last>", lines[0].id, lines[len(lines)-1].id)
	}
	return p.Reply(st, xmlstream.Format("<fin xmlns='"+archiveSpace+"' complete='%t'><set xmlns='"+stanza.PagingSpace+"'>%s</set></fin>", complete, set))
}

// viewFor returns the view of a room that p may see. One that does not exist yet has no lines.
func (s *Service) viewFor(p *peer.Peer, room stanza.JID) (*view, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	rule, err := s.ruleForLocked(p, room.Local)
	if err != nil {
		return nil, err
	}
	if r := s.rooms[room.Local]; r != nil {
		return r.view.Load(), nil
	}
	return s.newView(rule, room)
}

func (v *view) parseSearch(query *xmlstream.Element) (want search, err error) {
	for name, value := range stanza.Submitted(query) {
		switch {
		case name == "start":
			want.start, err = stanza.ParseStamp(value)
		case name == "end":
			want.end, err = stanza.ParseStamp(value)
		case value != "":
			err = stanza.Errorf(stanza.NotImplemented, "a room's archive can be searched by start and end, not by %.40q", name)
		}
		if err != nil {
			return want, err
		}
	}
	set := query.Find(stanza.PagingSpace, "set")
	if set.Child("index") != nil {
		return want, stanza.Errorf(stanza.NotImplemented, "a room's archive is paged by after and before")
	}
	want.backwards = set.Child("before") != nil
	if want.after, err = v.parseCursor(set.Child("after").Text(), 0); err != nil {
		return want, err
	}
	if want.before, err = v.parseCursor(set.Child("before").Text(), math.MaxUint64); err != nil {
		return want, err
	}
	want.size, err = stanza.ParseCount("max", set.Child("max").Text(), stanza.MaxPage)
	want.size = min(want.size, stanza.MaxPage)
	return want, err
}

// parseCursor returns the id of a line that the archive still holds. A client must learn of a gap.
func (v *view) parseCursor(text string, fallback uint64) (uint64, error) {
	if text == "" {
		return fallback, nil
	}
	if id, err := strconv.ParseUint(text, 10, 64); err == nil && id > 0 {
		for m, err := range v.service.broker.ReadLogs(id-1, false, v.topicLines, v.typedLines) {
			if err != nil || m.ID == id {
				return id, err
			}
			break
		}
	}
	return 0, stanza.Errorf(stanza.ItemNotFound, "%.80q is not in the archive any more", text)
}

// page returns the lines of one answer, oldest first, and whether none is left in the direction of paging.
func (v *view) page(p *peer.Peer, want search) (lines []pastLine, complete bool, err error) {
	from := want.after
	if want.backwards {
		from = want.before
	}
	inTime := func(at core.Instant) bool { return at >= want.start && (want.end == 0 || at <= want.end) }
	complete = true
	budget := peer.ReplyBytes
	for line, err := range v.history(p, from, want.backwards, inTime) {
		if err != nil {
			return nil, false, err
		}
		if line.id <= want.after || line.id >= want.before {
			break
		}
		budget -= len(line.notice) + len(p.JID.String()) + resultBytes
		if budget < 0 || len(lines) == want.size {
			complete = false
			break
		}
		lines = append(lines, line)
	}
	if want.backwards {
		slices.Reverse(lines)
	}
	return lines, complete, nil
}

// archived returns a line as sent to nobody in particular. It names its author, whose nick may be another's by now.
func (v *view) archived(line pastLine) xmlstream.XML {
	message := "<message" + xmlstream.XML(line.notice)
	if line.author != "" {
		message += xmlstream.Format("<x xmlns='"+stanza.OccupantSpace+"'><item affiliation='none' role='participant' jid='%s'/></x>", line.author)
	}
	return stanza.Forwarded(stanza.Delay(v.jid, line.at), message+"</message>")
}
