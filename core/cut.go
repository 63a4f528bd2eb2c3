package core

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"bridge/core/internal/entrylist"
)

// cutTable holds the cuts whose messages are still in the store.
const cutTable = "cuts"

// A cut says which messages a counted purge with no selector takes. Like a fence, it is stored in one small write,
// so later messages need not wait until each of those is removed. Unlike a fence, it spares what has been sent.
type cut struct {
	Queue string `json:"queue"`
	entrylist.Range

	key string
}

// cutIfPossibleLocked gives a purge its cut, unless it has one or cannot have one.
func (q *Queue) cutIfPossibleLocked(p *scanningPurge) {
	switch {
	case p.cut != nil || p.match != nil || p.required != 0 || p.DryRun:
		return
	case p.removed == p.Limit || p.reached >= p.UpTo:
		return
	case q.leaving+q.held.retrying > 0:
		return // A message on its way to a dead store must be spared too, and is in no list.
	}
	c := &cut{Queue: q.name, Range: entrylist.Range{After: p.reached, UpTo: p.UpTo}, key: strconv.FormatUint(q.broker.nextID(), 10)}
	q.listsLocked().Shorten(&c.Range, p.Limit-p.removed)
	for d := range q.deliveriesLocked {
		if d.replayed == nil {
			c.Except = append(c.Except, d.entry.ID)
		}
	}
	for _, d := range q.pinned {
		c.Except = append(c.Except, d.entry.ID)
	}
	slices.Sort(c.Except)
	p.cut, p.UpTo = c, c.UpTo
	if q.durable {
		value, _ := json.Marshal(c) // It has only text and whole numbers.
		q.broker.cuts.Put(c.key, value)
		q.holdBackLocked(c.After, q.broker.store.Latest())
	}
}

// cutRunLocked reports whether a cut takes an entry, and if so up to which id it takes all that follow.
func (q *Queue) cutRunLocked(id uint64) (last uint64, taken bool) {
	for _, p := range q.purges {
		if p.cut == nil {
			continue
		}
		if last, in := p.cut.Run(id); in {
			return last, true
		}
	}
	return 0, false
}

// forgetCut follows the release of a cut's last message. c may be nil.
func (b *Broker) forgetCut(c *cut) {
	if c != nil {
		b.cuts.Delete(c.key)
	}
}

// resumeCuts finishes the purges that a crash or a stop has interrupted. It is part of recovery.
func (b *Broker) resumeCuts() error {
	b.cuts = b.table(cutTable)
	for key, value := range b.cuts.All() {
		c := &cut{key: key}
		if err := json.Unmarshal(value, c); err != nil {
			return fmt.Errorf("reading the stored purge %.200q: %w", key, err)
		}
		q := b.Queue(c.Queue) // If it is a new one of that name, its ids are all above the cut.
		if q == nil {
			b.forgetCut(c)
			continue
		}
		p := &scanningPurge{Scope: NewScope(c.UpTo, nil, false), reached: c.After, cut: c}
		q.purges = append(q.purges, p)
		b.spawn(func(ctx context.Context) { _ = q.runPurge(ctx, p) }) // It fails only if the broker stops or has failed.
	}
	return nil
}
