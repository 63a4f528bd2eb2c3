package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// longestPause ends a pause whose caller has died.
const longestPause = 10 * time.Second

var errPaused = errors.New("a backup is beginning")

// A pause keeps a partition from writing parcels.
type pause struct {
	id     uint64
	over   chan struct{}
	timer  *time.Timer
	deaths []death // their letters wait for its end
}

// Pause returns once nothing is on its way from one partition to another, and
// keeps it so, so that copies of their stores fit together. Work that spans partitions waits meanwhile.
// Call resume soon. It fails if the pause has not held throughout.
func (b *Broker) Pause(ctx context.Context) (resume func() error, err error) {
	if b.mesh == nil {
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
	if err != nil {
		_ = resume() // it would only repeat err
		return nil, err
	}
	return resume, nil
}

func (b *Broker) pauseHere(_ caller, id uint64) (nothing, error) {
	p := &b.mesh.office
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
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

func (b *Broker) resumeHere(_ caller, id uint64) (nothing, error) {
	ended := b.mesh.office.resume(id)
	if ended == nil {
		return nothing{}, fmt.Errorf("partition %d was %w for a while, or its pause has run out", b.partition, ErrUnavailable)
	}
	b.finish(&errands{deaths: ended.deaths})
	return nothing{}, nil
}

// resume ends the pause with that id, and returns it.
func (p *office) resume(id uint64) *pause {
	p.mu.Lock()
	defer p.mu.Unlock()
	ended := p.pause
	if ended == nil || ended.id != id {
		return nil
	}
	p.pause = nil
	ended.timer.Stop()
	close(ended.over)
	return ended
}
