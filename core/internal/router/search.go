package router

import (
	"maps"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/core/internal/scan"
	"bridge/core/internal/subqueue"
)

// A search is how far a consumer has looked through a subqueue for a message that it wants. It has one only if it may pass
// some over, because of a selector, a group or a purge. A search reads no disk: the searcher does that.
type search[C any] struct {
	entrylist.Cursor
	member       *Member[C]
	subqueue     *subqueue.Subqueue
	firstForeign uint64 // the lowest id that it has passed because another consumer had the group, or 0

	// What is known of the next messages on disk. Those that are revisited have their own
	// page, or each nack would cost the page that lies ahead.
	ahead, behind *judgedPage
}

// A verdict is what a search makes of an entry.
type verdict uint8

const (
	unwanted verdict = iota
	wanted
	undecided // it must wait for the searcher, or for a purge
)

// A Queue is what a search needs of its queue. It is asked only when a search cannot go straight on.
type Queue interface {
	// StartSearcher starts a goroutine that calls NextStep until there is none.
	StartSearcher()
	// PurgeAhead has a purge remove an entry that it has yet to reach, unless it must take older ones first.
	PurgeAhead(p *scan.Purge, id uint64) (removed bool)
}

// A Look bounds what First looks at.
type Look struct {
	UpTo      uint64 // No higher id is offered.
	Exclusive bool   // The member is the only one that is offered anything.
	Budget    int    // Once so many entries are passed over, the searcher takes over.
}

// First returns the ready entry that k should have next. The subqueue is nil if there is none.
// Which it is may not be known until the searcher or a purge has gone further.
func (r *Router[C]) First(q Queue, k *Member[C], waiting *subqueue.Set, look *Look) (from *subqueue.Subqueue, first entrylist.Entry, known bool) {
	for _, l := range waiting.All() {
		if from != nil && l.Priority < from.Priority {
			break
		}
		en, v := r.search(q, k, l, look)
		if v == undecided {
			return nil, en, false
		}
		if v == wanted && (from == nil || en.ID < first.ID) && en.ID <= look.UpTo {
			from, first = l, en
		}
	}
	return from, first, true
}

// search returns the first ready entry of a subqueue that k wants.
func (r *Router[C]) search(q Queue, k *Member[C], l *subqueue.Subqueue, look *Look) (entrylist.Entry, verdict) {
	reserved := reservesForHead(l.Class)
	if l.Ready.Len() == 0 || reserved && (len(r.members) == 0 || k != r.members[0]) {
		return entrylist.Entry{}, unwanted
	}
	s := k.searches[l]
	if s == nil {
		en, _ := l.Ready.After(0)
		if k.Selector == nil && !en.Flags.Has(entrylist.Grouped) && len(r.purges) == 0 {
			return en, wanted
		}
		s = r.beginSearch(k, l)
	}
	for looked := false; ; looked = true {
		en, ok := s.Next(&l.Ready)
		if !ok {
			return en, unwanted
		}
		if looked && look.Budget <= 0 {
			return en, r.deferSearch(q, s, needsTime)
		}
		if v := r.judge(q, s, &en, reserved || look.Exclusive, &look.Budget); v != unwanted {
			return en, v
		}
		s.Pass(en.ID)
		look.Budget--
	}
}

func (r *Router[C]) beginSearch(k *Member[C], l *subqueue.Subqueue) *search[C] {
	if r.picky == nil {
		r.picky = make(map[*Member[C]]struct{})
	}
	if k.searches == nil {
		k.searches = make(map[*subqueue.Subqueue]*search[C])
	}
	// A subqueue that has become empty may have ended, and a new search of it would miss nothing.
	maps.DeleteFunc(k.searches, func(other *subqueue.Subqueue, _ *search[C]) bool { return other.Len() == 0 })
	s := &search[C]{member: k, subqueue: l}
	r.picky[k], k.searches[l] = struct{}{}, s
	return s
}

// judge decides whether an entry is for a search's consumer: its selector takes it, no other consumer has its
// group, and no purge wants it. If the consumer is the sole one to be offered it, groups do not matter.
// Along with an unwanted entry, it may pass over many that follow.
func (r *Router[C]) judge(q Queue, s *search[C], en *entrylist.Entry, sole bool, budget *int) verdict {
	if last, cut := r.cutRun(en.ID); cut {
		s.Pass(last)
		return unwanted
	}
	if s.ahead.isDamaged(en.ID) || s.behind.isDamaged(en.ID) {
		return wanted // so that the writer reports it
	}
	if en.Group == 0 && en.Flags.Has(entrylist.Grouped) { // Groups are not stored with the entries.
		if en.Message == nil {
			return r.deferSearch(q, s, needsPage)
		}
		en.Group = GroupSlot(en.Message)
	}
	k := s.member
	owner := r.groups[en.Group]
	if sole || owner == k {
		owner = nil
	}
	if owner != nil && owner.Selector == nil {
		s.noteForeign(en.ID)
		r.skipForeign(s, en.ID, budget)
		return unwanted
	}
	if v := r.apply(q, s, &k.Selector, en); v != wanted {
		return v
	}
	if owner != nil { // It has a selector, and leaves to others what that does not take.
		switch r.apply(q, s, &owner.Selector, en) {
		case wanted:
			s.noteForeign(en.ID)
			return unwanted
		case undecided:
			return undecided
		case unwanted:
		}
	}
	return r.clearPurges(q, s, en)
}

// cutRun reports whether a cut takes an entry, and if so up to which id it takes all that follow.
func (r *Router[C]) cutRun(id uint64) (last uint64, taken bool) {
	for _, p := range r.purges {
		if p.Cut == nil {
			continue
		}
		if last, in := p.Cut.Run(id); in {
			return last, true
		}
	}
	return 0, false
}

// clearPurges decides whether the purges under way let an entry go out. If one wants
// the entry and cannot take it there and then, the member waits for that purge.
func (r *Router[C]) clearPurges(q Queue, s *search[C], en *entrylist.Entry) verdict {
	for _, p := range r.purges {
		if en.ID <= p.Reached || !p.Covers(en) {
			continue
		}
		switch v := r.apply(q, s, &p.Match, en); {
		case v == unwanted:
		case v == wanted && q.PurgeAhead(p, en.ID):
			return unwanted
		default:
			return undecided
		}
	}
	return wanted
}

// apply returns a selector's verdict on an entry's message. A nil selector wants all.
func (r *Router[C]) apply(q Queue, s *search[C], selector *policy.Selector, en *entrylist.Entry) verdict {
	switch {
	case *selector == nil:
		return wanted
	case en.Message != nil:
		return wantedIf((*selector)(en.Message))
	}
	for _, p := range [...]*judgedPage{s.ahead, s.behind} {
		if v := p.verdict(selector, en.ID); v != undecided {
			return v
		}
	}
	return r.deferSearch(q, s, needsPage)
}

func wantedIf(selected bool) verdict {
	if selected {
		return wanted
	}
	return unwanted
}

// skipForeign passes over the entries after an id for as long as their groups alone show that they are for others.
func (r *Router[C]) skipForeign(s *search[C], id uint64, budget *int) {
	if s.Revisiting() {
		return // It has passed those already.
	}
	s.Pass(s.subqueue.Ready.Skip(id, budget, func(slot uint16, _ entrylist.Flags) bool {
		owner := r.groups[slot]
		return owner != nil && owner != s.member && owner.Selector == nil
	}))
}

func (s *search[C]) noteForeign(id uint64) {
	if s.firstForeign == 0 || id < s.firstForeign {
		s.firstForeign = id
	}
}

// Pass also notes it in the subqueue, so that a new message need not be shown to every search.
func (s *search[C]) Pass(id uint64) {
	s.Cursor.Pass(id)
	s.subqueue.Passed = max(s.subqueue.Passed, id)
}

// Rewind makes every consumer look again at what it passed over.
func (r *Router[C]) Rewind() {
	for k := range r.picky {
		k.searches = nil
	}
	r.picky = nil
	r.line.WakeIdle()
}

// rewindGroups makes every consumer look again at what it left to another.
func (r *Router[C]) rewindGroups() {
	for k := range r.picky {
		for _, s := range k.searches {
			if s.firstForeign != 0 {
				s.Rewind(s.firstForeign)
				s.firstForeign = 0
			}
		}
	}
	r.line.WakeIdle()
}
