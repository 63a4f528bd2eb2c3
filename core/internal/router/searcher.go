package router

import (
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/loader"
	"bridge/core/internal/policy"
	"bridge/core/internal/wakeup"
)

// A searcher goes on with the searches that need messages from disk, or have used up their time under the
// queue's lock. It is a goroutine that ends when none is waiting.
type searcher[C any] struct {
	waiting  [2][]*search[C] // by need, oldest first; a consumer has one there at most
	advanced wakeup.Signal
}

// A judgedPage says which selectors take which of some messages on disk. The messages themselves are not kept.
// The searches that were waiting for the same messages share one, and nothing changes it once they have it.
type judgedPage struct {
	ids      []uint64 // in order
	damaged  []uint64
	selected map[*policy.Selector]*[loader.MostEntries / 8]byte // a bit for each id
}

func (p *judgedPage) isDamaged(id uint64) bool { return p != nil && slices.Contains(p.damaged, id) }

// verdict takes a nil page for one that knows nothing.
func (p *judgedPage) verdict(selector *policy.Selector, id uint64) verdict {
	if p == nil {
		return undecided
	}
	bits := p.selected[selector]
	at, found := slices.BinarySearch(p.ids, id)
	if bits == nil || !found {
		return undecided
	}
	return wantedIf(bits[at/8]&(1<<(at%8)) != 0)
}

// ask adds a selector to those that will judge the page.
func (p *judgedPage) ask(selector *policy.Selector) {
	if *selector != nil && p.selected[selector] == nil {
		p.selected[selector] = new([loader.MostEntries / 8]byte)
	}
}

// judge takes the page's entries, once they are loaded.
func (p *judgedPage) judge(entries []entrylist.Entry) {
	for _, en := range entries {
		if en.Message == nil {
			p.damaged = append(p.damaged, en.ID)
		}
	}
	for selector, bits := range p.selected {
		for at, en := range entries {
			if en.Message != nil && (*selector)(en.Message) {
				bits[at/8] |= 1 << (at % 8)
			}
		}
	}
}

// A searchNeed is why a search cannot go on under the queue's lock.
type searchNeed uint8

const (
	needsTime searchNeed = iota
	needsPage
)

// current reports whether s is still its consumer's. If not, a sweep may have its list.
func (s *search[C]) current() bool { return s.member.searches[s.subqueue] == s }

// unread returns as many of the search's next entries as are loaded at once, without those that are in memory.
func (s *search[C]) unread() []entrylist.Entry {
	if !s.current() {
		return nil
	}
	run := make([]entrylist.Entry, 0, min(loader.MostEntries, s.subqueue.Ready.Len()))
	for en := range s.Upcoming(&s.subqueue.Ready) {
		run = append(run, en)
		if len(run) == loader.MostEntries {
			break
		}
	}
	run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.Message != nil })
	return run[:loader.RunLength(run)]
}

// deferSearch leaves a search to the searcher. Its member is offered nothing meanwhile.
func (r *Router[C]) deferSearch(q Queue, s *search[C], need searchNeed) verdict {
	if r.searcher == nil {
		r.searcher = new(searcher[C])
		q.StartSearcher()
	}
	r.searcher.waiting[need] = append(r.searcher.waiting[need], s)
	s.member.searching = true
	return undecided
}

// Searched returns a channel that is closed when a search next goes on. Some member must be Searching.
func (r *Router[C]) Searched() <-chan struct{} { return r.searcher.advanced.Next() }

// A Step is one read from disk, and the searches that go on after it.
type Step[C any] struct {
	Entries []entrylist.Entry // The searcher loads their messages. There may be none.

	searches []*search[C]
	page     *judgedPage // nil if the searches need only more time
	behind   bool        // The entries are being revisited.
	learned  bool
}

// NextStep returns nil, and ends the searcher, if no search is waiting. Those that need only
// time come first, so that they catch up with the others and share their reads.
func (r *Router[C]) NextStep() *Step[C] {
	waiting := &r.searcher.waiting
	switch {
	case len(waiting[needsTime]) > 0:
		step := &Step[C]{searches: waiting[needsTime]}
		waiting[needsTime] = nil
		return step
	case len(waiting[needsPage]) > 0:
		first := waiting[needsPage][0]
		step := r.planRead(first)
		waiting[needsPage] = slices.DeleteFunc(waiting[needsPage], func(s *search[C]) bool {
			joins := s == first || s.needs(step)
			if joins {
				step.searches = append(step.searches, s)
				step.page.ask(&s.member.Selector)
			}
			return joins
		})
		return step
	default:
		r.searcher = nil
		return nil
	}
}

// planRead returns a step that reads a search's next messages, for all whose verdicts on them may count.
func (r *Router[C]) planRead(s *search[C]) *Step[C] {
	page := &judgedPage{selected: make(map[*policy.Selector]*[loader.MostEntries / 8]byte)}
	entries := s.unread()
	for _, en := range entries {
		page.ids = append(page.ids, en.ID)
		if owner := r.groups[en.Group]; owner != nil {
			page.ask(&owner.Selector)
		}
	}
	for _, p := range r.purges {
		page.ask(&p.Match)
	}
	return &Step[C]{Entries: entries, page: page, behind: s.Revisiting()}
}

func (s *search[C]) needs(step *Step[C]) bool {
	if !s.current() {
		return false
	}
	next, _ := s.Next(&s.subqueue.Ready)
	_, found := slices.BinarySearch(step.page.ids, next.ID)
	return found && s.Revisiting() == step.behind
}

// Judge applies the selectors to the loaded entries. Call it without the queue's lock.
func (step *Step[C]) Judge() {
	if step.page != nil {
		step.page.judge(step.Entries)
	}
}

// Resume lets the next of a judged step's searches go on, and reports whether there are more. Offer to the members after each call.
func (r *Router[C]) Resume(step *Step[C]) (more bool) {
	s := step.searches[0]
	step.searches = step.searches[1:]
	if !step.learned {
		s.learnGroups(step.Entries)
		step.learned = true
	}
	switch {
	case step.page == nil:
	case step.behind:
		s.behind = step.page
	default:
		s.ahead = step.page
	}
	s.member.searching = false
	r.Wake(s.member)
	r.searcher.advanced.Fire()
	return len(step.searches) > 0
}

// learnGroups completes the entries that came from the store at the start, so that none is read twice for its group.
func (s *search[C]) learnGroups(loaded []entrylist.Entry) {
	for _, read := range loaded {
		if read.Group == 0 && read.Flags.Has(entrylist.Grouped) && read.Message != nil && s.current() {
			s.subqueue.Ready.SetGroup(read.ID, GroupSlot(read.Message))
		}
	}
}
