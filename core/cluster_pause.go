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

func (cl *cluster) paused(dead []deadEntry) bool {
	o := &cl.outboxLock
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.pause != nil {
		o.pause.dead = append(o.pause.dead, dead...)
	}
	return o.pause != nil
}

// currentPause returns nil if there is none.
func (cl *cluster) currentPause() *pause {
	cl.outboxLock.mu.Lock()
	defer cl.outboxLock.mu.Unlock()
	return cl.outboxLock.pause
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

func (cl *cluster) pauseHere(_ caller, id uint64) (nothing, error) {
	b := cl.broker
	p := &cl.outboxLock
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case b.stopping.Load():
		return nothing{}, ErrStopping
	case p.pause == nil:
		p.pause = &pause{id: id, over: make(chan struct{})}
		p.pause.timer = time.AfterFunc(longestPause, func() {
			b.spawn(func(ctx context.Context) { _, _ = cl.resumeHere(caller{Context: ctx}, id) })
		})
	case p.pause.id != id:
		return nothing{}, fmt.Errorf("%w: another backup is just beginning", ErrUnavailable)
	}
	return nothing{}, nil
}

// freezeHere takes the committer's turn, and no lock after that: its holder might be waiting for a sync.
func (cl *cluster) freezeHere(from caller, id uint64) (nothing, error) {
	b := cl.broker
	p := cl.currentPause()
	if p == nil || p.id != id {
		return nothing{}, cl.pauseBroken()
	}
	if !b.store.Freeze(from, p.over) {
		return nothing{}, cmp.Or(context.Cause(from), cl.pauseBroken())
	}
	return nothing{}, nil
}

func (cl *cluster) resumeHere(_ caller, id uint64) (nothing, error) {
	if !cl.resume(func(p *pause) bool { return p.id == id }) {
		return nothing{}, cl.pauseBroken()
	}
	return nothing{}, nil
}

func (cl *cluster) pauseBroken() error {
	b := cl.broker
	return fmt.Errorf("partition %d was %w for a while, or its pause has run out", b.partition, ErrUnavailable)
}
