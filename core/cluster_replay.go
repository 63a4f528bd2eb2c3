package core

import (
	"context"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/replay"
	"bridge/core/internal/subscription"
	"bridge/internal/binenc"
)

// registerWithRetained notes, outside partition 0, the topics on which a retained message comes live while the
// subscription is being made. What partition 0 has of those is no newer, or else that will follow.
func (cl *cluster) registerWithRetained(c *Client, owner *subscriber, s *subscription.Compiled, later *deferredWork) (*queueReplay, bool, error) {
	if cl.keepsTopics {
		return c.registerWithRetained(owner, s, later)
	}
	slots := &cl.broker.retained
	slots.Lock()
	defer slots.Unlock()
	r, existed, err := c.registerWithReplay(owner, s, later)
	if r != nil {
		slots.WatchLocked(r.Replay)
	}
	return r, existed, err
}

// lastReplayedID returns where a replay that begins at position ends, or 0 if partition 0 has yet to say.
func (b *Broker) lastReplayedID(position uint64) uint64 {
	if b.keepsTopics {
		return position
	}
	return 0
}

// deliveryID returns the id under which k gets a replayed message. A remote queue tells its messages apart by id, and orders them by it.
func (k *Consumer) deliveryID(own uint64) uint64 {
	if k.isProxy() {
		return k.client.broker.ids.Next()
	}
	return own
}

// A replayRequest asks partition 0 for the next page of a replay.
type replayRequest struct {
	Cursor  replay.Cursor
	Bytes   int // the page ends with the message that reaches so many
	Pattern string
	User    Identity
	Trusted bool
}

type replayAnswer struct {
	Cursor replay.Cursor
	Page   page
}

// readPage outlasts a failover of partition 0.
func (cl *cluster) readPage(ctx context.Context, s *subscription.Compiled, cursor *replay.Cursor) ([]entrylist.Entry, error) {
	if cl.keepsTopics {
		return cl.broker.histories.SelectedPage(s, cursor), nil
	}
	answer, err := replayPage.askWithRetry(ctx, cl, primary, newReplayRequest(s, *cursor, cl.broker.histories.NextPageBytes()))
	if err != nil {
		return nil, err
	}
	*cursor = answer.Cursor
	return answer.selectedBy(s), nil
}

func newReplayRequest(s *subscription.Compiled, cursor replay.Cursor, bytes int) replayRequest {
	return replayRequest{cursor, bytes, s.Pattern, s.Lasting(), s.Trusted}
}

func (answer replayAnswer) selectedBy(s *subscription.Compiled) (entries []entrylist.Entry) {
	for _, m := range answer.Page.messages() {
		if s.Selects(m) {
			entries = append(entries, entrylist.Entry{ID: m.ID, Deadline: m.Deadline, Message: m, Size: message.SealedSize(m), Flags: entrylist.Flags(m.Guarantee)})
		}
	}
	return entries
}

// remoteQueuesAreBehindLocked reports whether a message that the queue has offered still waits in a remote queue.
func (q *Queue) remoteQueuesAreBehindLocked() bool {
	return slices.ContainsFunc(q.router.Consumers(), func(k *Consumer) bool {
		return k.isProxy() && k.client.sendQueue.Waiting().Offered > 0
	})
}

func (cl *cluster) replayPageHere(_ caller, request replayRequest) (replayAnswer, error) {
	b := cl.broker
	cursor := request.Cursor
	s := &subscription.Compiled{Subscription: Subscription{Pattern: request.Pattern}, Identity: &request.User, Trusted: request.Trusted}
	entries := b.histories.VisiblePage(s, &cursor, request.Bytes)
	n := 0
	for bytes := 0; n < len(entries) && bytes < request.Bytes; n++ {
		bytes += int(entries[n].Size)
	}
	if n < len(entries) {
		cursor.After, cursor.Done = entries[n].ID-1, false
	}
	var w binenc.Writer
	for en, err := range b.disk.Loader.Each(entries[:n]) {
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
