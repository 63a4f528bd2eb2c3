package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/store"
)

var (
	errExpired = errors.New("the lease could not be renewed in time")
	errTaken   = errors.New("another node has taken the lease")

	// errNotOwner is what clients are told. To them it is as if the broker stopped.
	errNotOwner = fmt.Errorf("%w: %w", core.ErrStopping, core.ErrFenced)
)

// A Term is one node's time as the owner of a partition. It is a core.Store.
type Term struct {
	seat    *seat
	id      string
	began   time.Time
	until   atomic.Int64 // how long after began the lease holds
	stage   atomic.Int32
	hurry   chan struct{} // asks for a renewal now
	ctx     context.Context
	end     context.CancelCauseFunc
	leaving context.Context // ends before ctx if the node gives the partition up, and has yet to commit what is left
	leave   context.CancelCauseFunc
	tasks   sync.WaitGroup
	writer  *writer
	replica *store.Replica

	mu    sync.Mutex
	doors map[string]*door
}

// claim tries to begin a term, by replacing the lease that was seen.
func (s *seat) claim(ctx context.Context, seen sighting) (*Term, error) {
	n := s.node
	t := &Term{
		seat: s, id: fmt.Sprint(n.run, "-", n.terms.Add(1)), began: time.Now(),
		hurry: make(chan struct{}, 1), doors: make(map[string]*door),
	}
	t.stage.Store(int32(claimed))
	if err := s.lease.replace(ctx, seen, t.claim()); err != nil {
		return nil, err
	}
	t.until.Store(int64(holdTime))
	t.ctx, t.end = context.WithCancelCause(context.Background())
	t.leaving, t.leave = context.WithCancelCause(t.ctx)
	t.tasks.Go(func() {
		defer context.AfterFunc(n.stopping, func() { t.leave(core.ErrStopping) })()
		t.renew()
	})
	t.tasks.Go(t.expire)
	if n.server != nil {
		t.tasks.Go(func() { n.server.attractLeaders(t.ctx, n.nc, streamName(s.number), "KV_"+bucketName(s.number)) })
	} else {
		t.tasks.Go(t.keepMeter)
	}
	return t, nil
}

func (t *Term) claim() claim {
	return claim{Node: t.seat.node.options.Name, Term: t.id, Stage: stage(t.stage.Load()), Age: time.Since(t.began)}
}

// Partition returns which partition the term is of, and how many there are.
func (t *Term) Partition() (number, of int) { return t.seat.number, len(t.seat.node.seats) }

func (t *Term) renew() {
	lease := t.seat.lease
	for wait := renewInterval; ; {
		select {
		case <-t.ctx.Done():
			return
		case <-t.hurry:
		case <-time.After(wait):
		}
		if wait = renewInterval; lease.replace(t.ctx, lease.last(), t.claim()) != nil {
			_ = lease.look(t.ctx) // the renewal may have been taken all the same; if not, the lease runs out
			wait = retryPause
		}
		seen := lease.last()
		if seen.Term != t.id {
			t.end(errTaken)
			return
		}
		t.until.Store(int64(seen.Age + holdTime))
	}
}

func (t *Term) left() time.Duration { return time.Duration(t.until.Load()) - time.Since(t.began) }

func (t *Term) expire() {
	for t.Owned() == nil {
		pause(t.ctx, t.left())
	}
}

// Owned says why the node may no longer speak for the partition. It reads the
// clock itself, because a process that was paused wakes up before its timers do.
func (t *Term) Owned() error {
	if t.left() <= 0 {
		t.end(errExpired)
	}
	if t.ctx.Err() != nil {
		return errNotOwner
	}
	return nil
}

// Context is done when the Host must stop serving. It may still be able to commit.
func (t *Term) Context() context.Context { return t.leaving }

// takeOver makes the node's copy the partition, unless the term is done first.
func (t *Term) takeOver() (err error) {
	f := t.seat.follower
	if t.writer, err = f.takeOver(t.leaving, t.id); err != nil {
		return err
	}
	t.replica = f.replica
	p, err := t.Open(f.partition)
	if err != nil {
		return err
	}
	return errors.Join(t.seat.node.settleImport(t.leaving, p), p.Close())
}

// Open returns the partition. A commit that fails ends the term.
func (t *Term) Open(partition int) (core.Partition, error) {
	if err := t.Owned(); err != nil {
		return nil, err
	}
	if f := t.seat.follower; partition == f.partition {
		return f.lead(t.ctx, t.writer, t.end), nil
	}
	return nil, fmt.Errorf("partition %d: %w", partition, core.ErrNotFound)
}

// Announce tells the nodes to bring their clients.
func (t *Term) Announce() {
	t.seat.log.Info("this node is the owner now")
	t.advance(serving)
}

func (t *Term) advance(to stage) {
	t.stage.Store(int32(to))
	select {
	case t.hurry <- struct{}{}:
	default:
	}
}

// close ends the term, and returns why it had ended if it had.
func (t *Term) close() error {
	cause := context.Cause(t.ctx)
	t.end(core.ErrStopping)
	t.tasks.Wait()
	return cause
}

// release spares the next owner the wait for the lease to run out.
func (t *Term) release(next string) {
	lease, ctx := t.seat.lease, context.Background()
	for deadline := time.Now().Add(requestTimeout); time.Now().Before(deadline); pause(ctx, retryPause) {
		if seen := lease.last(); seen.Term != t.id || lease.replace(ctx, seen, claim{Next: next}) == nil {
			return
		}
		_ = lease.look(ctx) // the last renewal may have been taken unseen
	}
}
