package core

import (
	"context"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/wakeup"
)

// A searcher goes on with the searches that need messages from disk, or have used up their time under the
// queue's lock. It is a goroutine that ends when none is waiting. The queue's lock guards it.
type searcher struct {
	waiting  [2][]*search // by need, oldest first; a consumer has one there at most
	advanced wakeup.Signal
}

// A judgedPage says which selectors take which of some messages on disk. The messages themselves are not kept.
// The searches that were waiting for the same messages share one, and nothing changes it once they have it.
type judgedPage struct {
	ids      []uint64 // in order
	damaged  []uint64
	selected map[*Selector]*[loadEntries / 8]byte // a bit for each id
}

func (p *judgedPage) isDamaged(id uint64) bool { return p != nil && slices.Contains(p.damaged, id) }

// verdict takes a nil page for one that knows nothing.
func (p *judgedPage) verdict(selector *Selector, id uint64) verdict {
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
func (p *judgedPage) ask(selector *Selector) {
	if *selector != nil && p.selected[selector] == nil {
		p.selected[selector] = new([loadEntries / 8]byte)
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

// deferSearchLocked leaves a search to the searcher. Its consumer is offered nothing meanwhile.
func (q *Queue) deferSearchLocked(s *search, need searchNeed) verdict {
	r := &q.router
	if r.searcher == nil {
		r.searcher = new(searcher)
		q.broker.spawn(q.continueSearches)
	}
	r.searcher.waiting[need] = append(r.searcher.waiting[need], s)
	s.consumer.searching = true
	return undecided
}

// A searchStep is one read from disk, and the searches that go on after it.
type searchStep struct {
	searches []*search
	entries  []entrylist.Entry
	page     *judgedPage // nil if the searches need only more time
	behind   bool        // the entries are being revisited
}

func (q *Queue) continueSearches(ctx context.Context) {
	for ctx.Err() == nil {
		step, ok := q.nextSearchStep()
		if !ok {
			return
		}
		if step.page != nil {
			_ = q.broker.load(step.entries) // What cannot be read stays nil.
			step.page.judge(step.entries)
			q.learnGroups(step.searches[0], step.entries)
		}
		for _, s := range step.searches {
			q.withLock(func(later *deferredWork) {
				switch {
				case step.page == nil:
				case step.behind:
					s.behind = step.page
				default:
					s.ahead = step.page
				}
				s.consumer.searching = false
				q.router.wake(s.consumer)
				q.router.searcher.advanced.Fire()
				q.dispatchLocked(later)
			})
		}
	}
}

// nextSearchStep ends the searcher if no search is waiting. Those that need only time come
// first, so that they catch up with the others and share their reads.
func (q *Queue) nextSearchStep() (step searchStep, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	waiting := &q.router.searcher.waiting
	switch {
	case len(waiting[needsTime]) > 0:
		step.searches, waiting[needsTime] = waiting[needsTime], nil
	case len(waiting[needsPage]) > 0:
		first := waiting[needsPage][0]
		step = q.planReadLocked(first)
		waiting[needsPage] = slices.DeleteFunc(waiting[needsPage], func(s *search) bool {
			joins := s == first || s.needsLocked(&step)
			if joins {
				step.searches = append(step.searches, s)
				step.page.ask(&s.consumer.selector)
			}
			return joins
		})
	default:
		q.router.searcher = nil
	}
	return step, len(step.searches) > 0
}

// planReadLocked returns a step that reads a search's next messages, for all whose verdicts on them may count.
func (q *Queue) planReadLocked(s *search) searchStep {
	page := &judgedPage{selected: make(map[*Selector]*[loadEntries / 8]byte)}
	entries := s.unreadLocked()
	for _, en := range entries {
		page.ids = append(page.ids, en.ID)
		if owner := q.router.groups[en.Group]; owner != nil {
			page.ask(&owner.selector)
		}
	}
	for _, p := range q.purges {
		page.ask(&p.match)
	}
	return searchStep{entries: entries, page: page, behind: s.Revisiting()}
}

// currentLocked reports whether s is still its consumer's. If not, a sweep may have its list.
func (s *search) currentLocked() bool { return s.consumer.searches[s.subqueue] == s }

// unreadLocked returns as many of the search's next entries as are loaded at once, without those that are in memory.
func (s *search) unreadLocked() []entrylist.Entry {
	if !s.currentLocked() {
		return nil
	}
	run := make([]entrylist.Entry, 0, min(loadEntries, s.subqueue.ready.Len()))
	for en := range s.Upcoming(&s.subqueue.ready) {
		run = append(run, en)
		if len(run) == loadEntries {
			break
		}
	}
	run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.Message != nil })
	return run[:runLength(run)]
}

func (s *search) needsLocked(step *searchStep) bool {
	if !s.currentLocked() {
		return false
	}
	next, _ := s.Next(&s.subqueue.ready)
	_, found := slices.BinarySearch(step.page.ids, next.ID)
	return found && s.Revisiting() == step.behind
}

// learnGroups completes the entries that came from the store at the start, so that none is read twice for its group.
func (q *Queue) learnGroups(s *search, loaded []entrylist.Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, read := range loaded {
		if read.Group != 0 || !read.Flags.Has(entrylist.Grouped) || read.Message == nil || !s.currentLocked() {
			continue
		}
		s.subqueue.ready.SetGroup(read.ID, groupSlot(read.Message))
	}
}
