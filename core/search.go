package core

import (
	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
)

// A search is how far a consumer has looked through a subqueue for a message that it wants. It has one only if it may pass
// some over, because of a selector, a group or a purge. A search reads no disk: searcher.go does that. The queue's lock guards it.
type search struct {
	entrylist.Cursor
	consumer     *Consumer
	subqueue     *subqueue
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

// searchLocked returns the first ready entry of a subqueue that k wants.
func (q *Queue) searchLocked(k *Consumer, l *subqueue, budget *int) (entrylist.Entry, verdict) {
	reserved := l.rule != nil && policy.Or(l.rule.Router, RoundRobin) == Exclusive
	if l.ready.Len() == 0 || reserved && k != q.router.consumers[0] {
		return entrylist.Entry{}, unwanted
	}
	s := k.searches[l]
	if s == nil {
		en, _ := l.ready.After(0)
		if k.selector == nil && !en.Flags.Has(entrylist.Grouped) && len(q.purges) == 0 {
			return en, wanted
		}
		s = q.router.beginSearch(k, l)
	}
	sole := reserved || q.exclusiveLocked()
	for looked := false; ; looked = true {
		en, ok := s.Next(&l.ready)
		if !ok {
			return en, unwanted
		}
		if looked && *budget <= 0 {
			return en, q.deferSearchLocked(s, needsTime)
		}
		if v := q.judgeLocked(s, &en, sole, budget); v != unwanted {
			return en, v
		}
		s.Pass(en.ID)
		*budget--
	}
}

// judgeLocked decides whether an entry is for a search's consumer: its selector takes it, no other consumer has its
// group, and no purge wants it. If the consumer is the sole one to be offered it, groups do not matter.
// Along with an unwanted entry, it may pass over many that follow.
func (q *Queue) judgeLocked(s *search, en *entrylist.Entry, sole bool, budget *int) verdict {
	if last, cut := q.cutRunLocked(en.ID); cut {
		s.Pass(last)
		return unwanted
	}
	if s.ahead.isDamaged(en.ID) || s.behind.isDamaged(en.ID) {
		return wanted // so that the writer reports it
	}
	if en.Group == 0 && en.Flags.Has(entrylist.Grouped) { // Groups are not stored with the entries.
		if en.Message == nil {
			return q.deferSearchLocked(s, needsPage)
		}
		en.Group = groupSlot(en.Message)
	}
	k, r := s.consumer, &q.router
	owner := r.groups[en.Group]
	if sole || owner == k {
		owner = nil
	}
	if owner != nil && owner.selector == nil {
		s.noteForeign(en.ID)
		r.skipForeign(s, en.ID, budget)
		return unwanted
	}
	if v := q.applyLocked(s, &k.selector, en); v != wanted {
		return v
	}
	if owner != nil { // It has a selector, and leaves to others what that does not take.
		switch q.applyLocked(s, &owner.selector, en) {
		case wanted:
			s.noteForeign(en.ID)
			return unwanted
		case undecided:
			return undecided
		case unwanted:
		}
	}
	return q.clearPurgesLocked(s, en)
}

// applyLocked returns a selector's verdict on an entry's message. A nil selector wants all.
func (q *Queue) applyLocked(s *search, selector *Selector, en *entrylist.Entry) verdict {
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
	return q.deferSearchLocked(s, needsPage)
}

func wantedIf(selected bool) verdict {
	if selected {
		return wanted
	}
	return unwanted
}

// skipForeign passes over the entries after an id for as long as their groups alone show that they are for others.
func (r *router) skipForeign(s *search, id uint64, budget *int) {
	if s.Revisiting() {
		return // It has passed those already.
	}
	s.Pass(s.subqueue.ready.Skip(id, budget, func(slot uint16, _ entrylist.Flags) bool {
		owner := r.groups[slot]
		return owner != nil && owner != s.consumer && owner.selector == nil
	}))
}

func (s *search) noteForeign(id uint64) {
	if s.firstForeign == 0 || id < s.firstForeign {
		s.firstForeign = id
	}
}

func (r *router) beginSearch(k *Consumer, l *subqueue) *search {
	if r.picky == nil {
		r.picky = make(map[*Consumer]struct{})
	}
	if k.searches == nil {
		k.searches = make(map[*subqueue]*search)
	}
	s := &search{consumer: k, subqueue: l}
	r.picky[k], k.searches[l] = struct{}{}, s
	return s
}

// notice tells the consumers of an entry that has become ready.
func (r *router) notice(l *subqueue, en *entrylist.Entry) {
	if en.ID <= l.passed {
		for k := range r.picky {
			if s := k.searches[l]; s != nil {
				s.Revisit(en.ID)
			}
		}
	}
	r.wakeFor(en.Group)
}

// Pass also notes it in the subqueue, so that a new message need not be shown to every search.
func (s *search) Pass(id uint64) {
	s.Cursor.Pass(id)
	s.subqueue.passed = max(s.subqueue.passed, id)
}

// rewind makes every consumer look again at what it passed over.
func (r *router) rewind() {
	for k := range r.picky {
		k.searches = nil
	}
	r.picky = nil
	r.line.WakeIdle()
}

// rewindGroups makes every consumer look again at what it left to another.
func (r *router) rewindGroups() {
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

// forget drops what the consumers remember of a subqueue that has ended.
func (r *router) forget(l *subqueue) {
	for k := range r.picky {
		delete(k.searches, l)
	}
}
