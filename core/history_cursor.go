package core

import (
	"container/heap"
	"iter"

	"bridge/core/internal/entrylist"
)

// HistoryBefore returns the history under a filter with ids below before, newest first. It reads at
// the caller's pace and holds no lock in between. Its memory grows with the topics, and not with their messages.
func (b *Broker) HistoryBefore(filter string, before uint64) iter.Seq2[*Message, error] {
	return b.readHistory(filter, before, true)
}

// HistoryAfter is HistoryBefore for the ids above after, oldest first. It ends with what was there when it began.
func (b *Broker) HistoryAfter(filter string, after uint64) iter.Seq2[*Message, error] {
	return b.readHistory(filter, after, false)
}

func (b *Broker) readHistory(filter string, from uint64, backwards bool) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		c := &historyCursor{backwards: backwards, last: b.ids.Load()}
		for _, q := range b.historiesOf(filter) {
			if en, ok := c.next(q, from); ok {
				c.heads = append(c.heads, historyHead{q, en})
			}
		}
		heap.Init(c)
		for c.Len() > 0 {
			for m, err := range b.messages(c.take()) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}

// A historyCursor merges several topics' histories by id. It is a heap of the next entry of each.
type historyCursor struct {
	heads     []historyHead
	backwards bool
	last      uint64 // no id above this is read
}

type historyHead struct {
	queue *Queue
	entry entrylist.Entry
}

func (c *historyCursor) Len() int           { return len(c.heads) }
func (c *historyCursor) Less(i, j int) bool { return c.precedes(c.heads[i].entry, c.heads[j].entry) }
func (c *historyCursor) Swap(i, j int)      { c.heads[i], c.heads[j] = c.heads[j], c.heads[i] }
func (c *historyCursor) Push(head any)      { c.heads = append(c.heads, head.(historyHead)) }

func (c *historyCursor) Pop() any {
	c.heads = c.heads[:len(c.heads)-1]
	return nil
}

func (c *historyCursor) precedes(a, b entrylist.Entry) bool { return a.ID < b.ID != c.backwards }

// take returns as many of the next entries as are loaded at once.
func (c *historyCursor) take() (run []entrylist.Entry) {
	now := Now()
	for size := uint32(0); c.Len() > 0 && len(run) < loadEntries && size < loadBytes; {
		head := &c.heads[0]
		if !head.entry.Deadline.Passed(now) {
			run = append(run, head.entry)
			size += head.entry.Size
		}
		if en, ok := c.next(head.queue, head.entry.ID); ok {
			head.entry = en
			heap.Fix(c, 0)
		} else {
			heap.Pop(c)
		}
	}
	return run
}

// next returns the entry of q that follows an id in the cursor's direction.
func (c *historyCursor) next(q *Queue, id uint64) (nearest entrylist.Entry, found bool) {
	step := (*entrylist.List).After
	if c.backwards {
		step = (*entrylist.List).Before
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.subqueues {
		for _, entries := range [...]*entrylist.List{&l.ready, &l.delayed} {
			if en, ok := step(entries, id); ok && (!found || c.precedes(en, nearest)) {
				nearest, found = en, true
			}
		}
	}
	return nearest, found && (c.backwards || nearest.ID <= c.last)
}
