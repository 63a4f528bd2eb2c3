package core

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/sendqueue"
	"bridge/core/internal/subqueue"
	"bridge/internal/binenc"
)

// A remoteQueue stands for another partition's queue before one consumer. There a proxy takes
// messages in the consumer's place. Here they wait in a small Queue for the pre-write check, and
// whatever ends one is only reported back, so that every rule is applied where the queue lives.
type remoteQueue struct {
	conn     *peerConn
	queue    *Queue // it has the proxy's number as its id, and its lock guards the rest
	consumer *Consumer
	origin   uint64 // the id of the queue that it stands for

	attached bool // only from then on is the proxy sure to hear a report

	// These are yet to be reported.
	settled  []remoteSettlement
	owed     int64 // bytes of credit
	recalled bool  // all that is not on the wire was given back
	ended    bool  // nothing more will be
}

// A remoteSettlement is what became of a message in a remote queue.
type remoteSettlement struct {
	id      uint64
	outcome outcome
	detail  string
}

func (cl *cluster) consume(c *Client, a attachment, o ConsumerOptions) (*Consumer, error) {
	if cl.broker.IsHome(a.Queue) {
		return c.consume(a, o)
	}
	k, err := c.attach(a, o)
	if errors.Is(err, ErrUnavailable) {
		c.Evict(err) // as it would be a moment later; an adapter that resumes a stored subscription has nobody to tell
	}
	return k, err
}

// attach returns a consumer of a queue in another partition.
func (c *Client) attach(a attachment, o ConsumerOptions) (*Consumer, error) {
	b := c.broker
	conn, err := b.cluster.reach(c.conn.Context, b.home(a.Queue))
	if err != nil {
		return nil, err
	}
	of := kind.Named
	if a.Backlog != nil {
		of = kind.Backlog
	}
	q := b.newQueue(b.ids.Next(), record.Queue{Kind: of, Name: a.Queue}, false)
	k := c.newQueueConsumer(q, o)
	q.addConsumerLocked(k)
	q.policy, q.remote = policy.Queue{Policy: Policy{WhenFull: DropOldest}}.Shared(), &remoteQueue{conn: conn, queue: q, consumer: k}
	if err := c.remember(k); err != nil {
		return nil, err
	}
	request := proxyRequest{
		Of: a, Credit: k.credit(), Selector: o.Selector, SkipOrigin: o.SkipOrigin,
		Exclusive: o.Exclusive, Sole: o.Sole, Priority: o.Priority, Pull: o.Pull, Existing: o.Existing,
	}
	for _, other := range c.openConsumers() {
		if other != k && other.remote() != nil {
			request.Siblings++
		}
	}
	conn.mu.Lock()
	conn.remoteQueues[q.id] = q.remote
	conn.mu.Unlock()
	q.remote.origin, err = attachProxy.over(conn, request)
	q.withLock(func(*deferredWork) {
		q.remote.attached = true
		q.remote.reportLocked()
	})
	if err != nil {
		k.Close()
		return nil, err
	}
	return k, nil
}

// credit returns how much a remote queue's consumer may be sent.
func (k *Consumer) credit() credit {
	c := credit{Proxy: k.currentQueue().id, Prefetch: int(k.prefetch.Load())}
	if k.needsAck(ExactlyOnce) {
		c.Prefetch = k.client.sendQueue.Tightest(c.Prefetch, k.window())
	}
	return c
}

// remote returns nil unless the consumer's queue is in another partition.
func (k *Consumer) remote() *remoteQueue {
	if q := k.currentQueue(); q != nil {
		return q.remote
	}
	return nil
}

// check cancels the consumer unless err is nil, for calls that cannot return it.
func (m *remoteQueue) check(err error) {
	if err != nil {
		m.consumer.cancel(err)
	}
}

func (m *remoteQueue) tune() {
	_, err := tuneProxy.over(m.conn, m.consumer.credit())
	m.check(err)
}

func (conn *peerConn) remoteQueue(number uint64) *remoteQueue {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	return conn.remoteQueues[number]
}

func (conn *peerConn) onDelivery(number uint64, r *binenc.Reader) {
	en := entrylist.Entry{Deadline: Instant(r.Int()), Flags: entrylist.Flags(r.Byte()) & remoteFlags, Size: uint32(r.Uint())}
	en.Failures = uint16(r.Uint())
	en.Message = readPublished(r)
	en.ID = en.Message.ID
	m := conn.remoteQueue(number)
	if m == nil || r.Err() != nil {
		return
	}
	q, c := m.queue, subqueue.Class{Priority: en.Message.Priority}
	q.mu.Lock()
	defer q.mu.Unlock()
	if m.consumer.stopped {
		return // the proxy takes it back when it hears of that
	}
	conn.broker.memory.Hold(en.Message)
	m.owed += sendqueue.OfferedBytes(en.Size)
	q.admitLocked(c, &en, &conn.later)
	q.placeLocked(c, en, 0, &conn.later)
	if n := len(conn.filled); n == 0 || conn.filled[n-1] != q {
		conn.filled = append(conn.filled, q)
	}
}

// onRecall gives back, for a purge, all that is not on the wire.
func (conn *peerConn) onRecall(call uint64, r *binenc.Reader) {
	if m := conn.remoteQueue(r.Uint()); m != nil {
		m.queue.withLock(func(later *deferredWork) {
			m.queue.recallAllLocked(m.consumer, later)
			m.giveBackLocked(later)
			m.attached = true // or its proxy could not have asked
			m.reportLocked()
		})
	}
	conn.Reply(call, nil, nil)
}

func (conn *peerConn) onEvicted(number uint64, r *binenc.Reader) {
	if reason, m := readError(r), conn.remoteQueue(number); m != nil {
		conn.Go(func() { m.check(reason) })
	}
}

func (conn *peerConn) endRemoteQueues() {
	conn.mu.Lock()
	queues := slices.Collect(maps.Values(conn.remoteQueues))
	conn.mu.Unlock()
	for _, m := range queues {
		m.check(fmt.Errorf("consuming queue %.200q: %w", m.queue.name, conn.lost()))
	}
}

// endLocked lets go of an entry that is in no list, and notes its outcome for the next report.
func (m *remoteQueue) endLocked(c subqueue.Class, en entrylist.Entry, o outcome, detail string, later *deferredWork) {
	m.queue.discardLocked(c, &en, later)
	if o != handedOver {
		m.settled = append(m.settled, remoteSettlement{en.ID, o, detail})
	}
}

func (m *remoteQueue) notePendingLocked(id uint64) {
	m.settled = append(m.settled, remoteSettlement{id: id, outcome: ackDeferred})
}

// giveBackLocked lets go of all that waits. The proxy learns which those were from what is still held.
func (m *remoteQueue) giveBackLocked(later *deferredWork) {
	q := m.queue
	for c, en := range q.waiting.TakeAllReady(func(entrylist.Flags) bool { return false }) {
		q.discardLocked(c, &en, later)
	}
	m.recalled = true
}

// reportLocked tells the proxy what has happened since the last time, all in one frame.
func (m *remoteQueue) reportLocked() {
	if !m.attached || m.ended {
		return
	}
	k, conn := m.consumer, m.conn
	var credit int64
	if m.queue.waiting.Ready() == 0 {
		credit, m.owed = m.owed, 0
	}
	over := k.stopped && k.held.length == 0
	if credit == 0 && len(m.settled) == 0 && !m.recalled && !over {
		return
	}
	conn.Send(frameReport, m.queue.id, func(w *binenc.Writer) {
		w.Flags(m.recalled, k.stopped, over)
		w.Int(credit)
		w.Count(len(m.settled))
		for _, s := range m.settled {
			w.Uint(s.id)
			w.Byte(byte(s.outcome))
			w.Text(s.detail)
		}
		for d := k.held.first; m.recalled && d != nil; d = d.next {
			w.Uint(d.entry.ID)
		}
	})
	if len(m.settled) > 0 || k.stopped {
		k.client.notePendingSync(conn.newPendingSync(everything))
	}
	m.settled, m.recalled, m.ended = m.settled[:0], false, over
	if over {
		m.queue.alarm.Stop()
		conn.mu.Lock()
		delete(conn.remoteQueues, m.queue.id)
		conn.mu.Unlock()
	}
}

// remoteFlags are those that an entry keeps in another partition.
const remoteFlags = entrylist.GuaranteeFlags | entrylist.Retained | entrylist.Replayed | entrylist.Delivered
