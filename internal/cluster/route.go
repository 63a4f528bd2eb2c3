package cluster

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"bridge/internal/clock"
	"bridge/internal/cluster/relay"
)

// failoverWait is how long a new connection waits for an owner.
const failoverWait = 15 * time.Second

// Anywhere stands for a partition where any will do.
const Anywhere = -1

// A ConnInfo says where a client came in.
type ConnInfo struct {
	Service     string         `json:"door"` // which of the owner's listeners is to serve it
	Listener    netip.AddrPort `json:"listener"`
	Remote      netip.AddrPort `json:"remote"`
	Certificate []byte         `json:"certificate,omitempty"` // the client's, if this node has verified one
	From        int            `json:"from,omitempty"`        // of a peer connection: the partition at its other end
}

func (info ConnInfo) fromClient() bool {
	return info.Service != peerService && info.Service != backupService
}

func relayAddress(epoch string) string { return "bridge.relay." + epoch }

// Serve brings a client to a partition's owner, with the bytes that were read of it first.
// It returns when the connection has ended.
func (n *Node) Serve(partition int, info ConnInfo, first []byte, client net.Conn) {
	local := newRoutedConn(client, info)
	local.first = first
	switch relayed, err := n.route(n.stopping, partition, local, serving); {
	case err != nil:
		n.log.Info("connection refused", "remote", info.Remote.String(), "reason", err)
	case relayed != nil:
		_, _ = relayed.Write(first) // Proxy finds out what went wrong
		relayed.Proxy(client)
	default:
		<-local.closed
	}
}

// Dial returns a connection to a service of a partition's owner.
func (n *Node) Dial(ctx context.Context, partition int, info ConnInfo) (net.Conn, error) {
	return n.partitions[partition].dial(ctx, info, serving)
}

func (lp *localPartition) dial(ctx context.Context, info ConnInfo, at stage) (net.Conn, error) {
	near, far := net.Pipe()
	switch relayed, err := lp.node.route(ctx, lp.number, newRoutedConn(far, info), at); {
	case err != nil:
		return nil, err
	case relayed != nil:
		return relayed, nil
	default:
		return near, nil
	}
}

// route hands rc to this node's epoch, or else opens a connection to the owner's, once that has come far enough.
// It reads nothing from rc, so it can try one owner after another.
func (n *Node) route(ctx context.Context, partition int, rc *routedConn, at stage) (*relay.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, failoverWait)
	defer cancel()
	greeting, _ := json.Marshal(rc.info) // it has nothing that could fail
	for ; ctx.Err() == nil && n.stopping.Err() == nil; clock.Sleep(ctx, retryPause) {
		lp := n.pickPartition(partition)
		e, seen := lp.owner()
		if e != nil && stage(e.stage.Load()) >= at && e.admit(rc) {
			return nil, nil //nolint:nilnil // it needs no relay
		}
		if !seen.reached(at) && n.incompatible() {
			return nil, cmp.Or(n.protocolMismatch(), errIncompatible)
		}
		if e != nil || !seen.reached(at) {
			continue
		}
		if session, err := lp.sessionWith(seen.Epoch); err == nil {
			if conn, err := session.Open(ctx, greeting); err == nil {
				return conn, nil
			}
		}
	}
	return nil, errNoOwner
}

// pickPartition picks for Anywhere: among the node's own partitions in turn, or else among all.
func (n *Node) pickPartition(partition int) *localPartition {
	if partition != Anywhere {
		return n.partitions[partition]
	}
	choice := slices.DeleteFunc(slices.Clone(n.partitions), func(lp *localPartition) bool {
		e, _ := lp.owner()
		return e == nil || e.leaving.Err() != nil
	})
	if len(choice) == 0 {
		choice = n.partitions
	}
	return choice[n.roundRobin.Add(1)%uint64(len(choice))]
}

func (lp *localPartition) sessionWith(epoch string) (_ *relay.Session, err error) {
	lp.mu.Lock()
	defer lp.mu.Unlock()
	if err := lp.node.stopping.Err(); err != nil {
		return nil, err
	}
	if lp.session != nil {
		if lp.sessionEpoch == epoch && !lp.session.Ended() {
			return lp.session, nil
		}
		lp.session.Close()
	}
	lp.session, err = relay.Dial(lp.node.relays, relayAddress(epoch))
	lp.sessionEpoch = epoch
	return lp.session, err
}

// dropSessionUnless ends the connections to an owner that is one no longer.
func (lp *localPartition) dropSessionUnless(seen leaseView) {
	lp.mu.Lock()
	defer lp.mu.Unlock()
	if lp.session != nil && (seen.Epoch != lp.sessionEpoch || !seen.reached(open)) {
		lp.session.Close()
		lp.session = nil
	}
}

// Listen returns the connections that arrive for a service, at any node. A
// connection's LocalAddr is the address of the listener that it came in by.
func (e *Epoch) Listen(name string) net.Listener {
	e.mu.Lock()
	defer e.mu.Unlock()
	l := &serviceListener{conns: make(chan *routedConn), shut: make(chan struct{})}
	e.listeners[name] = l
	return l
}

func (e *Epoch) listener(name string) *serviceListener {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.listeners[name]
}

// admit reports whether the epoch has taken care of rc.
func (e *Epoch) admit(rc *routedConn) bool {
	l := e.listener(rc.info.Service)
	if l == nil {
		return false
	}
	select {
	case l.conns <- rc:
		return true
	case <-l.shut:
		return false
	}
}

func (e *Epoch) admitRelayed(conn *relay.Conn, greeting []byte) {
	rc := newRoutedConn(conn, ConnInfo{})
	rc.admitted = conn.Accept
	if json.Unmarshal(greeting, &rc.info) != nil {
		_ = conn.Close()
	} else if err := e.local.node.host.Admits(rc.info.Service, rc.info.Listener); rc.info.fromClient() && err != nil {
		e.local.log.Warn("connection refused", "remote", rc.info.Remote.String(), "reason", err)
		conn.Accept() // so that the standby does not try again
		_ = conn.Close()
	} else if !e.admit(rc) {
		_ = conn.Close()
	}
}

type serviceListener struct {
	conns    chan *routedConn
	shut     chan struct{}
	shutting sync.Once
}

func (l *serviceListener) Accept() (net.Conn, error) {
	select {
	case rc := <-l.conns:
		if rc.admitted != nil {
			rc.admitted()
		}
		return rc, nil
	case <-l.shut:
		return nil, net.ErrClosed
	}
}

func (l *serviceListener) Close() error {
	l.shutting.Do(func() { close(l.shut) })
	return nil
}

func (l *serviceListener) Addr() net.Addr { return new(net.TCPAddr) }

// A routedConn is a client's connection as the owner sees it.
type routedConn struct {
	net.Conn
	info     ConnInfo
	first    []byte // was read of Conn before
	admitted func()
	closed   chan struct{}
	closing  sync.Once
}

func newRoutedConn(conn net.Conn, info ConnInfo) *routedConn {
	return &routedConn{Conn: conn, info: info, closed: make(chan struct{})}
}

func (rc *routedConn) Read(p []byte) (int, error) {
	if len(rc.first) == 0 {
		return rc.Conn.Read(p)
	}
	n := copy(p, rc.first)
	rc.first = rc.first[n:]
	if len(rc.first) == 0 {
		rc.first = nil
	}
	return n, nil
}

// Certificate returns what the node that ended the client's TLS has verified, or nil.
func (rc *routedConn) Certificate() *x509.Certificate {
	certificate, _ := x509.ParseCertificate(rc.info.Certificate) // then there is none
	return certificate
}

// NetConn returns the client's socket, or the relay that stands for it.
func (rc *routedConn) NetConn() net.Conn { return rc.Conn }

func (rc *routedConn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(rc.info.Listener) }
func (rc *routedConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(rc.info.Remote) }

func (rc *routedConn) Close() error {
	defer rc.closing.Do(func() { close(rc.closed) })
	return rc.Conn.Close()
}

func (rc *routedConn) CloseWrite() error {
	if half, ok := rc.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
