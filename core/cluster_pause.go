package core

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// longestPause ends a pause whose caller hangs.
const longestPause = 10 * time.Second

var errPaused = fmt.Errorf("%w while a backup begins", ErrUnavailable)

// A pause keeps a partition from writing outbox records, and once those have arrived, from committing at all.
type pause struct {
	id    uint64
	over  chan struct{}
	timer *time.Timer
	dead  []deadEntry // their letters wait for its end
}

// Pause returns once nothing is on its way from one partition to another and none commits,
// so that copies of their stores show one moment. Confirmations wait meanwhile, so call
// resume soon. It fails if the pause has not held throughout.
func (b *Broker) Pause(ctx context.Context) (resume func() error, err error) {
	if b.cluster == nil {
		return func() error { return nil }, nil
	}
	id := b.nextID()
	resume = func() error {
		_, err := resuming.poll(b, b.everyPartition(), id)
		return err
	}
	if _, err = pausing.askAll(ctx, b, b.everyPartition(), id); err == nil {
		err = b.SyncAll(ctx)
	}
	if err == nil {
		_, err = freezing.poll(b, b.everyPartition(), id)
	}
	if err != nil {
		_ = resume() // it would only repeat err
		return nil, err
	}
	return resume, nil
}

func (b *Broker) pauseHere(_ caller, id uint64) (nothing, error) {
	p := &b.cluster.outboxLock
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case b.stopping.Load():
		return nothing{}, ErrStopping
	case p.pause == nil:
		p.pause = &pause{id: id, over: make(chan struct{})}
		p.pause.timer = time.AfterFunc(longestPause, func() {
			b.spawn(func(ctx context.Context) { _, _ = b.resumeHere(caller{Context: ctx}, id) })
		})
	case p.pause.id != id:
		return nothing{}, fmt.Errorf("%w: another backup is just beginning", ErrUnavailable)
	}
	return nothing{}, nil
}

// freezeHere takes the committer's turn, and no lock after that: its holder might be waiting for a sync.
func (b *Broker) freezeHere(from caller, id uint64) (nothing, error) {
	p := b.currentPause()
	if p == nil || p.id != id {
		return nothing{}, b.pauseBroken()
	}
	if !b.store.Freeze(from, p.over) {
		return nothing{}, cmp.Or(context.Cause(from), b.pauseBroken())
	}
	return nothing{}, nil
}

// postpone leaves dead entries to the end of the pause, and reports whether there is one.
func (b *Broker) postpone(dead []deadEntry) bool {
	if b.cluster == nil {
		return false
	}
	o := &b.cluster.outboxLock
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pause != nil {
		o.pause.dead = append(o.pause.dead, dead...)
	}
	return o.pause != nil
}

// currentPause returns nil if there is none.
func (b *Broker) currentPause() *pause {
	if b.cluster == nil {
		return nil
	}
	b.cluster.outboxLock.mu.Lock()
	defer b.cluster.outboxLock.mu.Unlock()
	return b.cluster.outboxLock.pause
}

func (b *Broker) resumeHere(_ caller, id uint64) (nothing, error) {
	if !b.cluster.resume(func(p *pause) bool { return p.id == id }) {
		return nothing{}, b.pauseBroken()
	}
	return nothing{}, nil
}

func (b *Broker) pauseBroken() error {
	return fmt.Errorf("partition %d was %w for a while, or its pause has run out", b.partition, ErrUnavailable)
}

func anyPause(*pause) bool { return true }

// resume ends the pause if there is one and it is meant, and reports whether it has.
func (cl *cluster) resume(meant func(*pause) bool) bool {
	cl.outboxLock.mu.Lock()
	p := cl.outboxLock.pause
	ends := p != nil && meant(p)
	if ends {
		cl.outboxLock.pause = nil
	}
	cl.outboxLock.mu.Unlock()
	if ends {
		p.timer.Stop()
		close(p.over)
		cl.broker.finish(&deferredWork{dead: p.dead})
	}
	return ends
}
