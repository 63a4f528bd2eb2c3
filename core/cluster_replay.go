package core

import (
	"context"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/internal/binenc"
)

// A liveTopics holds the topics on which a retained message has come live while a subscription was being
// made. What partition 0 has of them is no newer, or else that will follow. retained.mu guards it until it ends.
type liveTopics struct{ topics map[string]bool }

// has takes a nil watch as empty.
func (w *liveTopics) has(topic string) bool { return w != nil && w.topics[topic] }

// beginWatchLocked needs r.mu.
func (r *retainedSlots) beginWatchLocked() *liveTopics {
	w := &liveTopics{make(map[string]bool)}
	r.watches = append(r.watches, w)
	return w
}

// touchLocked tells the watches of a live retained message.
func (r *retainedSlots) touchLocked(topic string) {
	for _, w := range r.watches {
		w.topics[topic] = true
	}
}

// endWatches ends those that the replays have.
func (r *retainedSlots) endWatches(replays []*replay) {
	if len(replays) == 0 {
		return
	}
	ended := make(map[*liveTopics]bool)
	for _, one := range replays {
		ended[one.live] = true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watches = slices.DeleteFunc(r.watches, func(w *liveTopics) bool { return ended[w] })
}

// A replayRequest asks partition 0 for the next page of a replay.
type replayRequest struct {
	Cursor  replayCursor
	Bytes   int // the page ends with the message that reaches so many
	Pattern string
	User    Identity
	Trusted bool
}

type replayAnswer struct {
	Cursor replayCursor
	Page   page
}

// replayPageBytes returns how much a replay should ask for. While memory is short, that is one message.
func (b *Broker) replayPageBytes() int {
	if b.memory.Fits(0, b.rules.Load().QueueMemory) {
		return pageBytes
	}
	return 1
}

// ask is read for the other partitions.
func (r *replay) ask(ctx context.Context, cursor *replayCursor, bytes int) ([]entrylist.Entry, error) {
	answer, err := replayPage.askWithRetry(ctx, r.queue.broker.cluster, primary, r.request(*cursor, bytes))
	if err != nil {
		return nil, err
	}
	*cursor = answer.Cursor
	return r.selected(answer), nil
}

func (r *replay) request(cursor replayCursor, bytes int) replayRequest {
	s := r.subscription
	return replayRequest{cursor, bytes, s.Pattern, s.Lasting(), s.Trusted}
}

// selected returns the messages of a page that the subscription selects.
func (r *replay) selected(answer replayAnswer) (entries []entrylist.Entry) {
	for _, m := range answer.Page.messages() {
		if r.subscription.selects(m) {
			entries = append(entries, entrylist.Entry{ID: m.ID, Deadline: m.Deadline, Message: m, Size: message.SealedSize(m), Flags: entrylist.Flags(m.Guarantee)})
		}
	}
	return entries
}

// remoteQueuesAreBehindLocked reports whether a message that the queue has offered still waits in a remote queue.
func (q *Queue) remoteQueuesAreBehindLocked() bool {
	return slices.ContainsFunc(q.router.consumers, func(k *Consumer) bool {
		c := k.client
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.cluster.proxy != nil && c.sendQueue.offeredBytes > 0
	})
}

func (cl *cluster) replayPageHere(_ caller, request replayRequest) (replayAnswer, error) {
	b := cl.broker
	cursor := request.Cursor
	s := &subscription{Subscription: Subscription{Pattern: request.Pattern}, Identity: &request.User, Trusted: request.Trusted}
	entries := b.replayPage(&cursor, request.Bytes, b.visibleTo(s))
	n := 0
	for bytes := 0; n < len(entries) && bytes < request.Bytes; n++ {
		bytes += int(entries[n].Size)
	}
	if n < len(entries) {
		cursor.After, cursor.Done = entries[n].ID-1, false
	}
	var w binenc.Writer
	for en, err := range b.loaded(entries[:n]) {
		if err != nil {
			b.log.Error("cannot read a retained message", "error", err)
			continue
		}
		m := en.Message.Copy()
		m.ID, m.Deadline = en.ID, en.Deadline
		writePublished(&w, m)
	}
	return replayAnswer{cursor, page{Messages: w.B}}, nil
}
