package core

import (
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/message"
	"bridge/core/internal/rpc"
	"bridge/core/internal/wakeup"
	"bridge/core/operator"
	"bridge/internal/binenc"
)

// The kinds of frame, and what their number is. Nodes of two releases may meet, and the hello tells them apart: it stays first.
const (
	frameHello byte = iota + 1
	frameFlushed
	frameReady
	frameInterest
	frameArrival

	framePrepare  // a call
	frameConclude // a call
	frameSync     // a call
	frameRecall   // a call

	frameOutboxRecord // an outbox record
	frameReceipt      // an outbox record

	frameDelivery // a proxy
	frameReport   // a proxy
	frameEvicted  // a proxy

	frameSynced       // a commit
	frameOneWay       // a client
	frameOneWayCredit // the credit
	frameOneWayHold   // a client
)

// A peerConn is one connection to another partition. Frames take effect in the order in which
// they were sent, except for calls that may wait. All that is sent is bounded by somebody's credit.
type peerConn struct {
	*rpc.Conn
	broker  *Broker
	cluster *cluster
	peer    *peer
	up      atomic.Bool // it takes requests

	statsAtConnect operator.Stats

	syncWanted     chan struct{} // says that there is a new pending sync
	round, settled atomic.Uint64 // the pending syncs of the rounds before settled are synced

	synced     atomic.Uint64 // the last commit of the peer's that it has reported as synced
	syncedMore wakeup.Signal
	unreported atomic.Int32 // the commits here that are yet to be reported to it

	// These belong to the reader.
	oneWayIn message.StreamReader
	owed     journal.Seq // the last commit that it has promised to report
	later    deferredWork
	filled   []*Queue // remote queues that have yet to offer what has come
	client   *Client  // sends the outbox, and the receipts for the peer's

	mu           sync.Mutex
	remoteQueues map[uint64]*remoteQueue
	proxies      map[uint64]*proxy
	sentRecords  map[uint64]*Delivery // that are on their way
}

func newPeerConn(cl *cluster, p *peer, stream io.ReadWriteCloser) *peerConn {
	b := cl.broker
	return &peerConn{
		Conn: rpc.New(rpc.Options{
			Stream: stream, Memory: &b.memory.Memory, MayWrite: b.checkOwned, Lost: unreachableError(p.number),
			WriteError: writeError, ReadError: readError,
		}),
		broker: b, cluster: cl, peer: p, statsAtConnect: b.localStats(),
		syncWanted:   make(chan struct{}, 1),
		remoteQueues: make(map[uint64]*remoteQueue), proxies: make(map[uint64]*proxy), sentRecords: make(map[uint64]*Delivery),
	}
}

func (conn *peerConn) lost() error { return unreachableError(conn.peer.number) }

// run returns why the connection has ended, once nothing of it is left.
func (conn *peerConn) run() error {
	conn.Start()
	err := conn.greet()
	if err == nil {
		err = conn.serve()
	}
	conn.End(err)
	conn.peer.silence.Store(disconnected)
	conn.endOneWay()
	conn.cluster.dismiss(conn)
	conn.endRemoteQueues()
	conn.endProxies()
	conn.endExclusiveQueues()
	defer conn.releaseUnconcluded()
	return conn.Wait()
}

func (conn *peerConn) serve() error {
	conn.client = conn.broker.ownClient(conn.Context(), conn)
	defer conn.client.Close(nil)
	defer conn.runDeferred()
	defer conn.cluster.resume(anyPause) // whoever would end it may be gone
	if _, err := conn.client.join(conn.peer.outbox, ConsumerOptions{Encoder: outboxSender{conn}, AckAll: true}, nil); err != nil {
		return err
	}
	conn.Go(conn.flush)
	conn.Go(conn.syncPeriodically)
	for runDeferred := conn.runDeferred; ; {
		f, err := conn.Read(runDeferred)
		if err == nil {
			err = conn.handle(f)
		}
		if err != nil {
			return err
		}
	}
}

// runDeferred does what the reader has gathered since it last had to wait.
func (conn *peerConn) runDeferred() {
	for _, q := range conn.filled {
		q.mu.Lock()
		q.dispatchLocked(&conn.later)
		q.mu.Unlock()
	}
	clear(conn.filled)
	conn.filled = conn.filled[:0]
	conn.broker.finish(&conn.later)
	conn.client.Flush()
}

func (conn *peerConn) handle(f rpc.Frame) (err error) {
	if f.IsProcedure() {
		conn.broker.runDeferred(&conn.later) // earlier acks take effect first
		conn.cluster.procedures.Serve(conn.Conn, f, caller{conn.Context(), conn.peer.number, conn})
		return nil
	}
	r := binenc.NewReader(f.Payload)
	switch f.Kind {
	case frameFlushed:
		conn.onFlushed()
	case frameReady:
		conn.onReady()
	case frameInterest:
		conn.learn(r, false)
	case framePrepare:
		conn.onPrepare(f.Number, r)
	case frameConclude:
		conn.onConclude(f.Number, r)
	case frameSync:
		conn.broker.runDeferred(&conn.later) // the acks that it is to cover
		conn.Answer(f, conn.onSync)
	case frameSynced:
		conn.onSynced(journal.Seq(f.Number))
	case frameOneWay:
		conn.onOneWay(f.Number, r, len(f.Payload))
	case frameOneWayCredit:
		conn.onOneWayCredit(f.Number)
	case frameOneWayHold:
		conn.onOneWayHold(f.Number, r)
	case frameRecall:
		conn.onRecall(f.Number, r)
	case frameOutboxRecord:
		err = conn.onOutboxRecord(f.Number, r)
	case frameReceipt:
		conn.onReceipt(f.Number, r)
	case frameDelivery:
		conn.onDelivery(f.Number, r)
	case frameReport:
		conn.onReport(f.Number, r)
	case frameEvicted:
		conn.onEvicted(f.Number, r)
	case frameArrival:
		conn.onArrival(r)
	default:
		err = fmt.Errorf("%w frame of kind %d", ErrInvalid, f.Kind)
	}
	if err != nil {
		return err
	}
	return r.Err()
}

// awaitQuiet returns once the connection owes the peer nothing and its consumers' last acks are in, or it has ended.
func (conn *peerConn) awaitQuiet(ctx context.Context) {
	for ctx.Err() == nil && !conn.Ended() {
		idle := conn.unreported.Load() == 0 && conn.Idle() && !conn.peer.hasPrepared()
		conn.mu.Lock()
		idle = idle && len(conn.sentRecords)+len(conn.proxies) == 0
		conn.mu.Unlock()
		if idle {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
