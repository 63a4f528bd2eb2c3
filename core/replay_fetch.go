package core

import (
	"cmp"
	"context"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/replay"
	"bridge/core/internal/subscription"
)

// This file gets a replay its pages.

// pageBytes is about the most that one page of messages takes.
const pageBytes = 256 << 10

// replayPageBytes returns how much a replay should ask for. While memory is short, that is one message.
func (b *Broker) replayPageBytes() int {
	if b.memory.Fits(0, b.rules.Load().QueueMemory) {
		return pageBytes
	}
	return 1
}

// start reads the first page at once. The replay ends with the id upTo, or with its position for 0.
// Retained messages can wait for r's turn, but a history keeps what r needs only from its first page on.
func (r *queueReplay) start(ctx context.Context, upTo uint64) (err error) {
	q := r.queue
	q.mu.Lock()
	cursor, first := r.Cursor, q.replays.Owing() == r.Replay
	q.mu.Unlock()
	cursor.UpTo = cmp.Or(upTo, cursor.UpTo)
	var page []entrylist.Entry
	if first || cursor.Since != 0 {
		page, err = q.broker.topology.readPage(ctx, r.Subscription, &cursor)
	}
	r.accept(cursor, page)
	return err
}

// demandPageLocked returns what a consumer that pulls must wait for, or the gap that it must be told of.
func (q *Queue) demandPageLocked(r *replay.Replay) (fetched <-chan struct{}, gap error) {
	if r.Cursor.Overtaken {
		return nil, q.passGapLocked(r)
	}
	if !r.Fetching && !r.Cursor.Done {
		q.beginFetchLocked(r)
	}
	return r.Fetched.Next(), nil
}

// beginFetchLocked reads the next page in the background. If that fails, the page is empty, and is asked for again.
func (q *Queue) beginFetchLocked(r *replay.Replay) {
	r.Fetching = true
	cursor := r.Cursor
	q.broker.spawn(func(ctx context.Context) {
		page, err := q.broker.topology.readPage(ctx, r.Subscription, &cursor)
		if err != nil {
			select {
			case <-time.After(fault.Recheck):
			case <-ctx.Done():
			}
		}
		(&queueReplay{r, q}).accept(cursor, page)
	})
}

// accept takes a page that was read up to cursor.
func (r *queueReplay) accept(cursor replay.Cursor, page []entrylist.Entry) {
	q := r.queue
	q.withLock(func(later *deferredWork) {
		if r.Accept(cursor, page) {
			q.dispatchLocked(later)
		} else {
			q.broker.histories.Close(cursor)
		}
	})
}

// readPage returns the cursor's next page, less what the subscription does not select.
func (b *Broker) readPage(s *subscription.Compiled, cursor *replay.Cursor) []entrylist.Entry {
	page := b.visiblePage(s, cursor, b.replayPageBytes())
	if s.Match == nil && s.SkipOrigin == "" {
		return page
	}
	var selected []entrylist.Entry
	for en, err := range b.disk.Loader.Each(page) {
		if err != nil {
			b.log.Error("cannot read a retained message", "error", err)
		} else if s.Selects(en.Message) {
			if cursor.Since == 0 {
				en.Message = nil // the writer loads it again, so that it takes no memory while it waits
			}
			selected = append(selected, en)
		}
	}
	return selected
}

// visiblePage returns the cursor's next page of the topics that s sees. Only a history's has its messages, and so a size.
func (b *Broker) visiblePage(s *subscription.Compiled, cursor *replay.Cursor, bytes int) []entrylist.Entry {
	if cursor.Since == 0 {
		cursor.UpTo = cmp.Or(cursor.UpTo, b.ids.Last())
		return b.retained.Page(cursor, b.visibleTo(s))
	}
	page, err := b.histories.Page(cursor, bytes, b.visibleTo(s))
	if err != nil {
		b.log.Error("cannot read a message in a history", "error", err)
	}
	return page
}

func (b *Broker) visibleTo(s *subscription.Compiled) func(topic string) bool {
	rules := b.rules.Load()
	return func(topic string) bool { return s.Sees(topic, rules) }
}
