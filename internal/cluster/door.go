package cluster

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"bridge/internal/cluster/relay"
)

// failoverWait is how long a new connection waits for an owner.
const failoverWait = 15 * time.Second

// Anywhere stands for a partition where any will do.
const Anywhere = -1

// An Arrival says where a client came in.
type Arrival struct {
	Door        string         `json:"door"` // which of the owner's listeners is to serve it
	Listener    netip.AddrPort `json:"listener"`
	Remote      netip.AddrPort `json:"remote"`
	Certificate []byte         `json:"certificate,omitempty"` // the client's, if this node has verified one
	From        int            `json:"from,omitempty"`        // of a trunk: the partition at its other end
}

func (a Arrival) fromClient() bool { return a.Door != trunkDoor && a.Door != backupDoor }

func relayAddress(term string) string { return "bridge.relay." + term }

// Serve brings a client to a partition's owner, with the bytes that were read of it first.
// It returns when the connection has ended.
func (n *Node) Serve(partition int, a Arrival, first []byte, client net.Conn) {
	local := newGuest(client, a)
	local.first = first
	switch relayed, err := n.reach(n.stopping, partition, local, serving); {
	case err != nil:
		n.log.Info("connection refused", "remote", a.Remote.String(), "reason", err)
	case relayed != nil:
		_, _ = relayed.Write(first) // Carry finds out what went wrong
		relayed.Carry(client)
	default:
		<-local.closed
	}
}

// Dial returns a connection to a door of a partition's owner.
func (n *Node) Dial(ctx context.Context, partition int, a Arrival) (net.Conn, error) {
	return n.seats[partition].dial(ctx, a, serving)
}

func (s *seat) dial(ctx context.Context, a Arrival, at stage) (net.Conn, error) {
	near, far := net.Pipe()
	switch relayed, err := s.node.reach(ctx, s.number, newGuest(far, a), at); {
	case err != nil:
		return nil, err
	case relayed != nil:
		return relayed, nil
	default:
		return near, nil
	}
}

// reach hands g to this node's term, or else opens a connection to the owner's, once that has come far enough.
// It reads nothing from g, so it can try one owner after another.
func (n *Node) reach(ctx context.Context, partition int, g *guest, at stage) (*relay.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, failoverWait)
	defer cancel()
	greeting, _ := json.Marshal(g.arrival) // it has nothing that could fail
	for ; ctx.Err() == nil && n.stopping.Err() == nil; pause(ctx, retryPause) {
		s := n.seatFor(partition)
		t, seen := s.owner()
		if t != nil && stage(t.stage.Load()) >= at && t.admit(g) {
			return nil, nil //nolint:nilnil // it needs no relay
		}
		if t != nil || !seen.reached(at) {
			continue
		}
		if session, err := s.sessionWith(seen.Term); err == nil {
			if conn, err := session.Open(ctx, greeting); err == nil {
				return conn, nil
			}
		}
	}
	return nil, errNoOwner
}

// seatFor picks for Anywhere: among the node's own partitions in turn, or else among all.
func (n *Node) seatFor(partition int) *seat {
	if partition != Anywhere {
		return n.seats[partition]
	}
	choice := slices.DeleteFunc(slices.Clone(n.seats), func(s *seat) bool {
		t, _ := s.owner()
		return t == nil || t.leaving.Err() != nil
	})
	if len(choice) == 0 {
		choice = n.seats
	}
	return choice[n.turn.Add(1)%uint64(len(choice))]
}

func (s *seat) sessionWith(term string) (_ *relay.Session, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.node.stopping.Err(); err != nil {
		return nil, err
	}
	if s.session != nil {
		if s.sessionTerm == term && !s.session.Ended() {
			return s.session, nil
		}
		s.session.Close()
	}
	s.session, err = relay.Dial(s.node.relays, relayAddress(term))
	s.sessionTerm = term
	return s.session, err
}

// dropSessionUnless ends the connections to an owner that is one no longer.
func (s *seat) dropSessionUnless(seen sighting) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.session != nil && (seen.Term != s.sessionTerm || !seen.reached(open)) {
		s.session.Close()
		s.session = nil
	}
}

// Listen returns the connections that arrive for a door, at any node. A
// connection's LocalAddr is the address of the listener that it came in by.
func (t *Term) Listen(name string) net.Listener {
	t.mu.Lock()
	defer t.mu.Unlock()
	d := &door{guests: make(chan *guest), shut: make(chan struct{})}
	t.doors[name] = d
	return d
}

func (t *Term) door(name string) *door {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.doors[name]
}

// admit reports whether the term has taken care of g.
func (t *Term) admit(g *guest) bool {
	d := t.door(g.arrival.Door)
	if d == nil {
		return false
	}
	select {
	case d.guests <- g:
		return true
	case <-d.shut:
		return false
	}
}

func (t *Term) admitRelayed(conn *relay.Conn, greeting []byte) {
	g := newGuest(conn, Arrival{})
	g.admitted = conn.Accept
	if json.Unmarshal(greeting, &g.arrival) != nil {
		_ = conn.Close()
	} else if err := t.seat.node.host.Admits(g.arrival.Door, g.arrival.Listener); g.arrival.fromClient() && err != nil {
		t.seat.log.Warn("connection refused", "remote", g.arrival.Remote.String(), "reason", err)
		conn.Accept() // so that the standby does not try again
		_ = conn.Close()
	} else if !t.admit(g) {
		_ = conn.Close()
	}
}

type door struct {
	guests   chan *guest
	shut     chan struct{}
	shutting sync.Once
}

func (d *door) Accept() (net.Conn, error) {
	select {
	case g := <-d.guests:
		if g.admitted != nil {
			g.admitted()
		}
		return g, nil
	case <-d.shut:
		return nil, net.ErrClosed
	}
}

func (d *door) Close() error {
	d.shutting.Do(func() { close(d.shut) })
	return nil
}

func (d *door) Addr() net.Addr { return new(net.TCPAddr) }

// A guest is a client's connection as the owner sees it.
type guest struct {
	net.Conn
	arrival  Arrival
	first    []byte // was read of Conn before
	admitted func()
	closed   chan struct{}
	closing  sync.Once
}

func newGuest(conn net.Conn, a Arrival) *guest {
	return &guest{Conn: conn, arrival: a, closed: make(chan struct{})}
}

func (g *guest) Read(p []byte) (int, error) {
	if len(g.first) == 0 {
		return g.Conn.Read(p)
	}
	n := copy(p, g.first)
	if g.first = g.first[n:]; len(g.first) == 0 {
		g.first = nil
	}
	return n, nil
}

// Certificate returns what the node that ended the client's TLS has verified, or nil.
func (g *guest) Certificate() *x509.Certificate {
	certificate, _ := x509.ParseCertificate(g.arrival.Certificate) // then there is none
	return certificate
}

// NetConn returns the client's socket, or the relay that stands for it.
func (g *guest) NetConn() net.Conn { return g.Conn }

func (g *guest) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(g.arrival.Listener) }
func (g *guest) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(g.arrival.Remote) }

func (g *guest) Close() error {
	defer g.closing.Do(func() { close(g.closed) })
	return g.Conn.Close()
}

func (g *guest) CloseWrite() error {
	if half, ok := g.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
