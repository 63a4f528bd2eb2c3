package core

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/loss"
	"bridge/core/internal/message"
	"bridge/core/internal/partset"
	"bridge/core/internal/wakeup"
	"bridge/internal/binenc"
)

// A topic's message that is not persistent, and whose publisher is told nothing, needs no two-phase commit if nobody
// can refuse it. It is sent one way, and the other partition's reader hands it to the subscribers there. It also goes
// that way to a partition that is silent, so that the subscribers of a lost node hold up nobody else.
//
// The publishers together stay within a window, for which the other partition gives credit. One of them
// that overfills a subscriber's buffer is held back by itself, as on a single node.

// A oneWaySender sends to one peer, through all its connections.
type oneWaySender struct {
	changed wakeup.Signal

	mu             sync.Mutex // taken before the connection's
	conn           *peerConn  // nil while there is none that takes requests
	stream         message.StreamWriter
	waiting        binenc.Writer
	sent, credited int64          // of all messages so far, their encoded bytes and their message.Overhead
	held           map[uint64]int // by client
}

// publishOneWay is publish for a request that is Quiet. It reports false, and has
// changed nothing, unless m is accepted and needs no two-phase commit.
func (c *Client) publishOneWay(m *Message) bool {
	if m.Guarantee != AtMostOnce || m.Retain || m.Due != 0 || m.To.Queue || c.conn.HasQuota() {
		return false
	}
	c.workMu.Lock()
	w := c.workLocked()
	dest, err := c.checkLocked(w, m)
	if err != nil || !dest.Cluster.OneWay || c.checkTurnLocked() != nil {
		c.workMu.Unlock()
		return false
	}
	stamp(m, &w.deferredWork)
	crowded := c.sendOneWay(dest.Cluster.Partitions&c.broker.cluster.others(), m)
	c.broker.fanOut(dest, m, &w.deferredWork)
	w.count(m)
	full := slices.Clone(w.full)
	c.workMu.Unlock()
	c.pace(full, nil)
	c.paceOneWay(crowded)
	return true
}

// sendOneWay returns those of the partitions for which the client should wait before it sends more.
func (c *Client) sendOneWay(to partset.Set, m *Message) (crowded partset.Set) {
	if partset.Set(c.cluster.sentOneWay.Load())&to != to {
		c.cluster.sentOneWay.Or(uint32(to))
	}
	for partition := range to.All {
		if !c.broker.cluster.peers[partition].sendOneWay(c, m) {
			crowded |= partset.Only(partition)
		}
	}
	return crowded
}

// sendOneWay reports whether there is room for more. If the peer has stopped and the window is full, m is dropped.
func (p *peer) sendOneWay(from *Client, m *Message) (room bool) {
	b, s := from.broker, &p.oneWay
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fullLocked(b) && p.silentFor(backpressure.PublisherWait) {
		b.losses.Dropped("partition "+strconv.Itoa(p.number), loss.SlowConsumer, 1)
		return true
	}
	var bytes int64
	write := func(w *binenc.Writer) {
		before := len(w.B)
		s.stream.Write(w, m)
		bytes = int64(len(w.B) - before)
	}
	if s.conn != nil {
		s.conn.Extend(frameOneWay, from.conn.ID, write)
	} else {
		write(&s.waiting)
		b.memory.Add(bytes)
	}
	s.sent += bytes + message.Overhead
	return s.hasRoomLocked(from)
}

func (s *oneWaySender) fullLocked(b *Broker) bool {
	return s.sent-s.credited >= b.rules.Load().ParkingBytes
}

func (s *oneWaySender) hasRoomLocked(c *Client) bool {
	return !s.fullLocked(c.broker) && s.held[c.conn.ID] == 0
}

// paceOneWay slows a publisher that is too far ahead of some partitions.
func (c *Client) paceOneWay(crowded partset.Set) {
	for partition := range crowded.All {
		c.Flush()
		c.conn.Yield()
		p := c.broker.cluster.peers[partition]
		p.awaitOneWay(c.conn.Context, func() bool { return p.oneWay.hasRoomLocked(c) })
	}
}

// drainOneWay waits until what the client has sent one way has arrived, so that its next connection cannot overtake that.
func (c *Client) drainOneWay() {
	if !c.forwards() {
		return
	}
	for partition := range partset.Set(c.cluster.sentOneWay.Swap(0)).All {
		p := c.broker.cluster.peers[partition]
		s := &p.oneWay
		c.conn.Yield()
		s.mu.Lock()
		sent := s.sent
		s.mu.Unlock()
		p.awaitOneWay(c.conn.Context, func() bool { return s.credited >= sent })
	}
}

// awaitOneWay waits until doneLocked holds, but no longer for a silent peer than a publisher waits for a subscriber.
func (p *peer) awaitOneWay(ctx context.Context, doneLocked func() bool) {
	s := &p.oneWay
	for {
		changed := s.changed.Next()
		s.mu.Lock()
		done, conn := doneLocked(), s.conn
		s.mu.Unlock()
		if done || conn == nil || !conn.awaitUnlessSilent(ctx, changed, backpressure.PublisherWait) {
			return
		}
	}
}

// beginOneWay sends what has waited for a connection, ahead of any request.
func (conn *peerConn) beginOneWay() {
	s := &conn.peer.oneWay
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conn = conn
	if len(s.waiting.B) > 0 {
		conn.Send(frameOneWay, 0, func(w *binenc.Writer) { w.B = append(w.B, s.waiting.B...) })
		s.discardWaitingLocked(conn.broker)
	}
}

func (s *oneWaySender) discardWaitingLocked(b *Broker) {
	b.memory.Free(int64(len(s.waiting.B)))
	s.waiting.B = nil
}

// endOneWay gives up what was on its way. It is lost with the partition's other messages that are not persistent.
func (conn *peerConn) endOneWay() {
	s := &conn.peer.oneWay
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.conn == conn {
		s.conn, s.stream, s.credited, s.held = nil, message.StreamWriter{}, s.sent, nil
		s.changed.Fire()
	}
}

// closeOneWay follows the end of the last connection.
func (p *peer) closeOneWay(b *Broker) {
	p.oneWay.mu.Lock()
	defer p.oneWay.mu.Unlock()
	p.oneWay.discardWaitingLocked(b)
}

// onOneWay delivers messages of one of the peer's clients.
func (conn *peerConn) onOneWay(client uint64, r *binenc.Reader, bytes int) {
	b, later := conn.broker, &conn.later
	var p plan
	credit := uint64(bytes)
	for r.More() {
		m := conn.oneWayIn.Read(r)
		if r.Err() != nil {
			return
		}
		credit += message.Overhead
		if dest, err := p.lookUp(b, m.To); err == nil && dest.Cluster.Direct && !m.Retain {
			b.fanOut(dest, m, later)
		} else {
			b.commitReserved(&p, &Tx{sends: []send{{message: m, part: &partTarget{source: true}}}, cluster: txCluster{placed: true}}, later)
		}
	}
	conn.Send(frameOneWayCredit, credit, nil)

	if wait := b.pacing(later); wait != nil {
		conn.Send(frameOneWayHold, client, func(w *binenc.Writer) { w.Int(+1) })
		conn.Go(func() {
			wait(conn.Context())
			conn.Send(frameOneWayHold, client, func(w *binenc.Writer) { w.Int(-1) })
		})
	}
}

func (conn *peerConn) onOneWayCredit(credit uint64) {
	s := &conn.peer.oneWay
	conn.peer.silence.Store(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.credited += int64(credit)
	s.changed.Fire()
}

func (conn *peerConn) onOneWayHold(client uint64, r *binenc.Reader) {
	s := &conn.peer.oneWay
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held == nil {
		s.held = make(map[uint64]int)
	}
	s.held[client] += int(r.Int())
	if s.held[client] == 0 {
		delete(s.held, client)
		s.changed.Fire()
	}
}
