package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"bridge/core/internal/message"
	"bridge/core/internal/rpc"
	"bridge/core/internal/sendqueue"
	"bridge/internal/binenc"
)

// A proxy consumes a queue for a consumer in another partition, whose remote queue reports back.
// Its deliveries count as on the wire, but a purge or the consumer's end still recalls those that are not.
type proxy struct {
	conn     *peerConn
	number   uint64
	client   *Client
	consumer *Consumer
	held     map[uint64]*Delivery // by message; the queue's lock guards it
}

func (k *Consumer) isProxy() bool { return k.client.proxy() != nil }

// holdLocked lets reports find a delivery. Like forgetLocked, it does nothing for a nil proxy.
func (p *proxy) holdLocked(d *Delivery) {
	if p != nil {
		p.held[d.entry.ID] = d
	}
}

func (p *proxy) forgetLocked(d *Delivery) {
	if p != nil {
		delete(p.held, d.entry.ID)
	}
}

// mostSharers bounds how far a proxy's credit in bytes shrinks. Each has an outbox of its own, and
// nothing pages what waits in a remote queue, so each further one of a client gets a smaller part.
const mostSharers = 31

// A proxyRequest asks for a proxy, with those of its consumer's options that the queue applies.
type proxyRequest struct {
	Of         attachment
	Credit     credit
	Selector   string
	SkipOrigin string
	Exclusive  bool
	Sole       bool
	Priority   int
	Pull       bool
	Existing   bool
	Siblings   int // the other remote queues that its client has
}

// A credit is the most unsettled deliveries that a proxy may hold.
type credit struct {
	Proxy    uint64
	Prefetch int
}

func (conn *peerConn) addProxy(p *proxy) error {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if conn.Ended() {
		return conn.lost()
	}
	conn.proxies[p.number] = p
	return nil
}

func (conn *peerConn) proxy(number uint64) *proxy {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.proxies[number]
}

// Encode keeps the delivery counted as offered until the remote queue reports, since the connection takes any amount.
func (p *proxy) Encode(out *Buffer, d *Delivery) error {
	p.client.sendQueue.AddOffered(sendqueue.OfferedBytes(d.entry.Size))
	w := binenc.Writer{B: out.B}
	rpc.AppendFrame(&w, frameDelivery, p.number, func(w *binenc.Writer) {
		w.Int(int64(d.entry.Deadline))
		w.Byte(byte(d.entry.Flags))
		w.Uint(uint64(d.entry.Size))
		w.Uint(uint64(d.entry.Failures))
		w.Uint(d.entry.ID) // that of a replayed message differs from its own
		message.Write(w, d.Message())
	})
	out.B = w.B
	return nil
}

// delivery returns nil if the proxy, which may be nil too, holds none of that message.
func (p *proxy) delivery(id uint64) *Delivery {
	if p == nil {
		return nil
	}
	q := p.consumer.currentQueue()
	q.mu.Lock()
	defer q.mu.Unlock()
	return p.held[id]
}

func (conn *peerConn) onReport(number uint64, r *binenc.Reader) {
	p, later := conn.proxy(number), &conn.later
	if p == nil {
		return
	}
	var recalled, stopped, over bool
	r.Flags(&recalled, &stopped, &over)
	later.resumeIf(p.client.sendQueue.AddOffered(-r.Int()), p.client)

	k, q := p.consumer, p.consumer.currentQueue()
	q.mu.Lock()
	if stopped {
		q.stopLocked(k, later)
	}
	for range r.Count() {
		id, o, detail := r.Uint(), outcome(r.Byte()), r.Text()
		if d := p.held[id]; d != nil {
			q.settleLocked(settlement{d, o, detail}, later)
		}
	}
	if recalled {
		p.takeBackAllButLocked(r, later)
	}
	q.dispatchLocked(later)
	q.mu.Unlock()
	if stopped {
		q.deleteIfSpent()
	}
	if over {
		conn.Go(p.close)
	}
}

// takeBackAllButLocked ends the deliveries that the remote queue does not hold on the wire. The queue's lock is held.
func (p *proxy) takeBackAllButLocked(ids *binenc.Reader, later *deferredWork) {
	onTheWire := make(map[uint64]bool)
	for ids.More() {
		onTheWire[ids.Uint()] = true
	}
	for d := range p.consumer.held.all {
		if !onTheWire[d.entry.ID] {
			d.queue.settleLocked(settlement{delivery: d, outcome: unsent}, later)
		}
	}
}

// recall returns once the queue's remote queues have given back all that is not on the wire.
// The queue offers nothing meanwhile, and the caller holds no lock.
func (*cluster) recall(q *Queue) (err error) {
	var calls []rpc.Call
	q.mu.Lock()
	consumers := q.router.Consumers()
	q.mu.Unlock()
	for _, k := range consumers {
		if p := k.client.proxy(); p != nil {
			calls = append(calls, p.recall())
		}
	}
	for _, c := range calls {
		if _, failure := c.Await(); failure != nil {
			err = cmp.Or(err, fmt.Errorf("a consumer may still get what waited for it: %w", failure))
		}
	}
	return err
}

// recall follows every delivery that has passed the proxy's pre-write check.
func (p *proxy) recall() rpc.Call {
	p.client.sendQueue.AwaitIdle(p.client.wake, false)
	return p.conn.Call(frameRecall, func(w *binenc.Writer) { w.Uint(p.number) })
}

func (p *proxy) evict(reason error) {
	p.conn.Send(frameEvicted, p.number, func(w *binenc.Writer) { writeError(w, reason) })
}

// close gives back what the proxy holds. None of it counts as a failure, as at a restart.
func (p *proxy) close() {
	p.conn.mu.Lock()
	delete(p.conn.proxies, p.number)
	p.conn.mu.Unlock()
	p.client.Close(nil)
}

func (conn *peerConn) endProxies() {
	conn.mu.Lock()
	proxies := slices.Collect(maps.Values(conn.proxies))
	conn.mu.Unlock()
	for _, p := range proxies {
		p.consumer.stop() // all first, or one's deliveries could go to the next
	}
	for _, p := range proxies {
		p.close()
	}
}

// attachProxyHere returns the id of the queue.
func (cl *cluster) attachProxyHere(from caller, a proxyRequest) (uint64, error) {
	b := cl.broker
	conn := from.conn
	p := &proxy{conn: conn, number: a.Credit.Proxy, held: make(map[uint64]*Delivery)}
	var err error
	if p.client, err = b.Connect(ClientInfo{Name: "proxy", Trusted: true, Hidden: true}, conn, p.evict); err != nil {
		return 0, unreachableError(b.partition)
	}
	p.client.cluster.proxy, p.client.sendQueue.Sharers = p, int32(min(a.Siblings, mostSharers))
	options := ConsumerOptions{Encoder: p, AckAll: true, Prefetch: a.Credit.Prefetch, Selector: a.Selector, SkipOrigin: a.SkipOrigin, Exclusive: a.Exclusive}
	options.Sole, options.Priority, options.Pull, options.Existing = a.Sole, a.Priority, a.Pull, a.Existing
	p.client.HoldDeliveries(func() { // nothing may be sent before reports can find it
		if p.consumer, err = p.client.consume(a.Of, options); err == nil {
			err = conn.addProxy(p)
		}
	})
	if err == nil && a.Of.Backlog != nil {
		err = b.Sync(from)
	}
	if err != nil {
		p.close()
		return 0, err
	}
	return p.consumer.currentQueue().id, nil
}

func (cl *cluster) tuneProxyHere(from caller, c credit) (nothing, error) {
	if p := from.conn.proxy(c.Proxy); p != nil {
		p.consumer.SetPrefetch(c.Prefetch)
	}
	return nothing{}, nil
}
