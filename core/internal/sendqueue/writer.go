package sendqueue

import (
	"context"

	"bridge/core/internal/journal"
)

// This file is the writer's side. At most one writer runs, from Start until Next returns nil.

// Work is what a new writer will find.
type Work struct {
	Seq      journal.Seq // The first item waits for this commit.
	Frame    bool        // That item stands for control frames.
	Delivery bool        // Or it is a delivery from a queue.
	Bytes    int64       // of all messages
}

// Start reports whether the caller must start a writer, because there is work and none is running.
func (q *Queue[D, C]) Start() (w Work, start bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.scheduled = false
	if q.batch == nil || q.writing {
		return w, false
	}
	q.writing = true
	first := &q.batch.items[0]
	return Work{Seq: first.Seq, Frame: first.IsFrame(), Delivery: first.Delivery != nil, Bytes: q.waiting.Topics + q.waiting.Offered}, true
}

// Next takes all that waits, or ends the writer and returns nil. If the queue is broken, the items must be ended without being written.
func (q *Queue[D, C]) Next() (b *Batch[D, C], broken bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.begun != nil {
		b, q.begun = q.begun, nil
		return b, q.broken
	}
	b, q.batch = q.batch, nil
	if b == nil {
		q.writing = false
		q.written.Fire()
	}
	return b, q.broken
}

// Leave gives a batch back. If it has a Rest, Next returns it again, and Leave says what that waits for.
func (q *Queue[D, C]) Leave(b *Batch[D, C]) (w Work, unfinished bool) {
	rest := b.Rest()
	if len(rest) == 0 {
		b.recycle(q.Shared)
		return w, false
	}
	q.begun = b // Only the writer looks at it.
	return Work{Seq: rest[0].Seq, Frame: rest[0].IsFrame()}, true
}

// Written takes what has been written out of the counts, and reports whether a starved consumer may now have room.
func (q *Queue[D, C]) Written(done Bytes) (room bool) {
	q.mu.Lock()
	q.waiting.Topics -= done.Topics
	q.waiting.Frames -= done.Frames
	q.waiting.Offered -= done.Offered
	room = done.Offered > 0 && q.starving.len() > 0
	q.mu.Unlock()
	q.written.Fire()
	return room
}

// Break notes that nothing more can be written.
func (q *Queue[D, C]) Break() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.broken = true
}

// AwaitIdle waits until all that is queued has been written. wake calls Start. If it is the last time, the queue is then broken.
func (q *Queue[D, C]) AwaitIdle(wake func(), last bool) {
	for {
		written := q.written.Next()
		wake()
		q.mu.Lock()
		writing, idle := q.writing, !q.writing && q.batch == nil
		q.broken = q.broken || idle && last
		q.mu.Unlock()
		if idle {
			return
		}
		if writing {
			<-written
		}
	}
}

// AwaitFrames waits until no control frame is left, and fails once ctx ends. wake calls Start.
func (q *Queue[D, C]) AwaitFrames(ctx context.Context, wake func()) error {
	for {
		written := q.written.Next()
		wake()
		if err := context.Cause(ctx); err != nil || q.Waiting().Frames == 0 {
			return err
		}
		select {
		case <-written:
		case <-ctx.Done():
		}
	}
}
