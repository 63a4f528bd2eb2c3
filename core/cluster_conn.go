package core

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"bridge/internal/binenc"
)

// The kinds of frame, and what their number is. Nodes of two releases meet in an upgrade: only append.
const (
	frameHello byte = iota + 1
	frameFlushed
	frameReady
	frameInterest

	frameReply    // a call; the payload starts with an error
	frameAsk      // a call
	framePrepare  // a call
	frameConclude // a call
	frameSync     // a call
	frameRecall   // a call

	frameOutboxRecord // an outbox record
	frameReceipt      // an outbox record

	frameDelivery // a proxy
	frameReport   // a proxy
	frameEvicted  // a proxy

	frameArrival
)

// A peerConn is one connection between two partitions. Frames take effect in the
// order in which they were sent, except for calls that may wait, which each get a goroutine.
// All that is sent is bounded by somebody's credit, so sending never blocks.
type peerConn struct {
	broker  *Broker
	cluster *cluster
	peer    *peer
	stream  io.ReadWriteCloser
	in      *bufio.Reader
	ctx     context.Context
	end     context.CancelCauseFunc
	up      atomic.Bool
	tasks   sync.WaitGroup
	busy    atomic.Int32  // calls that are being answered
	wanted  chan struct{} // asks the writer to write

	statsAtConnect Stats

	syncWanted     chan struct{} // says that there is a new pending sync
	round, settled atomic.Uint64 // the pending syncs of the rounds before settled are synced

	// These belong to the reader.
	later  deferredWork
	filled []*Queue // remote queues that have yet to offer what has come
	client *Client  // sends the outbox, and the receipts for the peer's

	mu           sync.Mutex // taken last of all locks
	out          binenc.Writer
	counted      int64 // of out, in the memory in use
	writing      bool
	calls        map[uint64]chan *binenc.Reader
	numbers      uint64
	remoteQueues map[uint64]*remoteQueue
	proxies      map[uint64]*proxy
	sentRecords  map[uint64]*Delivery // that are on their way
}

func newPeerConn(cl *cluster, p *peer, stream io.ReadWriteCloser) *peerConn {
	conn := &peerConn{
		broker: cl.broker, cluster: cl, peer: p, stream: stream, in: bufio.NewReaderSize(stream, writeBytes), wanted: make(chan struct{}, 1),
		calls: make(map[uint64]chan *binenc.Reader), remoteQueues: make(map[uint64]*remoteQueue), proxies: make(map[uint64]*proxy),
		sentRecords: make(map[uint64]*Delivery), syncWanted: make(chan struct{}, 1),
	}
	conn.statsAtConnect = cl.broker.localStats()
	conn.ctx, conn.end = context.WithCancelCause(context.Background())
	return conn
}

func (conn *peerConn) lost() error { return unreachableError(conn.peer.number) }

// run returns why the connection has ended, once nothing of it is left.
func (conn *peerConn) run() error {
	conn.tasks.Go(conn.write)
	conn.tasks.Go(func() {
		<-conn.ctx.Done()
		_ = conn.stream.Close() // which ends the reader and the writer
	})
	err := conn.greet()
	if err == nil {
		err = conn.serve()
	}
	conn.end(err)
	conn.broker.topics.dismiss(conn)
	conn.endRemoteQueues()
	conn.endProxies()
	conn.tasks.Wait()
	conn.peer.dropPrepared(true)
	conn.mu.Lock()
	conn.broker.memory.Free(conn.counted) // nothing is added once the connection has ended
	conn.mu.Unlock()
	return context.Cause(conn.ctx)
}

func (conn *peerConn) serve() error {
	conn.client = conn.broker.ownClient(conn.ctx, conn)
	defer conn.client.Close(nil)
	defer conn.runDeferred()
	defer conn.cluster.resume(anyPause) // whoever would end it may be gone
	if _, err := conn.client.join(conn.peer.outbox, ConsumerOptions{Encoder: outboxSender{conn}, AckAll: true}, nil); err != nil {
		return err
	}
	conn.tasks.Go(conn.flush)
	conn.tasks.Go(conn.syncPeriodically)
	for {
		if !binenc.Arrived(conn.in) {
			conn.runDeferred()
		}
		f, err := binenc.ReadFrame(conn.in)
		if err == nil {
			err = conn.handle(f)
		}
		if err != nil {
			return err
		}
	}
}

// ownClient returns a client that nobody sees, and that outlasts Stop.
func (b *Broker) ownClient(ctx context.Context, w io.Writer) *Client {
	c := &Client{broker: b, id: b.nextID(), info: ClientInfo{Name: "peer", Trusted: true, Hidden: true}, w: w, traffic: new(traffic)}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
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

func (conn *peerConn) handle(f binenc.Frame) (err error) {
	r := binenc.NewReader(f.Payload)
	switch f.Kind {
	case frameFlushed:
		conn.onFlushed()
	case frameReady:
		conn.onReady()
	case frameInterest:
		conn.broker.topics.learn(conn.peer, r, false)
	case frameReply:
		conn.onReply(f.Number, binenc.NewReader(f.Payload))
	case frameAsk:
		conn.answerAside(f, conn.onAsk)
	case framePrepare:
		conn.answerAside(f, conn.onPrepare)
	case frameConclude:
		conn.answerAside(f, conn.onConclude)
	case frameSync:
		conn.answerAside(f, conn.onSync)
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

// send queues a frame. fill may take no lock.
func (conn *peerConn) send(kind byte, number uint64, fill func(*binenc.Writer)) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.ctx.Err() == nil {
		conn.out.Frame(kind, number, fill)
		conn.wakeLocked()
	}
}

// Write queues whole frames, for the writers of the connection's clients.
func (conn *peerConn) Write(frames []byte) (int, error) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.ctx.Err() != nil {
		return 0, conn.lost()
	}
	conn.out.B = append(conn.out.B, frames...)
	conn.wakeLocked()
	return len(frames), nil
}

// wakeLocked follows each addition to t.out. t.mu is held.
func (conn *peerConn) wakeLocked() {
	if grown := int64(len(conn.out.B)) - conn.counted; grown >= countStep {
		conn.counted += grown
		conn.broker.memory.Add(grown)
	}
	select {
	case conn.wanted <- struct{}{}:
	default:
	}
}

func (conn *peerConn) write() {
	var frames []byte
	for {
		conn.mu.Lock()
		frames, conn.out.B = conn.out.B, frames[:0]
		counted := conn.counted
		conn.writing, conn.counted = len(frames) > 0, 0
		conn.mu.Unlock()
		if len(frames) == 0 {
			select {
			case <-conn.wanted:
				continue
			case <-conn.ctx.Done():
				return
			}
		}
		err := conn.broker.checkOwned()
		if err == nil {
			_, err = conn.stream.Write(frames)
		}
		conn.broker.memory.Free(counted)
		if err != nil {
			conn.end(err)
			return
		}
		if cap(frames) > 8*writeBytes {
			frames = nil
		}
	}
}

// awaitQuiet returns once the connection owes the peer nothing and its consumers' last acks are in, or it has ended.
func (conn *peerConn) awaitQuiet(ctx context.Context) {
	for ctx.Err() == nil && conn.ctx.Err() == nil {
		idle := conn.busy.Load() == 0 && !conn.peer.hasPrepared()
		conn.mu.Lock()
		idle = idle && !conn.writing && len(conn.out.B)+len(conn.sentRecords)+len(conn.proxies) == 0
		conn.mu.Unlock()
		if idle {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
