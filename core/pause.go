package core

import (
	"cmp"
	"context"
)

func (o localOperator) SetPaused(ctx context.Context, name string, paused bool) error {
	q, err := o.broker.existing(name)
	if err != nil {
		return err
	}
	var deleted bool
	q.withLock(func(later *deferredWork) {
		deleted, q.paused = q.deleted, paused
		q.saveLocked()
		if paused {
			for _, k := range q.router.Consumers() {
				q.recallAllLocked(k, later)
			}
		}
		q.dispatchLocked(later)
	})
	if deleted {
		return o.SetPaused(ctx, name, paused) // there may be a new one
	}
	var unreached error
	if paused {
		unreached = o.broker.topology.recall(q)
	}
	return cmp.Or(o.broker.Sync(ctx), unreached)
}
