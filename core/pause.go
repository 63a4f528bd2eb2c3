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
	q.withLock(func(later *deferredWork) {
		q.paused = paused
		q.saveLocked()
		if paused {
			for _, k := range q.router.consumers {
				q.recallAllLocked(k, later)
			}
		}
		q.dispatchLocked(later)
	})
	var unreached error
	if paused {
		unreached = o.broker.topology.recall(q)
	}
	return cmp.Or(o.broker.Sync(ctx), unreached)
}
