package history

import (
	"container/heap"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/loader"
	"bridge/core/internal/message"
)

// A merge is a cursor that goes through several histories in order of id. It is a heap of the next id of each.
type merge struct {
	heads     []head
	backwards bool
	last      uint64 // no id above this is read
	passed    uint64 // the id that was taken last

	// protects makes each history keep more than its rule says until the cursor is through with it. Close such a cursor.
	protects bool
	finished []History // those that it still protects, though it has taken their last entries

	began     uint64 // if set, it stops where a history has displaced a message since that id was given out
	overtaken bool   // it has stopped so
}

type head struct {
	history History
	id      uint64
}

func (c *merge) Len() int           { return len(c.heads) }
func (c *merge) Less(i, j int) bool { return c.precedes(c.heads[i].id, c.heads[j].id) }
func (c *merge) Swap(i, j int)      { c.heads[i], c.heads[j] = c.heads[j], c.heads[i] }
func (c *merge) Push(next any)      { c.heads = append(c.heads, next.(head)) }

func (c *merge) Pop() any {
	c.heads = c.heads[:len(c.heads)-1]
	return nil
}

func (c *merge) precedes(a, b uint64) bool { return a < b != c.backwards }

// open puts the cursor just past an id.
func (c *merge) open(histories []History, from uint64) {
	c.passed = from
	for _, h := range histories {
		h.Lock()
		c.overtaken = c.overtaken || c.missesLocked(h, from+1)
		if id, ok := c.nextLocked(h, from); ok {
			c.heads = append(c.heads, head{h, id})
			if c.protects {
				h.ProtectLocked()
			}
		}
		h.Unlock()
	}
	heap.Init(c)
}

// missesLocked reports whether h may have displaced a message from that id on since the cursor began.
func (c *merge) missesLocked(h History, id uint64) bool {
	last := h.DisplacedLocked()
	return c.began != 0 && last.At >= c.began && last.ID >= id && id <= c.last
}

// release ends the protection of the finished histories. Call it once what was taken has been loaded.
func (c *merge) release() {
	for _, h := range c.finished {
		h.Unprotect()
	}
	c.finished = nil
}

func (c *merge) close() {
	for c.Len() > 0 {
		c.finishFirst()
	}
	c.release()
}

func (c *merge) finishFirst() {
	if c.protects {
		c.finished = append(c.finished, c.heads[0].history)
	}
	heap.Pop(c)
}

// take returns the next entries: as many as are loaded at once, and up to the one that reaches so many bytes.
func (c *merge) take(bytes int) (run []entrylist.Entry) {
	now := message.Now()
	for c.Len() > 0 && !c.overtaken && len(run) < loader.MostEntries && bytes > 0 {
		first := &c.heads[0]
		first.history.Lock()
		_, en, kept := first.history.EntriesLocked().Find(first.id)
		next, more := c.nextLocked(first.history, first.id)
		c.overtaken = c.missesLocked(first.history, first.id)
		first.history.Unlock()
		if kept && !en.Deadline.Passed(now) {
			run = append(run, en)
			bytes -= int(en.Size)
		}
		c.passed = first.id
		if more {
			first.id = next
			heap.Fix(c, 0)
		} else {
			c.finishFirst()
		}
	}
	return run
}

// nextLocked returns the id in h that follows another in the cursor's direction.
func (c *merge) nextLocked(h History, id uint64) (uint64, bool) {
	next, found := h.EntriesLocked().Next(id, c.backwards)
	return next, found && (c.backwards || next <= c.last)
}
