package core

import (
	"cmp"
	"context"
	"time"

	"bridge/core/internal/entrylist"
)

// This file gets a replay its pages.

// start reads the first page at once. The replay ends with the id upTo, or with its position for 0.
// Retained messages can wait for r's turn, but a history keeps what r needs only from its first page on.
func (r *replay) start(ctx context.Context, upTo uint64) (err error) {
	q := r.queue
	q.mu.Lock()
	cursor, first := r.cursor, !r.ended && q.replays.owing[0] == r
	q.mu.Unlock()
	cursor.UpTo = cmp.Or(upTo, cursor.UpTo)
	var page []entrylist.Entry
	if first || cursor.Since != 0 {
		page, err = r.read(ctx, &cursor)
	}
	r.accept(cursor, page)
	return err
}

// demandPageLocked returns what a consumer that pulls must wait for, or the gap that it must be told of.
func (r *replay) demandPageLocked() (fetched <-chan struct{}, gap error) {
	if r.cursor.Overtaken {
		return nil, r.passGapLocked()
	}
	if !r.fetching && !r.cursor.Done {
		r.beginFetchLocked()
	}
	return r.fetched.Next(), nil
}

func (r *replay) beginFetchLocked() {
	r.fetching = true
	cursor := r.cursor
	r.queue.broker.spawn(func(ctx context.Context) { r.fetch(ctx, cursor) })
}

// fetch reads the next page in the background. It outlasts a failover of partition 0.
func (r *replay) fetch(ctx context.Context, cursor replayCursor) {
	page, err := r.read(ctx, &cursor)
	if err != nil {
		select {
		case <-time.After(recheck):
		case <-ctx.Done():
		}
	}
	r.accept(cursor, page)
}

// read returns the next page, less what the subscription does not select.
func (r *replay) read(ctx context.Context, cursor *replayCursor) ([]entrylist.Entry, error) {
	b, s := r.queue.broker, r.subscription
	if !b.keepsTopics {
		return r.ask(ctx, cursor, b.replayPageBytes())
	}
	page := b.replayPage(cursor, b.replayPageBytes(), b.visibleTo(s))
	if s.selector == nil && s.SkipOrigin == "" {
		return page, nil
	}
	var selected []entrylist.Entry
	for en, err := range b.loaded(page) {
		if err != nil {
			b.log.Error("cannot read a retained message", "error", err)
		} else if s.selects(en.Message) {
			if cursor.Since == 0 {
				en.Message = nil // the writer loads it again, so that it takes no memory while it waits
			}
			selected = append(selected, en)
		}
	}
	return selected, nil
}

// replayPage returns the cursor's next page in partition 0. Only a history's has its messages, and so a size.
func (b *Broker) replayPage(cursor *replayCursor, bytes int, allowed func(topic string) bool) []entrylist.Entry {
	if cursor.Since == 0 {
		return b.retained.page(cursor, allowed)
	}
	page, err := b.historyPage(cursor, bytes, allowed)
	if err != nil {
		b.log.Error("cannot read a message in a history", "error", err)
	}
	return page
}

func (b *Broker) visibleTo(s *subscription) func(topic string) bool {
	rules := b.rules.Load()
	return func(topic string) bool {
		return s.covers(topic) && (s.Trusted || rules.Allows(*s.Identity, ActionSubscribe, TopicAddress(topic)))
	}
}

// accept takes a page that was read up to cursor.
func (r *replay) accept(cursor replayCursor, page []entrylist.Entry) {
	q := r.queue
	q.withLock(func(later *deferredWork) {
		r.fetching = false
		r.fetched.Fire()
		if r.ended {
			r.closeReader(cursor)
			return
		}
		var replayedFlag entrylist.Flags
		if cursor.Since == 0 {
			replayedFlag = entrylist.Replayed
		}
		all := make([]replayed, len(page))
		for i, en := range page {
			if en.Message != nil && r.live.has(en.Message.To.Name) {
				continue
			}
			en.Flags = en.Flags&entrylist.Stored | entrylist.Flags(min(r.subscription.Guarantee, en.Flags.Guarantee())) | replayedFlag
			if en.ID <= r.Sent {
				en.Flags |= entrylist.Delivered
			}
			if en.Message != nil {
				q.broker.memory.Hold(en.Message)
			}
			all[i] = replayed{r, en}
			r.ready = append(r.ready, &all[i])
		}
		r.cursor = cursor
		r.saveLocked()
		q.dispatchLocked(later)
	})
}

// closeReader lets go of the histories that r will read no further. Partition 0 does that by itself for the others.
func (r *replay) closeReader(at replayCursor) {
	if b := r.queue.broker; at.Since != 0 && !at.Done && b.keepsTopics {
		b.closeHistoryReader(at)
	}
}
