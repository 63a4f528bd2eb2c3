// Package relay carries connections from a standby to the owner over core NATS.
//
// NATS keeps the order of messages but may drop them, and it has no
// back-pressure. So a session numbers its frames and ends at the first gap, and
// both the session and each of its connections send only what they have credit for.
package relay

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	frameBytes    = 64 << 10  // the most data in a frame
	connWindow    = 256 << 10 // what a connection's reader may leave unread
	sessionWindow = 2 << 20   // what may be under way in NATS, which drops a peer that falls far behind

	heartbeat = 500 * time.Millisecond

	// How long each end bears silence. The owner gives up first, or what a client
	// sent by a standby that was cut off could arrive after what it has sent since.
	ownerTimeout   = 3 * time.Second
	standbyTimeout = 5 * time.Second
)

// A frame is its number, its kind and its connection's id, and then a payload.
const headerBytes = 8 + 1 + 8

type kind byte

const (
	// Of a connection.
	kindOpen kind = iota + 1 // the payload is the greeting
	kindAccept
	kindData
	kindCredit // the payload is a count of bytes
	kindFinish // no more data will come
	kindClose

	// Of the session.
	kindReceived // credit for the session, and the heartbeat
	kindEnd      // it has no number
)

var errLost = errors.New("the relay between the nodes was lost")

// A Session is the path between one standby and one owner.
type Session struct {
	nc         *nats.Conn
	peer       string                         // the subject that it sends to
	handle     func(c *Conn, greeting []byte) // on the owner; it must not block
	ended      chan struct{}
	heartbeats sync.WaitGroup

	mu                 sync.Mutex // also guards its connections
	conns              map[uint64]*Conn
	lastID             uint64
	sent, received     uint64 // frames
	lastSeen           time.Time
	credit, unreported int
	awaitingCredit     map[*Conn]struct{} // they wait for credit
	frame              []byte
}

func newSession(nc *nats.Conn, peer string, handle func(*Conn, []byte)) *Session {
	return &Session{
		nc: nc, peer: peer, handle: handle, ended: make(chan struct{}), lastSeen: time.Now(), credit: sessionWindow,
		conns: make(map[uint64]*Conn), awaitingCredit: make(map[*Conn]struct{}),
	}
}

func toOwner(address, session string) string   { return address + ".in." + session }
func toStandby(address, session string) string { return address + ".out." + session }

// Dial begins a session with the Listener at address.
func Dial(nc *nats.Conn, address string) (*Session, error) {
	id := rand.Text()
	s := newSession(nc, toOwner(address, id), nil)
	sub, err := subscribe(nc, toStandby(address, id), func(m *nats.Msg) { s.receive(m.Data) })
	if err != nil {
		return nil, err
	}
	s.heartbeats.Go(func() {
		s.sendHeartbeats()
		_ = sub.Unsubscribe() // fails only if the connection to NATS is gone
	})
	return s, nil
}

func subscribe(nc *nats.Conn, subject string, receive nats.MsgHandler) (*nats.Subscription, error) {
	sub, err := nc.Subscribe(subject, receive)
	if err != nil {
		return nil, err
	}
	return sub, sub.SetPendingLimits(-1, -1) // the windows are the bound
}

// Open returns a connection once the owner has accepted it.
func (s *Session) Open(ctx context.Context, greeting []byte) (*Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Ended() {
		return nil, errLost
	}
	s.lastID++
	c := s.addLocked(s.lastID)
	s.sendLocked(kindOpen, c.id, greeting)
	defer context.AfterFunc(ctx, c.wake)()
	for !c.accepted && c.gone.Err() == nil && ctx.Err() == nil {
		c.changed.Wait()
	}
	if !c.accepted {
		c.closeLocked()
		return nil, errLost
	}
	return c, nil
}

// Ended reports whether the session is over.
func (s *Session) Ended() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// Close ends the session. Its connections can still read what has arrived.
func (s *Session) Close() {
	s.mu.Lock()
	s.endLocked()
	s.mu.Unlock()
	s.heartbeats.Wait()
}

// sendHeartbeats runs until the session ends. Its frames also reveal the loss of the last one before them.
func (s *Session) sendHeartbeats() {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-s.ended:
			return
		case <-ticker.C:
		}
		s.mu.Lock()
		s.acknowledgeLocked()
		if s.silentLocked() {
			s.endLocked()
		}
		s.mu.Unlock()
	}
}

func (s *Session) receive(frame []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received++
	if s.Ended() || s.silentLocked() || numberOf(frame) != s.received {
		s.endLocked()
		return
	}
	s.lastSeen = time.Now()
	k, id, payload := kind(frame[8]), binary.BigEndian.Uint64(frame[9:]), frame[headerBytes:]
	if k == kindData {
		s.unreported += len(payload)
		if s.unreported >= sessionWindow/4 {
			s.acknowledgeLocked()
		}
	}
	switch c := s.conns[id]; {
	case k == kindReceived:
		s.credit += countOf(payload)
		for c := range s.awaitingCredit {
			c.changed.Broadcast()
		}
		clear(s.awaitingCredit)
	case k == kindOpen && s.handle != nil:
		s.handle(s.addLocked(id), payload)
	case c != nil:
		c.receiveLocked(k, payload)
	}
}

func (s *Session) sendLocked(k kind, id uint64, payload []byte) {
	if s.Ended() {
		return
	}
	s.sent++
	s.frame = append(appendHeader(s.frame[:0], s.sent, k, id), payload...)
	if s.nc.Publish(s.peer, s.frame) != nil {
		s.endLocked()
	}
}

func (s *Session) silentLocked() bool {
	if s.handle != nil {
		return time.Since(s.lastSeen) > ownerTimeout
	}
	return time.Since(s.lastSeen) > standbyTimeout
}

func (s *Session) acknowledgeLocked() {
	s.sendLocked(kindReceived, 0, binary.AppendUvarint(nil, uint64(s.unreported)))
	s.unreported = 0
}

func (s *Session) endLocked() {
	if s.Ended() {
		return
	}
	close(s.ended)
	sendEnd(s.nc, s.peer)
	for _, c := range s.conns {
		c.lost = !c.finished
		c.receiveLocked(kindClose, nil)
	}
}

func sendEnd(nc *nats.Conn, peer string) {
	_ = nc.Publish(peer, appendHeader(nil, 0, kindEnd, 0)) // if it is lost, the silence tells
}

func appendHeader(b []byte, number uint64, k kind, id uint64) []byte {
	return binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(b, number), byte(k)), id)
}

// numberOf returns a frame's number, or 0 for one that ends its session.
func numberOf(frame []byte) uint64 {
	if len(frame) < headerBytes {
		return 0
	}
	return binary.BigEndian.Uint64(frame)
}

func countOf(payload []byte) int {
	n, _ := binary.Uvarint(payload)
	return int(min(n, sessionWindow))
}
