package core

import (
	"context"
	"strconv"

	"bridge/core/internal/record"
	"bridge/core/internal/scan"
)

// cutIfPossibleLocked gives a purge its cut, unless it has one or cannot have one.
func (q *Queue) cutIfPossibleLocked(p *scan.Purge) {
	// A message on its way to a dead store must be spared too, and is in no list.
	if !p.NeedsCut() || q.leaving+q.held.retrying > 0 {
		return
	}
	var spared []uint64
	for d := range q.deliveriesLocked {
		if d.replayed == nil {
			spared = append(spared, d.entry.ID)
		}
	}
	for _, d := range q.pinned {
		spared = append(spared, d.entry.ID)
	}
	c := &scan.Cut{Queue: q.name, Key: strconv.FormatUint(q.broker.ids.Next(), 10)}
	p.CutOff(c, q.waiting.Lists(), spared)
	if q.durable {
		q.broker.cuts.Put(c.Key, c.Record())
		q.redelivery.HoldBack(c.After, q.broker.store.Latest(), q.broker.store.IsSynced)
	}
}

// resumeCuts finishes the purges that a crash or a stop has interrupted. It is part of recovery.
func (b *Broker) resumeCuts() error {
	b.cuts = b.table(record.CutTable)
	for key, value := range b.cuts.All() {
		p, err := scan.Resume(key, value)
		if err != nil {
			return err
		}
		q := b.Queue(p.Cut.Queue) // If it is a new one of that name, its ids are all above the cut.
		if q == nil {
			b.cuts.Delete(key)
			continue
		}
		q.router.BeginPurge(p)
		b.spawn(func(ctx context.Context) { _ = q.runPurge(ctx, p) }) // It fails only if the broker stops or has failed.
	}
	return nil
}
