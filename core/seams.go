package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"bridge/core/internal/definition"
	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/replay"
	"bridge/core/internal/subscription"
)

// This file names every place where the engine meets a cluster. The rest of the
// package reads as a single node's, and the files that begin with cluster_ are the other side.
//
// Off the hot path, the engine asks its topology, its Operator and a consumer's source,
// and a single node's answers are in this file. The hot path makes no interface call, so
// it tests fields that are zero on a single node:
//
//   - A destination's Cluster says that a publish needs other partitions. The commit then
//     fails with errElsewhere, and the client takes it through a two-phase commit.
//     A publish that is Quiet may instead be sent one way.
//   - Tx.cluster describes one partition's part of such a commit.
//   - Queue.remote makes a queue report its settlements to another partition's, rather than apply them.
//   - Client.cluster has the syncs in other partitions that a confirmation waits for,
//     and is a proxy if the client consumes for another partition.
//   - Broker.keepsTopics is false in all partitions but one. They have no retained
//     messages, histories or delayed topic messages of their own.
//   - Broker.IsHome is false for the queues of other partitions.

// A topology is the other partitions, as the engine needs them.
type topology interface {
	// These take the stored records that only a cluster writes.
	restoreReceipt(partition string, value []byte) error
	restoreOutbox(q *Queue) error
	// start follows recovery. It sees to it that Broker.begin is called.
	start()
	stop()
	close()

	// announce returns once every partition routes by the subscriptions that this one has now, and starts the replays
	// that some of them are owed. For the broker's own subscriptions, which are trusted, it outwaits any failover.
	announce(ctx context.Context, trusted bool, replays []*queueReplay) error
	// registerWithRetained and readPage are Client.registerWithRetained and history.Reader.SelectedPage, wherever the topics are kept.
	registerWithRetained(c *Client, owner *subscriber, s *subscription.Compiled, later *deferredWork) (r *queueReplay, existed bool, err error)
	readPage(ctx context.Context, s *subscription.Compiled, cursor *replay.Cursor) ([]entrylist.Entry, error)
	overlap(n int, step func(index int))
	// cutHistory runs subscribe while no message is on its way to a history and to this partition. It
	// returns the id in partition 0 at which the histories ended then, or 0 if that is this partition.
	cutHistory(ctx context.Context, subscribe func() error) (upTo uint64, err error)
	// commitRun tries the first of some parked transactions once, and returns how many were accepted with it.
	// commitAhead is the same for one that passes those which are parked. If it is patient, either waits out a round trip.
	commitRun(c *Client, txs []*Tx, patient bool) (int, error)
	commitAhead(c *Client, tx *Tx, patient bool) error
	// force commits whatever the limits say.
	force(c *Client, tx *Tx, later *deferredWork) error
	// consume is Client.consume, wherever the queue lives.
	consume(c *Client, a attachment, o ConsumerOptions) (*Consumer, error)
	// makeQueue sees to it that there is a named queue.
	makeQueue(ctx context.Context, name string) error
	unbind(ctx context.Context, queue string) error
	release(backlog string) error
	// recall returns once the queue's consumers elsewhere have given back all that is not on the wire.
	recall(q *Queue) error
	// placeLetter returns the part of a letter that is committed here, which may be
	// nil, or else reports that the cluster has taken the dead entry over.
	placeLetter(p *plan, d deadEntry, letter *Tx, later *deferredWork) (local *Tx, taken bool)
	// paused reports whether a backup holds commits back. If so, it takes dead over until that ends.
	paused(dead []deadEntry) bool

	// These write a record that every partition needs. The lock of Broker.settings is held.
	storeRuleLocked(on Address, record State) error
	storeUserLocked(name string, record State) error
	storeDefinitionLocked(c definition.Change, records []State) error
	// define has the partition that decides carry out a request, and returns once all have the change.
	define(ctx context.Context, r *definition.Request) (QueueStatus, error)
	// deleteExclusive deletes the queue of a client that has closed.
	deleteExclusive(def *definition.Queue)

	// connections counts the user's connections to the other partitions, if they are limited.
	connections(arriving ClientInfo) int64
	arrived(info ClientInfo)
}

func (b *Broker) chooseTopology() {
	b.ids.Init(b.partition, b.partitions)
	b.topology, b.operator = singleNode{b}, newLocalOperator(b)
	if b.partitions > 1 {
		b.cluster = newCluster(b)
		b.topology, b.operator = b.cluster, clusterOperator{newLocalOperator(b), b.cluster}
		b.routing.Cluster = b.cluster
	}
}

// singleNode is the topology with no other partitions.
type singleNode struct{ broker *Broker }

var errClusterStore = fmt.Errorf("%w record: the store is a cluster's", ErrInvalid)

func (singleNode) restoreReceipt(string, []byte) error { return errClusterStore }
func (singleNode) restoreOutbox(*Queue) error          { return errClusterStore }

func (n singleNode) start() {
	n.broker.startSilenceWatch()
	n.broker.begin()
}

func (singleNode) stop()  {}
func (singleNode) close() {}

func (n singleNode) release(backlog string) error { return n.broker.release(backlog, 0) }
func (singleNode) recall(*Queue) error            { return nil }
func (singleNode) paused([]deadEntry) bool        { return false }

func (singleNode) announce(ctx context.Context, _ bool, replays []*queueReplay) error {
	return startReplays(ctx, replays)
}

func (singleNode) registerWithRetained(c *Client, owner *subscriber, s *subscription.Compiled, later *deferredWork) (*queueReplay, bool, error) {
	return c.registerWithRetained(owner, s, later)
}

func (n singleNode) readPage(_ context.Context, s *subscription.Compiled, cursor *replay.Cursor) ([]entrylist.Entry, error) {
	return n.broker.histories.SelectedPage(s, cursor), nil
}

func (singleNode) overlap(n int, step func(index int)) {
	for index := range n {
		step(index)
	}
}

func (singleNode) cutHistory(_ context.Context, subscribe func() error) (uint64, error) {
	return 0, subscribe()
}

func (n singleNode) commitRun(c *Client, txs []*Tx, patient bool) (int, error) {
	if err := n.commitAhead(c, txs[0], patient); err != nil {
		return 0, err
	}
	return 1, nil
}

func (singleNode) commitAhead(c *Client, tx *Tx, _ bool) error { return c.commit(tx, true) }

func (n singleNode) force(_ *Client, tx *Tx, later *deferredWork) error {
	return new(plan).commit(n.broker, tx, forced, later)
}

func (singleNode) consume(c *Client, a attachment, o ConsumerOptions) (*Consumer, error) {
	return c.consume(a, o)
}

func (n singleNode) makeQueue(_ context.Context, name string) error {
	_, err := n.broker.namedQueue(name)
	return err
}

func (singleNode) placeLetter(_ *plan, _ deadEntry, letter *Tx, _ *deferredWork) (*Tx, bool) {
	return letter, false
}

func (n singleNode) storeRuleLocked(_ Address, record State) error { return n.store(record) }
func (n singleNode) storeUserLocked(_ string, record State) error  { return n.store(record) }

func (n singleNode) storeDefinitionLocked(_ definition.Change, records []State) error {
	return n.store(records...)
}

func (n singleNode) define(ctx context.Context, r *definition.Request) (QueueStatus, error) {
	status, err := n.broker.definitions.Perform(ctx, r)
	if r.OnlyLooks() {
		return status, err
	}
	return status, cmp.Or(err, n.broker.Sync(ctx))
}

func (n singleNode) deleteExclusive(def *definition.Queue) {
	if q := n.broker.definedQueue(def); q != nil {
		q.Delete()
	}
}

func (n singleNode) store(records ...State) error {
	n.broker.store.Write(nil, records...)
	return nil
}

func (singleNode) connections(ClientInfo) int64 { return 0 }
func (singleNode) arrived(ClientInfo)           {}

// A source is where a consumer's subscriptions and its queue's table are kept.
type source interface {
	subscribe(batch *SubscriptionBatch, s *subscription.Compiled, when Replay) (existed bool, err error)
	subscribeSince(all []*subscription.Compiled) error
	unsubscribe(key string) (existed bool)
	subscriptions() []Subscription
	put(key string, value []byte) error
	// filters returns what an operator is shown of those, or of the queue.
	filters() []string
	// take returns the delivery of the first ready message to a consumer that pulls, or nil.
	take() (*Delivery, error)
	// tune follows a change of the consumer's prefetch or of its client's window.
	tune()
}

func (k *Consumer) source() source {
	if remote := k.remote(); remote != nil {
		return remote
	}
	return localSource{k}
}

type localSource struct{ *Consumer }

func (k localSource) subscribe(batch *SubscriptionBatch, s *subscription.Compiled, when Replay) (bool, error) {
	return batch.enter(k.subscriber, s, when)
}

func (k localSource) take() (*Delivery, error) { return k.takeReady(0) }

func (k localSource) filters() []string {
	if q := k.currentQueue(); q != nil && q.kind == kind.Named {
		return []string{QueueAddress(q.name).String()}
	}
	return k.client.broker.topics.Filters(k.subscriber)
}

func (k localSource) subscribeSince(all []*subscription.Compiled) error {
	return k.client.subscribeSince(k.subscriber, all)
}

func (k localSource) unsubscribe(key string) bool   { return k.client.unsubscribe(k.subscriber, key) }
func (k localSource) subscriptions() []Subscription { return k.client.broker.topics.List(k.subscriber) }
func (localSource) tune()                           {}

func (k localSource) put(key string, value []byte) error {
	q := k.currentQueue()
	if q == nil || q.kind == kind.Buffer {
		return errors.New("a consumer of topics has no table")
	}
	q.table.Update(key, value)
	k.client.awaitAllWrites()
	return nil
}

// startReplays is for the partition that has the retained messages.
func startReplays(ctx context.Context, replays []*queueReplay) (err error) {
	for _, r := range replays {
		err = errors.Join(err, r.start(ctx, 0))
	}
	return err
}

// Overlap calls step for each index below n, and returns once all have. It is for steps that may each wait for
// another partition, such as Consume and Join. A cluster runs them at the same time, and a single node in order.
func (b *Broker) Overlap(n int, step func(index int)) { b.topology.overlap(n, step) }
