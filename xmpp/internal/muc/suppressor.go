package muc

import (
	"hash/maphash"

	"bridge/core"
	"bridge/mapping"
)

// A suppressor remembers the last rememberedTopics topics at least, and twice as many at most.
const rememberedTopics = 100_000

var hashSeed = maphash.MakeSeed()

// A suppressor applies a room's cooldown and on_change. It keeps hashes, so each topic costs the same
// few bytes. A topic that it has forgotten gets a line, so it errs towards showing one too many.
type suppressor struct {
	recent, older map[uint64]lastLine
}

type lastLine struct {
	text     uint64
	at       core.Instant
	heldBack int // since then
}

// admits reports whether a line is shown, and if so how many the cooldown has held back before it.
func (s *suppressor) admits(o mapping.RoomOptions, topic, text string, at core.Instant) (heldBack int, ok bool) {
	if o.Cooldown == 0 && !o.OnChange {
		return 0, true
	}
	key, line := maphash.String(hashSeed, topic), lastLine{text: maphash.String(hashSeed, text), at: at}
	last, known := s.recent[key]
	if !known {
		last, known = s.older[key]
	}
	switch {
	case known && o.OnChange && last.text == line.text:
	case known && o.Cooldown > 0 && at < last.at.Add(o.Cooldown):
		last.heldBack++
	default:
		s.put(key, line)
		return last.heldBack, true
	}
	s.put(key, last)
	return 0, false
}

// remember notes a line that was shown in an earlier run.
func (s *suppressor) remember(topic, text string, at core.Instant) {
	s.put(maphash.String(hashSeed, topic), lastLine{text: maphash.String(hashSeed, text), at: at})
}

func (s *suppressor) put(key uint64, line lastLine) {
	if _, known := s.recent[key]; !known && (s.recent == nil || len(s.recent) == rememberedTopics) {
		s.recent, s.older = map[uint64]lastLine{}, s.recent
	}
	s.recent[key] = line
}
