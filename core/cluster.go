package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/wakeup"
	"bridge/internal/binenc"
)

// failoverTimeout is how long a request waits for a partition to have an owner again.
const failoverTimeout = 15 * time.Second

// ClusterProtocol is the version of what partitions say to each other. Nodes that differ in it never serve together.
const ClusterProtocol = 2

// A cluster is a partition's dealings with the others.
type cluster struct {
	broker     *Broker
	peers      []*peer       // by partition; nil in its own place
	changed    wakeup.Signal // fires when a connection comes up
	conns      sync.WaitGroup
	outboxLock outboxLock
	letters    letterQueue
	totals     *peerTotals

	greeted, flushed, joined barrier

	mu        sync.Mutex
	closed    bool
	retaining map[chan struct{}]struct{} // the two-phase commits under way that carry a retained message
}

// A peer is another partition, through all its owners.
type peer struct {
	number   int
	outbox   *Queue
	conn     atomic.Pointer[peerConn] // the latest
	interest map[string]interestLevel // topicIndex.mu guards it
	awaited  map[uint64]*receiptGroup // by outbox record; outboxLock.mu guards it

	turn     sync.Mutex // held by the connection that runs
	received uint64     // the last outbox record that was applied

	mu       sync.Mutex
	prepared map[uint64]*prepared // by two-phase commit
}

// A barrier is reached once every peer has passed it.
type barrier struct {
	reached chan struct{}
	missing atomic.Uint32 // a partitionSet
}

func (m *barrier) init(peers partitionSet) {
	m.reached = make(chan struct{})
	m.missing.Store(uint32(peers))
}

// pass notes that p has passed. If it is the last, then runs before anybody learns of it.
func (m *barrier) pass(p *peer, then func()) {
	if m.missing.And(^uint32(only(p.number))) == uint32(only(p.number)) {
		then()
		close(m.reached)
	}
}

func (m *barrier) await(ctx context.Context) error {
	select {
	case <-m.reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func newCluster(b *Broker) *cluster {
	cl := &cluster{broker: b, peers: make([]*peer, b.partitions), retaining: make(map[chan struct{}]struct{})}
	cl.totals = newPeerTotals(b.partitions)
	for number := range cl.others().all {
		cl.peers[number] = &peer{number: number, awaited: make(map[uint64]*receiptGroup), prepared: make(map[uint64]*prepared)}
	}
	for _, stone := range []*barrier{&cl.greeted, &cl.flushed, &cl.joined} {
		stone.init(cl.others())
	}
	return cl
}

func (cl *cluster) others() partitionSet {
	return cl.broker.everyPartition() &^ only(cl.broker.partition)
}

// An unreachableError names a partition that has no owner, or whose owner does not answer.
type unreachableError int

func (e unreachableError) Error() string {
	return fmt.Sprintf("partition %d is unavailable", int(e))
}
func (unreachableError) Is(target error) bool { return target == ErrUnavailable }

// Joined returns a channel that is closed once the broker may take clients: it
// knows what the other partitions subscribe to, and has all that they owed it.
func (b *Broker) Joined() <-chan struct{} {
	if b.cluster == nil {
		return wakeup.Fired
	}
	return b.cluster.joined.reached
}

// ServePeer speaks with the broker of another partition, which calls Trunk with the other end of
// stream, until stream fails or either closes. It closes stream, and takes the place of any earlier call for that partition.
func (b *Broker) ServePeer(partition int, stream io.ReadWriteCloser) error {
	cl := b.cluster
	if cl == nil || partition < 0 || partition >= b.partitions || partition == b.partition {
		return errors.Join(fmt.Errorf("%w connection from partition %d to %d, of %d", ErrInvalid, b.partition, partition, b.partitions), stream.Close())
	}
	conn := newPeerConn(cl, cl.peers[partition], stream)
	if !cl.addConn(conn) {
		return errors.Join(ErrStopping, stream.Close())
	}
	defer cl.conns.Done()
	conn.peer.turn.Lock()
	defer conn.peer.turn.Unlock()
	return conn.run()
}

func (cl *cluster) addConn(conn *peerConn) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.closed {
		return false
	}
	cl.conns.Add(1)
	if old := conn.peer.conn.Swap(conn); old != nil {
		old.end(errors.New("a newer connection takes its place"))
	}
	return true
}

// A connection begins in three steps, which both ends take:
//
//  1. A hello says what the partition subscribes to. With all hellos it can route, so outbox records may come and go.
//  2. Flushed follows the last outbox record from before this connection. Whatever else the peer had prepared was never decided.
//  3. Ready says that all peers are flushed. From here on the partition takes requests.
//
// So a partition that restarts offers no message that a transaction elsewhere has acked.

func (conn *peerConn) greet() error {
	b := conn.broker
	b.topics.introduce(conn, func(w *binenc.Writer) {
		w.B = append(w.B, ClusterProtocol, byte(b.partition), byte(b.partitions))
		w.Uint(max(b.ids.Load(), conn.peer.received))
	})
	f, err := binenc.ReadFrame(conn.in)
	if err != nil {
		return err
	}
	r := binenc.NewReader(f.Payload)
	got, want := []byte{f.Kind, r.Byte(), r.Byte(), r.Byte()}, []byte{frameHello, ClusterProtocol, byte(conn.peer.number), byte(b.partitions)}
	if !slices.Equal(got, want) {
		return fmt.Errorf("%w hello: its kind, version, partition and number of partitions are %d, not %d", ErrInvalid, got, want)
	}
	b.raiseIDs(r.Uint()) // or an outbox record could pass for a repetition, if this node's clock is behind its predecessor's
	b.topics.learn(conn.peer, r, true)
	conn.cluster.greeted.pass(conn.peer, func() {})
	return errors.Join(r.Err(), conn.cluster.greeted.await(conn.ctx))
}

func (conn *peerConn) flush() {
	if conn.cluster.drain(conn.ctx, conn.peer) == nil {
		conn.send(frameFlushed, 0, nil)
	}
}

func (conn *peerConn) onFlushed() {
	conn.peer.dropPrepared(false)
	conn.tasks.Go(func() {
		conn.cluster.flushed.pass(conn.peer, conn.broker.begin)
		if conn.cluster.flushed.await(conn.ctx) == nil {
			conn.send(frameReady, 0, nil)
		}
	})
}

func (conn *peerConn) onReady() {
	conn.up.Store(true)
	conn.cluster.changed.Fire()
	conn.tasks.Go(func() {
		if conn.cluster.flushed.await(conn.ctx) == nil {
			conn.cluster.joined.pass(conn.peer, func() {})
		}
	})
}

// current returns the connection to a partition, or nil while there is none that takes requests.
func (cl *cluster) current(partition int) *peerConn {
	if conn := cl.peers[partition].conn.Load(); conn != nil && conn.up.Load() && conn.ctx.Err() == nil {
		return conn
	}
	return nil
}

// reach is current, but waits out a failover.
func (cl *cluster) reach(ctx context.Context, partition int) (*peerConn, error) {
	if conn := cl.current(partition); conn != nil {
		return conn, nil
	}
	timeout := time.After(failoverTimeout)
	for !cl.broker.stopping.Load() && cl.broker.checkOwned() == nil {
		changed := cl.changed.Next()
		if conn := cl.current(partition); conn != nil {
			return conn, nil
		}
		select {
		case <-changed:
		case <-time.After(recheck):
		case <-timeout:
			return nil, unreachableError(partition)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return nil, ErrStopping
}

// close lets what is under way finish, for a moment, and then ends the connections.
func (cl *cluster) close() {
	cl.mu.Lock()
	cl.closed = true
	cl.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for number := range cl.others().all {
		if conn := cl.peers[number].conn.Load(); conn != nil {
			conn.awaitQuiet(ctx)
			conn.end(ErrStopping)
		}
	}
	cl.conns.Wait()
	cl.letters.await(context.Background())
}
