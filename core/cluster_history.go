package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"bridge/core/internal/partset"
	"bridge/core/internal/subscription"
)

// A message for a history in partition 0 and for a subscriber in another has an id in each, and nothing
// ties the two. So a subscription with Since begins there while no such message is on its way: all partitions
// hold their two-phase commits to histories back, partition 0 says where its histories end, and they go on.

// historyHoldLease ends a hold whose holder has stalled.
const historyHoldLease = 5 * time.Second

var errHoldLapsed = fmt.Errorf("a replay could not begin, since a partition was %w", ErrUnavailable)

// A historyGate is one partition's part in that. It is a lock for readers and writers whose waits can end.
type historyGate struct {
	turns *semaphore.Weighted // a two-phase commit takes one, and a hold all

	mu    sync.Mutex
	hold  uint64 // the id of the present hold, or 0
	lapse context.CancelFunc
}

const allTurns = math.MaxInt64

// splitInGate is split. If a transaction goes to a history, holds wait until the function that it returns in place of arrived is called.
func (x *twoPhaseCommit) splitInGate(txs []*Tx, arrived func()) (func(), error) {
	b, turns := x.cluster.broker, x.cluster.historyGate.turns
	generation := b.topics.Generation()
	x.split(txs)
	if !slices.ContainsFunc(x.splits, func(s *split) bool { return s.archives }) {
		return arrived, nil
	}
	if turns.Acquire(b.tasks.Context(), 1) != nil {
		return arrived, ErrStopping
	}
	if b.topics.Generation() != generation { // a subscription may have begun meanwhile
		x.split(txs)
	}
	return func() {
		turns.Release(1)
		arrived()
	}, nil
}

// cutHistory runs subscribe while the histories stand still, and returns the id at which they end.
func (cl *cluster) cutHistory(ctx context.Context, subscribe func() error) (upTo uint64, err error) {
	if cl.keepsTopics {
		return 0, subscribe() // one commit here serves both the history and the subscriber
	}
	all, hold := cl.everyPartition(), cl.broker.ids.Next()
	// A failover is waited out first, or publishers would be held back for all of it.
	if _, err := awaitInterest.askAll(ctx, cl, all, false); err != nil {
		return 0, err
	}
	// Partition 0 comes first, so that two holders cannot each have a part.
	_, err = holdHistory.poll(cl, partset.Only(primary), hold)
	if err == nil {
		_, err = holdHistory.poll(cl, all&^partset.Only(primary), hold)
	}
	if err == nil {
		err = subscribe()
	}
	if err == nil {
		upTo, err = markHistory.ask(ctx, cl, primary, nothing{})
	}
	// The news of the subscription is ahead of this on each connection.
	_, lapsed := releaseHistory.poll(cl, all, hold)
	return upTo, cmp.Or(err, lapsed)
}

func (cl *cluster) holdHistoryHere(from caller, hold uint64) (nothing, error) {
	g := &cl.historyGate
	patience, cancel := context.WithTimeout(from, failoverTimeout)
	defer cancel()
	if err := g.turns.Acquire(patience, allTurns); err != nil {
		return nothing{}, errors.Join(errHoldLapsed, err)
	}
	lease, lapse := context.WithTimeout(from, historyHoldLease)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.hold, g.lapse = hold, lapse
	context.AfterFunc(lease, func() { g.release(hold) })
	return nothing{}, nil
}

func (cl *cluster) releaseHistoryHere(_ caller, hold uint64) (nothing, error) {
	if !cl.historyGate.release(hold) {
		return nothing{}, errHoldLapsed
	}
	return nothing{}, nil
}

// release reports whether the hold had lasted until now.
func (g *historyGate) release(hold uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.hold != hold {
		return false
	}
	g.hold = 0
	g.lapse()
	g.turns.Release(allTurns)
	return true
}

// markHistoryHere also cuts off partition 0's own commits, which need no other until they know of the subscription.
func (cl *cluster) markHistoryHere(caller, nothing) (id uint64, err error) {
	b := cl.broker
	b.histories.Cut.Between(func() { id = b.ids.Next() })
	return id, nil
}

// A sinceRequest is a subscribeRequest for several subscriptions that begin in the history together.
type sinceRequest struct {
	To            queueKeyValue
	Subscriptions []*subscription.Compiled
}

func (m *remoteQueue) subscribeSince(all []*subscription.Compiled) error {
	_, err := subscribeSince.over(m.conn, sinceRequest{m.request("", nil), all})
	if errors.Is(err, ErrUnavailable) {
		m.check(err)
	}
	return err
}

func (cl *cluster) subscribeSinceHere(from caller, r sinceRequest) (nothing, error) {
	b := cl.broker
	q, err := b.queueWithID(r.To.Queue, r.To.ID)
	if err != nil {
		return nothing{}, err
	}
	for _, s := range r.Subscriptions {
		if s.Match, err = b.Selector(s.Selector); err != nil {
			return nothing{}, err
		}
	}
	c := b.ownClient(from, nil)
	defer c.conn.Cancel(nil)
	return nothing{}, cmp.Or(c.subscribeSince(&q.subscriber, r.Subscriptions), b.Sync(from))
}

func (cl *cluster) makeQueue(ctx context.Context, name string) error {
	_, err := makeQueue.askWithRetry(ctx, cl, cl.home(name), name)
	return err
}

func (cl *cluster) makeQueueHere(from caller, name string) (nothing, error) {
	return nothing{}, singleNode{cl.broker}.makeQueue(from, name)
}
