package core

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"bridge/core/internal/fault"
	"bridge/core/internal/gather"
	"bridge/core/internal/interest"
	"bridge/core/internal/partset"
	"bridge/core/internal/rpc"
	"bridge/core/internal/twophase"
	"bridge/core/internal/wakeup"
)

// failoverTimeout is how long a request waits for a partition to have an owner again.
const failoverTimeout = 15 * time.Second

// A cluster is a partition's dealings with the others.
type cluster struct {
	placement
	procedures  rpc.Server[caller]
	broker      *Broker
	peers       []*peer       // by partition; nil in its own place
	changed     wakeup.Signal // fires when a connection comes up
	conns       sync.WaitGroup
	outboxLock  outboxLock
	historyGate historyGate
	letters     letterQueue
	definitions definitionCopies
	totals      *peerTotals
	interests   interest.Table
	introduced  []*peerConn // They are told of this partition's interest. The lock of Broker.topics guards it.

	greeted, flushed, joined barrier

	mu           sync.Mutex
	closed       bool
	retaining    map[chan struct{}]struct{} // the two-phase commits under way that carry a retained message
	lastRetained time.Time                  // when the last of those ended
}

// A peer is another partition, through all its owners.
type peer struct {
	number  int
	outbox  *Queue
	conn    atomic.Pointer[peerConn] // the latest
	oneWay  oneWaySender
	silence atomic.Int64             // in nanoseconds
	awaited map[uint64]*receiptGroup // by outbox record; outboxLock.mu guards it

	turn     sync.Mutex // held by the connection that runs
	received uint64     // the last outbox record that was applied

	mu          sync.Mutex
	prepared    twophase.Prepared[*reservation]
	blockedRuns map[uint64]<-chan struct{} // for each run that a limit here has blocked, what closes when there may be room
}

func newCluster(b *Broker) *cluster {
	cl := &cluster{placement: b.placement, broker: b, peers: make([]*peer, b.partitions), retaining: make(map[chan struct{}]struct{})}
	cl.handleProcedures()
	b.topics.Changed = cl.tellInterest
	cl.historyGate.turns = semaphore.NewWeighted(allTurns)
	cl.totals = newPeerTotals(b.partitions)
	for number := range cl.others().All {
		cl.peers[number] = &peer{number: number, awaited: make(map[uint64]*receiptGroup), blockedRuns: make(map[uint64]<-chan struct{})}
		cl.peers[number].silence.Store(disconnected)
	}
	for _, step := range []*barrier{&cl.greeted, &cl.flushed, &cl.joined} {
		step.init(cl.others())
	}
	return cl
}

func (cl *cluster) others() partset.Set { return cl.everyPartition() &^ partset.Only(cl.partition) }

// An unreachableError names a partition that has no owner, or whose owner does not answer.
type unreachableError int

func (e unreachableError) Error() string {
	return fmt.Sprintf("partition %d is unavailable", int(e))
}
func (unreachableError) Is(target error) bool { return target == ErrUnavailable }

func (cl *cluster) addConn(conn *peerConn) bool {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if cl.closed {
		return false
	}
	cl.conns.Add(1)
	if old := conn.peer.conn.Swap(conn); old != nil {
		old.End(errors.New("a newer connection takes its place"))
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

// current returns the connection to a partition, or nil while there is none that takes requests.
func (cl *cluster) current(partition int) *peerConn {
	if conn := cl.peers[partition].conn.Load(); conn != nil && conn.up.Load() && !conn.Ended() {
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
		case <-time.After(fault.Recheck):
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
	ctx, cancel := context.WithTimeout(context.Background(), gather.CloseTimeout)
	defer cancel()
	for number := range cl.others().All {
		if conn := cl.peers[number].conn.Load(); conn != nil {
			conn.awaitQuiet(ctx)
			conn.End(ErrStopping)
		}
	}
	cl.conns.Wait()
	for number := range cl.others().All {
		cl.peers[number].closeOneWay(cl.broker)
	}
	cl.letters.await(context.Background())
}
