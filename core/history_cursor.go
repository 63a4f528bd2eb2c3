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
	return b.readMerged(func() []*Queue { return b.historiesOf(filter) }, from, backwards)
}

func (b *Broker) readMerged(queues func() []*Queue, from uint64, backwards bool) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		c := &historyCursor{backwards: backwards, last: b.ids.Load()}
		c.open(queues(), from)
		for c.Len() > 0 {
			for m, err := range b.messages(c.take(loadBytes)) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
}

// A historyCursor merges several topics' histories by id. It is a heap of the next id of each.
type historyCursor struct {
	heads     []historyHead
	backwards bool
	last      uint64 // no id above this is read
	passed    uint64 // the id that was taken last

	// protects makes each history keep more than its rule says until the cursor is through with it. Close such a cursor.
	protects bool
	finished []*Queue // those that it still protects, though it has taken their last entries

	began     uint64 // if set, it stops where a history has displaced a message since that id was given out
	overtaken bool   // it has stopped so
}

type historyHead struct {
	queue *Queue
	id    uint64
}

func (c *historyCursor) Len() int           { return len(c.heads) }
func (c *historyCursor) Less(i, j int) bool { return c.precedes(c.heads[i].id, c.heads[j].id) }
func (c *historyCursor) Swap(i, j int)      { c.heads[i], c.heads[j] = c.heads[j], c.heads[i] }
func (c *historyCursor) Push(head any)      { c.heads = append(c.heads, head.(historyHead)) }

func (c *historyCursor) Pop() any {
	c.heads = c.heads[:len(c.heads)-1]
	return nil
}

func (c *historyCursor) precedes(a, b uint64) bool { return a < b != c.backwards }

// open puts the cursor just past an id.
func (c *historyCursor) open(histories []*Queue, from uint64) {
	c.passed = from
	for _, q := range histories {
		q.mu.Lock()
		c.overtaken = c.overtaken || c.missesLocked(q, from+1)
		if id, ok := c.nextLocked(q, from); ok {
			c.heads = append(c.heads, historyHead{q, id})
			if c.protects {
				q.protectLocked()
			}
		}
		q.mu.Unlock()
	}
	heap.Init(c)
}

// missesLocked reports whether q may have displaced a message from that id on since the cursor began.
func (c *historyCursor) missesLocked(q *Queue, id uint64) bool {
	return c.began != 0 && q.displaced.at >= c.began && q.displaced.id >= id && id <= c.last
}

// release ends the protection of the finished histories. Call it once what was taken has been loaded.
func (c *historyCursor) release() {
	for _, q := range c.finished {
		q.withLock(q.unprotectLocked)
	}
	c.finished = nil
}

func (c *historyCursor) close() {
	for c.Len() > 0 {
		c.finishFirst()
	}
	c.release()
}

func (c *historyCursor) finishFirst() {
	if c.protects {
		c.finished = append(c.finished, c.heads[0].queue)
	}
	heap.Pop(c)
}

// take returns the next entries: as many as are loaded at once, and up to the one that reaches so many bytes.
func (c *historyCursor) take(bytes int) (run []entrylist.Entry) {
	now := Now()
	for c.Len() > 0 && !c.overtaken && len(run) < loadEntries && bytes > 0 {
		head := &c.heads[0]
		head.queue.mu.Lock()
		_, en, kept := head.queue.findLocked(head.id)
		next, more := c.nextLocked(head.queue, head.id)
		c.overtaken = c.missesLocked(head.queue, head.id)
		head.queue.mu.Unlock()
		if kept && !en.Deadline.Passed(now) {
			run = append(run, en)
			bytes -= int(en.Size)
		}
		c.passed = head.id
		if more {
			head.id = next
			heap.Fix(c, 0)
		} else {
			c.finishFirst()
		}
	}
	return run
}

// nextLocked returns the id in q that follows another in the cursor's direction.
func (c *historyCursor) nextLocked(q *Queue, id uint64) (nearest uint64, found bool) {
	step := (*entrylist.List).After
	if c.backwards {
		step = (*entrylist.List).Before
	}
	for _, l := range q.subqueues {
		for _, entries := range [...]*entrylist.List{&l.ready, &l.delayed} {
			if en, ok := step(entries, id); ok && (!found || c.precedes(en.ID, nearest)) {
				nearest, found = en.ID, true
			}
		}
	}
	return nearest, found && (c.backwards || nearest <= c.last)
}
