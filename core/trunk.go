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

	frameParcel  // a parcel
	frameReceipt // a parcel

	frameDelivery // a proxy
	frameReport   // a proxy
	frameEvicted  // a proxy

	frameArrival
)

// A trunk is one connection between two partitions. Frames take effect in the
// order in which they were sent, except for calls that may wait, which each get a goroutine.
// All that is sent is bounded by somebody's credit, so sending never blocks.
type trunk struct {
	broker *Broker
	mesh   *mesh
	peer   *peer
	conn   io.ReadWriteCloser
	in     *bufio.Reader
	ctx    context.Context
	end    context.CancelCauseFunc
	up     atomic.Bool
	tasks  sync.WaitGroup
	busy   atomic.Int32  // calls that are being answered
	wanted chan struct{} // asks the writer to write

	statsAtConnect Stats

	owed           chan struct{} // says that there is a new debt
	round, settled atomic.Uint64 // the debts of the rounds before settled are synced

	// These belong to the reader.
	errands errands
	filled  []*Queue // mirrors that have yet to offer what has come
	client  *Client  // sends the outbox, and the receipts for the peer's

	mu      sync.Mutex // taken last of all locks
	out     binenc.Writer
	counted int64 // of out, in the memory in use
	writing bool
	calls   map[uint64]chan *binenc.Reader
	numbers uint64
	mirrors map[uint64]*mirror
	proxies map[uint64]*proxy
	parcels map[uint64]*Delivery // that are on their way
}

func newTrunk(m *mesh, p *peer, conn io.ReadWriteCloser) *trunk {
	t := &trunk{
		broker: m.broker, mesh: m, peer: p, conn: conn, in: bufio.NewReaderSize(conn, writeBytes), wanted: make(chan struct{}, 1),
		calls: make(map[uint64]chan *binenc.Reader), mirrors: make(map[uint64]*mirror), proxies: make(map[uint64]*proxy),
		parcels: make(map[uint64]*Delivery), owed: make(chan struct{}, 1),
	}
	t.statsAtConnect = m.broker.localStats()
	t.ctx, t.end = context.WithCancelCause(context.Background())
	return t
}

func (t *trunk) lost() error { return unreachableError(t.peer.number) }

// run returns why the trunk has ended, once nothing of it is left.
func (t *trunk) run() error {
	t.tasks.Go(t.write)
	t.tasks.Go(func() {
		<-t.ctx.Done()
		_ = t.conn.Close() // which ends the reader and the writer
	})
	err := t.greet()
	if err == nil {
		err = t.serve()
	}
	t.end(err)
	t.broker.topics.dismiss(t)
	t.endMirrors()
	t.endProxies()
	t.tasks.Wait()
	t.peer.dropPrepared(true)
	t.mu.Lock()
	t.broker.memory.Free(t.counted) // nothing is added once the trunk has ended
	t.mu.Unlock()
	return context.Cause(t.ctx)
}

func (t *trunk) serve() error {
	t.client = t.broker.ownClient(t.ctx, t)
	defer t.client.Close(nil)
	defer t.catchUp()
	defer t.mesh.resume(anyPause) // whoever would end it may be gone
	if _, err := t.client.join(t.peer.outbox, ConsumerOptions{Encoder: courier{t}, AckAll: true}, nil); err != nil {
		return err
	}
	t.tasks.Go(t.flush)
	t.tasks.Go(t.settleDebts)
	for {
		if !binenc.Arrived(t.in) {
			t.catchUp()
		}
		f, err := binenc.ReadFrame(t.in)
		if err == nil {
			err = t.handle(f)
		}
		if err != nil {
			return err
		}
	}
}

// ownClient returns a client that nobody sees, and that outlasts Stop.
func (b *Broker) ownClient(ctx context.Context, w io.Writer) *Client {
	c := &Client{broker: b, id: b.nextID(), info: ClientInfo{Name: "trunk", Trusted: true, Hidden: true}, w: w, traffic: new(traffic)}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
}

// catchUp does what the reader has gathered since it last had to wait.
func (t *trunk) catchUp() {
	for _, q := range t.filled {
		q.mu.Lock()
		q.dispatch(&t.errands)
		q.mu.Unlock()
	}
	clear(t.filled)
	t.filled = t.filled[:0]
	t.broker.finish(&t.errands)
	t.client.Flush()
}

func (t *trunk) handle(f binenc.Frame) (err error) {
	r := binenc.NewReader(f.Payload)
	switch f.Kind {
	case frameFlushed:
		t.onFlushed()
	case frameReady:
		t.onReady()
	case frameInterest:
		t.broker.topics.learn(t.peer, r, false)
	case frameReply:
		t.onReply(f.Number, binenc.NewReader(f.Payload))
	case frameAsk:
		t.answerAside(f, t.onAsk)
	case framePrepare:
		t.answerAside(f, t.onPrepare)
	case frameConclude:
		t.answerAside(f, t.onConclude)
	case frameSync:
		t.answerAside(f, t.onSync)
	case frameRecall:
		t.onRecall(f.Number, r)
	case frameParcel:
		err = t.onParcel(f.Number, r)
	case frameReceipt:
		t.onReceipt(f.Number, r)
	case frameDelivery:
		t.onDelivery(f.Number, r)
	case frameReport:
		t.onReport(f.Number, r)
	case frameEvicted:
		t.onEvicted(f.Number, r)
	case frameArrival:
		t.onArrival(r)
	default:
		err = fmt.Errorf("%w frame of kind %d", ErrInvalid, f.Kind)
	}
	if err != nil {
		return err
	}
	return r.Err()
}

// send queues a frame. fill may take no lock.
func (t *trunk) send(kind byte, number uint64, fill func(*binenc.Writer)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil {
		t.out.Frame(kind, number, fill)
		t.wake()
	}
}

// Write queues whole frames, for the writers of the trunk's clients.
func (t *trunk) Write(frames []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return 0, t.lost()
	}
	t.out.B = append(t.out.B, frames...)
	t.wake()
	return len(frames), nil
}

// wake follows each addition to t.out. t.mu is held.
func (t *trunk) wake() {
	if grown := int64(len(t.out.B)) - t.counted; grown >= countStep {
		t.counted += grown
		t.broker.memory.Add(grown)
	}
	select {
	case t.wanted <- struct{}{}:
	default:
	}
}

func (t *trunk) write() {
	var frames []byte
	for {
		t.mu.Lock()
		frames, t.out.B = t.out.B, frames[:0]
		counted := t.counted
		t.writing, t.counted = len(frames) > 0, 0
		t.mu.Unlock()
		if len(frames) == 0 {
			select {
			case <-t.wanted:
				continue
			case <-t.ctx.Done():
				return
			}
		}
		err := t.broker.checkOwned()
		if err == nil {
			_, err = t.conn.Write(frames)
		}
		t.broker.memory.Free(counted)
		if err != nil {
			t.end(err)
			return
		}
		if cap(frames) > 8*writeBytes {
			frames = nil
		}
	}
}

// awaitQuiet returns once the trunk owes the peer nothing and its consumers' last acks are in, or it has ended.
func (t *trunk) awaitQuiet(ctx context.Context) {
	for ctx.Err() == nil && t.ctx.Err() == nil {
		idle := t.busy.Load() == 0 && !t.peer.hasPrepared()
		t.mu.Lock()
		idle = idle && !t.writing && len(t.out.B)+len(t.parcels)+len(t.proxies) == 0
		t.mu.Unlock()
		if idle {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
