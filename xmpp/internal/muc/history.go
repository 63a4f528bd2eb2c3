package muc

import (
	"iter"
	"math"
	"slices"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	usualHistory = 20

	// A longer line is recalled as a notice, so that it does not crowd the others out of an answer.
	pastLineBytes = 64 << 10
)

// A pastLine is a line of a room's history, ready for one reader.
type pastLine struct {
	id     uint64
	at     core.Instant
	notice peer.Notice
	author string // the address of whoever typed it, if anybody did
}

// history returns the lines that p may see, as Broker.ReadLogs does. It renders only those whose time is wanted.
func (v *view) history(p *peer.Peer, from uint64, backwards bool, wanted func(core.Instant) bool) iter.Seq2[pastLine, error] {
	return func(yield func(pastLine, error) bool) {
		for m, err := range v.service.broker.ReadLogs(from, backwards, v.topicLines, v.typedLines) {
			if err != nil {
				yield(pastLine{}, err)
				return
			}
			if !wanted(m.Time) {
				continue
			}
			if line, ok := v.recall(p, m); ok && !yield(line, nil) {
				return
			}
		}
	}
}

func (v *view) recall(p *peer.Peer, m *core.Message) (pastLine, bool) {
	_, typed := v.typedHere(m)
	if !v.permits(p.User, m.To) || !typed && !core.MatchFilter(v.Filter, m.To.Name) {
		return pastLine{}, false
	}
	line := pastLine{id: m.ID, at: m.Time, notice: v.notice(p, m)}
	if len(line.notice) > pastLineBytes {
		line.notice = v.show(m, p)
	}
	if typed {
		line.author, _ = m.Header(jidHeader)
	}
	return line, line.notice != ""
}

// recent returns the newest lines that stay within all the limits of a <history/>, oldest first.
func (v *view) recent(p *peer.Peer, limits *xmlstream.Element) ([]pastLine, error) {
	since, err := stanza.ParseStamp(limits.Attr("since"))
	if err != nil {
		return nil, err
	}
	stanzas, chars, seconds := math.MaxInt32, math.MaxInt32, math.MaxInt32
	limited := since != 0
	for name, limit := range map[string]*int{"maxstanzas": &stanzas, "maxchars": &chars, "seconds": &seconds} {
		if *limit, err = stanza.ParseCount(name, limits.Attr(name), *limit); err != nil {
			return nil, err
		}
		limited = limited || limits.Attr(name) != ""
	}
	if !limited {
		stanzas = usualHistory
	}
	if stanzas == 0 || chars == 0 {
		return nil, nil
	}
	since, chars = max(since, core.Now()-core.Instant(seconds)*1000), min(chars, peer.ReplyBytes)
	var lines []pastLine
	for line, err := range v.history(p, math.MaxUint64, true, func(at core.Instant) bool { return at > since }) {
		if err != nil {
			return nil, err
		}
		chars -= len(line.notice)
		if chars < 0 || len(lines) == stanzas {
			break
		}
		lines = append(lines, line)
	}
	slices.Reverse(lines)
	return lines, nil
}
