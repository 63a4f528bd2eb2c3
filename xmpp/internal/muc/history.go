package muc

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
	keptLines    = 200
	usualHistory = 20

	// A longer line is recalled as a notice, so that a whole history fits in memory.
	pastLineBytes = 64 << 10
)

// A pastLine is a line of a room's history, ready for one reader.
type pastLine struct {
	id     uint64
	at     core.Instant
	notice peer.Notice
	author string // the address of whoever typed it, if anybody did
}

// historyLocked returns the lines that p may see, oldest first.
func (r *room) historyLocked(p *peer.Peer) ([]pastLine, error) {
	var lines []pastLine
	v := r.view.Load()
	for _, log := range []*core.Log{r.lines, r.outsideLines} {
		if log == nil {
			continue
		}
		for m, err := range log.Lines() {
			if err != nil {
				return nil, err
			}
			_, typed := v.typedHere(m)
			if log == r.outsideLines && !typed || log == r.lines && r.service.broker.Authorize(p.User, core.ActionSubscribe, m.To) != nil {
				continue
			}
			line := pastLine{id: m.ID, at: m.Time, notice: r.noticeWithin(pastLineBytes, p, m)}
			if line.notice == "" {
				continue
			}
			if typed {
				line.author, _ = m.Header(jidHeader)
			}
			lines = append(lines, line)
		}
	}
	slices.SortFunc(lines, func(a, b pastLine) int { return cmp.Compare(a.id, b.id) })
	return lines[max(0, len(lines)-keptLines):], nil
}

// recentLocked returns the newest lines that stay within all the limits of a <history/>.
func (r *room) recentLocked(p *peer.Peer, limits *xmlstream.Element) ([]pastLine, error) {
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
	lines, err := r.historyLocked(p)
	since, chars = max(since, core.Now()-core.Instant(seconds)*1000), min(chars, peer.ReplyBytes)
	first := len(lines)
	for ; first > 0 && len(lines)-first < stanzas && lines[first-1].at > since; first-- {
		chars -= len(lines[first-1].notice)
		if chars < 0 {
			break
		}
	}
	return lines[first:], err
}
