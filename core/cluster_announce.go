package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"bridge/core/internal/partset"
	"bridge/core/internal/replay"
)

// New subscriptions are announced in one round. Each partition answers once the news of them, which is ahead on
// the connection, has reached it. If they are owed retained messages, it also waits until those that it
// had routed before are in partition 0, which meanwhile answers with the first pages of their replays.

func (cl *cluster) announce(ctx context.Context, trusted bool, replays []*queueReplay) error {
	pages, err := cl.announceOnce(ctx, replays)
	for trusted && errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrStopping) && ctx.Err() == nil {
		pages, err = cl.announceOnce(ctx, replays)
	}
	if err == nil && cl.keepsTopics {
		return startReplays(ctx, replays)
	}
	for i, r := range replays {
		cl.broker.retained.EndWatch(r.Replay)
		if err == nil {
			r.accept(pages[i].Cursor, pages[i].selectedBy(r.Subscription))
		} else {
			r.accept(replay.Cursor{Filter: r.Subscription.Filter}, nil) // a stored subscription holds, and gets its replay later
		}
	}
	return err
}

// announceOnce returns the first page of each replay, unless the retained messages are in this partition.
func (cl *cluster) announceOnce(ctx context.Context, replays []*queueReplay) (pages []replayAnswer, err error) {
	if len(replays) == 0 || cl.keepsTopics {
		_, err := awaitInterest.askAll(ctx, cl, cl.everyPartition(), len(replays) > 0)
		return nil, err
	}
	request := firstPagesRequest{Bytes: cl.broker.histories.NextPageBytes()}
	for _, r := range replays {
		request.Replays = append(request.Replays, newReplayRequest(r.Subscription, replay.Cursor{Filter: r.Subscription.Filter}, 0))
	}
	began := time.Now()
	idle, err := inEach(cl, cl.everyPartition(), func(partition int) (idle time.Duration, err error) {
		if partition != primary {
			return awaitInterest.askWithRetry(ctx, cl, partition, true)
		}
		pages, err = firstPages.askWithRetry(ctx, cl, primary, request)
		return math.MaxInt64, err
	})
	if err != nil || slices.Min(idle) > 2*time.Since(began) {
		return pages, err
	}
	// A retained message from elsewhere may have reached partition 0 during the round, just after it had answered.
	return firstPages.askWithRetry(ctx, cl, primary, request)
}

// Reach waits out a failover of the partitions that a subscription to a topic or a queue needs.
// Call it before subscribing under a lock that other clients need.
func (c *Client) Reach(a Address) error {
	b := c.broker
	if b.cluster == nil {
		return nil
	}
	needed := b.everyPartition()
	if a.Queue {
		needed = partset.Only(b.home(a.Name))
	}
	_, err := awaitInterest.askAll(c.conn.Context, b.cluster, needed, false)
	return err
}

// beginRetaining makes awaitInterestHere wait until end is called.
func (cl *cluster) beginRetaining() (end func()) {
	over := make(chan struct{})
	cl.mu.Lock()
	defer cl.mu.Unlock()
	cl.retaining[over] = struct{}{}
	return func() {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		delete(cl.retaining, over)
		cl.lastRetained = time.Now()
		close(over)
	}
}

// awaitInterestHere answers announce, with the time for which no retained message had been on its way from here.
func (cl *cluster) awaitInterestHere(from caller, replays bool) (idle time.Duration, err error) {
	cl.mu.Lock()
	underWay, idle := slices.Collect(maps.Keys(cl.retaining)), time.Since(cl.lastRetained)
	cl.mu.Unlock()
	if !replays || len(underWay) == 0 {
		return idle, nil
	}
	timeout := time.After(failoverTimeout)
	for _, over := range underWay {
		select {
		case <-over:
		case <-timeout:
			return 0, fmt.Errorf("a retained message waits for a partition that is %w", ErrUnavailable)
		case <-from.Done():
			return 0, context.Cause(from)
		}
	}
	return 0, nil
}

// A firstPagesRequest asks partition 0 where some new replays end, and for their first pages.
type firstPagesRequest struct {
	Replays []replayRequest
	Bytes   int // for all of them; those that come too late get an empty page
}

func (cl *cluster) firstPagesHere(from caller, request firstPagesRequest) ([]replayAnswer, error) {
	if _, err := cl.awaitInterestHere(from, true); err != nil {
		return nil, err
	}
	answers := make([]replayAnswer, len(request.Replays))
	for i, one := range request.Replays {
		one.Bytes = request.Bytes
		var err error
		if answers[i], err = cl.replayPageHere(from, one); err != nil {
			return nil, err
		}
		request.Bytes -= len(answers[i].Page.Messages)
	}
	return answers, nil
}
