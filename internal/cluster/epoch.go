package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/clock"
	"bridge/store"
)

var (
	errExpired = errors.New("the lease could not be renewed in time")
	errTaken   = errors.New("another node has taken the lease")

	// errNotOwner is what clients are told. To them it is as if the broker stopped.
	errNotOwner = fmt.Errorf("%w: %w", core.ErrStopping, core.ErrFenced)
)

// An Epoch is one node's time as the owner of a partition. It is a core.Store.
type Epoch struct {
	local    *localPartition
	id       string
	began    time.Time
	until    atomic.Int64 // how long after began the lease holds
	stage    atomic.Int32
	renewNow chan struct{} // asks for a renewal now
	ctx      context.Context
	end      context.CancelCauseFunc
	leaving  context.Context // ends before ctx if the node gives the partition up, and has yet to commit what is left
	leave    context.CancelCauseFunc
	tasks    sync.WaitGroup
	writer   *writer
	replica  *store.Replica

	mu        sync.Mutex
	listeners map[string]*serviceListener
}

// claim tries to begin an epoch, by replacing the lease that was seen.
func (lp *localPartition) claim(ctx context.Context, seen leaseView) (*Epoch, error) {
	n := lp.node
	e := &Epoch{
		local: lp, id: fmt.Sprint(n.run, "-", n.epochs.Add(1)), began: time.Now(),
		renewNow: make(chan struct{}, 1), listeners: make(map[string]*serviceListener),
	}
	e.stage.Store(int32(claimed))
	if err := lp.lease.replace(ctx, seen, e.leaseValue()); err != nil {
		return nil, err
	}
	e.until.Store(int64(holdTime))
	e.ctx, e.end = context.WithCancelCause(context.Background())
	e.leaving, e.leave = context.WithCancelCause(e.ctx)
	e.tasks.Go(func() {
		defer context.AfterFunc(n.stopping, func() { e.leave(core.ErrStopping) })()
		e.renew()
	})
	e.tasks.Go(e.expire)
	if n.server != nil {
		e.tasks.Go(func() { n.server.keepLeadersLocal(e.ctx, n.nc, streamName(lp.number), "KV_"+bucketName(lp.number)) })
	} else {
		e.tasks.Go(e.keepMeter)
	}
	return e, nil
}

func (e *Epoch) leaseValue() leaseValue {
	return leaseValue{Node: e.local.node.options.Name, Epoch: e.id, Stage: stage(e.stage.Load()), Age: time.Since(e.began)}
}

// Partition returns which partition the epoch is of, and how many there are.
func (e *Epoch) Partition() (number, of int) { return e.local.number, len(e.local.node.partitions) }

func (e *Epoch) renew() {
	lease := e.local.lease
	for wait := renewInterval; ; {
		select {
		case <-e.ctx.Done():
			return
		case <-e.renewNow:
		case <-time.After(wait):
		}
		wait = renewInterval
		if lease.replace(e.ctx, lease.last(), e.leaseValue()) != nil {
			_ = lease.refresh(e.ctx) // the renewal may have been taken all the same; if not, the lease runs out
			wait = retryPause
		}
		seen := lease.last()
		if seen.Epoch != e.id {
			e.end(errTaken)
			return
		}
		e.until.Store(int64(seen.Age + holdTime))
	}
}

func (e *Epoch) left() time.Duration { return time.Duration(e.until.Load()) - time.Since(e.began) }

func (e *Epoch) expire() {
	for e.Owned() == nil {
		clock.Sleep(e.ctx, e.left())
	}
}

// Owned says why the node may no longer speak for the partition. It reads the
// clock itself, because a process that was paused wakes up before its timers do.
func (e *Epoch) Owned() error {
	if e.left() <= 0 {
		e.end(errExpired)
	}
	if e.ctx.Err() != nil {
		return errNotOwner
	}
	return nil
}

// Context is done when the Host must stop serving. It may still be able to commit.
func (e *Epoch) Context() context.Context { return e.leaving }

// takeOver makes the node's copy the partition, unless the epoch is done first.
func (e *Epoch) takeOver() (err error) {
	f := e.local.follower
	if e.writer, err = f.takeOver(e.leaving, e.id); err != nil {
		return err
	}
	e.replica = f.replica
	p, err := e.Open(f.partition)
	if err != nil {
		return err
	}
	return errors.Join(e.local.node.settleImport(e.leaving, p), p.Close())
}

// Open returns the partition. A commit that fails ends the epoch.
func (e *Epoch) Open(partition int) (core.Partition, error) {
	if err := e.Owned(); err != nil {
		return nil, err
	}
	if f := e.local.follower; partition == f.partition {
		return f.lead(e.ctx, e.writer, e.end)
	}
	return nil, fmt.Errorf("partition %d: %w", partition, core.ErrNotFound)
}

// Announce tells the nodes to bring their clients.
func (e *Epoch) Announce() {
	e.local.log.Info("this node is the owner now")
	e.advance(serving)
}

func (e *Epoch) advance(to stage) {
	e.stage.Store(int32(to))
	select {
	case e.renewNow <- struct{}{}:
	default:
	}
}

// close ends the epoch, and returns why it had ended if it had.
func (e *Epoch) close() error {
	cause := context.Cause(e.ctx)
	e.end(core.ErrStopping)
	e.tasks.Wait()
	return cause
}

// release spares the next owner the wait for the lease to run out.
func (e *Epoch) release(next string) {
	lease, ctx := e.local.lease, context.Background()
	for deadline := time.Now().Add(requestTimeout); time.Now().Before(deadline); clock.Sleep(ctx, retryPause) {
		if seen := lease.last(); seen.Epoch != e.id || lease.replace(ctx, seen, leaseValue{Next: next}) == nil {
			return
		}
		_ = lease.refresh(ctx) // the last renewal may have been taken unseen
	}
}
