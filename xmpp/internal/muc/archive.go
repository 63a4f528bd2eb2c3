package muc

import (
	"slices"
	"strconv"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const archiveSpace = "urn:xmpp:mam:2"

// searchArchive serves a room's lines as in XEP-0313.
func (s *Service) searchArchive(p *peer.Peer, st *stanza.Stanza) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if _, err := s.ruleForLocked(p, st.To.Local); err != nil {
		return err
	}
	if st.Type == "get" {
		form := stanza.Form("form", archiveSpace, stanza.Field{Name: "start", Type: "text-single"}, stanza.Field{Name: "end", Type: "text-single"})
		return p.Reply(st, "<query xmlns='"+archiveSpace+"'>"+form+"</query>")
	}
	query, r := st.First(), s.rooms[st.To.Local]
	lines, err := r.searchLocked(p, stanza.Submitted(query))
	if err != nil {
		return err
	}
	listing := stanza.Listing{Budget: peer.ReplyBytes, Render: func(i int) xmlstream.XML {
		return stanza.Envelope{Name: stanza.Message, From: r.jid, To: p.JID}.Wrap(xmlstream.Format("<result xmlns='"+archiveSpace+"'%s id='%d'>%s</result>",
			xmlstream.Attr("queryid", query.Attr("queryid")), lines[i].id, r.archived(lines[i])))
	}}
	for _, line := range lines {
		listing.IDs = append(listing.IDs, strconv.FormatUint(line.id, 10))
	}
	page, err := listing.Page(query)
	if err != nil {
		return err
	}
	for _, result := range page.Items {
		p.Send(result)
	}
	return p.Reply(st, xmlstream.Format("<fin xmlns='"+archiveSpace+"' complete='%t'>%s</fin>", page.Complete, page.Set))
}

// archived returns a line as sent to nobody in particular. It names its author, whose nick may be another's by now.
func (r *room) archived(line pastLine) xmlstream.XML {
	message := "<message" + xmlstream.XML(line.notice)
	if line.author != "" {
		message += xmlstream.Format("<x xmlns='"+stanza.OccupantSpace+"'><item affiliation='none' role='participant' jid='%s'/></x>", line.author)
	}
	return stanza.Forwarded(stanza.Delay(r.jid, line.at), message+"</message>")
}

// searchLocked returns the lines that a form asks for. A room that does not exist yet has none.
func (r *room) searchLocked(p *peer.Peer, form map[string]string) ([]pastLine, error) {
	var start, end core.Instant
	for name, value := range form {
		var err error
		switch {
		case name == "start":
			start, err = stanza.ParseStamp(value)
		case name == "end":
			end, err = stanza.ParseStamp(value)
		case value != "":
			err = stanza.Errorf(stanza.NotImplemented, "a room's archive can be searched by start and end, not by %.40q", name)
		}
		if err != nil {
			return nil, err
		}
	}
	if r == nil {
		return nil, nil
	}
	lines, err := r.historyLocked(p)
	return slices.DeleteFunc(lines, func(line pastLine) bool { return line.at < start || end != 0 && line.at > end }), err
}
