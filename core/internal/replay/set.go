package replay

import (
	"cmp"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/memory"
	"bridge/core/internal/subscription"
	"bridge/core/internal/table"
)

// A Set is the replays of one queue. They take turns in order of position, but
// those of histories that follow one another share a turn, and are merged.
type Set struct {
	memory *memory.Account
	table  *table.Table // nil unless the queue is durable

	byKey   map[string]*Replay
	owing   []*Replay // those that have more to offer, by position
	unsaved map[*Replay]struct{}
	ended   []Cursor
	gate    uint64
}

// NewSet returns an empty set. It stores how far its replays have come in a table, unless that is nil.
func NewSet(mem *memory.Account, t *table.Table) *Set {
	return &Set{memory: mem, table: t, byKey: make(map[string]*Replay), unsaved: make(map[*Replay]struct{})}
}

// Begin adds a replay, in place of any for a subscription with that key. Its first page is being fetched.
func (s *Set) Begin(sub *subscription.Compiled, position uint64, from Cursor) *Replay {
	if old := s.byKey[sub.Key]; old != nil {
		old.End()
	}
	r := s.add(sub, position, from)
	r.Fetching = true
	r.save()
	return r
}

func (s *Set) add(sub *subscription.Compiled, position uint64, from Cursor) *Replay {
	r := &Replay{Subscription: sub, Position: position, Cursor: from, set: s, unacked: make(map[*Item]struct{})}
	s.byKey[sub.Key] = r
	s.owe(r)
	return r
}

func (s *Set) remove(r *Replay) {
	s.stopOwing(r)
	delete(s.unsaved, r)
	delete(s.byKey, r.Subscription.Key)
	s.ended = append(s.ended, r.Cursor)
	if s.table != nil {
		s.table.Delete(keyPrefix + r.Subscription.Key)
	}
}

// EndAll ends every replay.
func (s *Set) EndAll() {
	s.owing = nil // all at once, rather than each from the middle
	for _, r := range s.byKey {
		r.End()
	}
}

// Get returns the replay of the subscription with that key, or nil. A nil set has none.
func (s *Set) Get(key string) *Replay {
	if s == nil {
		return nil
	}
	return s.byKey[key]
}

// Owing returns the replay that later messages wait for, or nil. A nil set has none.
func (s *Set) Owing() *Replay {
	if s == nil || len(s.owing) == 0 {
		return nil
	}
	return s.owing[0]
}

func (s *Set) find(r *Replay) (at int, found bool) {
	return slices.BinarySearchFunc(s.owing, r.Position, func(other *Replay, position uint64) int { return cmp.Compare(other.Position, position) })
}

func (s *Set) owe(r *Replay) {
	if at, found := s.find(r); !found {
		s.owing = slices.Insert(s.owing, at, r)
	}
}

func (s *Set) stopOwing(r *Replay) {
	switch at, found := s.find(r); {
	case !found:
	case at == 0: // the rest need not move
		s.owing[0] = nil
		s.owing = s.owing[1:]
	default:
		s.owing = slices.Delete(s.owing, at, at+1)
	}
}

// Turn returns the replays whose turn it is.
func (s *Set) Turn() []*Replay {
	n := slices.IndexFunc(s.owing, func(r *Replay) bool { return r.Cursor.Since == 0 })
	if n < 0 {
		return s.owing
	}
	return s.owing[:max(n, 1)]
}

// Next returns the replay that has the oldest message first on its page. If that has none Ready, all must
// wait for it. It drops the messages on the way that wanted, unless it is nil, turns down. Some replay must be Owing.
func (s *Set) Next(wanted func(entrylist.Entry) bool) *Replay {
	next := s.owing[0]
	for _, r := range s.Turn() {
		for wanted != nil && len(r.ready) > 0 && !wanted(r.Peek()) {
			r.dropNext()
		}
		switch {
		case len(r.ready) == 0 && !r.Cursor.Done:
			return r
		case len(r.ready) > 0 && (len(next.ready) == 0 || precedes(r.Peek(), next.Peek())):
			next = r
		}
	}
	return next
}

// precedes puts the higher guarantee first, of a message that two replays have.
func precedes(a, b entrylist.Entry) bool {
	return a.ID < b.ID || a.ID == b.ID && a.Flags.Guarantee() > b.Flags.Guarantee()
}

// Changes are what the queue has to act on.
type Changes struct {
	Gate      uint64 // Live messages above this id must wait. It is 0 if none need.
	GateMoved bool
	Ended     []Cursor // of the replays that have ended
	Unsaved   bool     // Save has something to write.
	Empty     bool     // No replay is left.
}

// TakeChanges returns what has happened since the last call.
func (s *Set) TakeChanges() Changes {
	c := Changes{Ended: s.ended, Unsaved: len(s.unsaved) > 0, Empty: len(s.byKey) == 0}
	if first := s.Owing(); first != nil {
		c.Gate = first.Position
	}
	c.GateMoved = c.Gate != s.gate
	s.gate, s.ended = c.Gate, nil
	return c
}
