package server

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"time"

	"bridge/core"
	"bridge/internal/admin"
	"bridge/internal/cluster"
	"bridge/internal/transport"
)

// tlsSuffix ends the name of a partition's listener whose clients speak TLS with the
// partition's owner itself, not with the node that they connected to.
const tlsSuffix = "+tls"

// serveCluster forwards the clients of this node's listeners to their partitions, whichever nodes own those.
func (s *Server) serveCluster() error {
	if err := s.node.Start(clusterHost{s}); err != nil {
		return err
	}
	for _, l := range s.listeners {
		switch a := adapterNamed(l.name); {
		case l.name == adminListener:
			s.serveWeb(l, s.adminOrigins.Guard(l.Addr(), s.adminGateway(l)))
		case a.session != nil:
			l.accepting.Go(func() { l.Serve(func(conn net.Conn) { s.forwardToSession(a, l.Addr(), conn) }) })
		default:
			l.accepting.Go(func() { l.ServeRaw(func(conn net.Conn) { s.forward(a, l, conn) }) })
		}
	}
	return nil
}

// adminGateway answers what this node can, and passes the rest to the primary partition.
func (s *Server) adminGateway(l *listener) http.Handler {
	return admin.NewGateway(s.adminOptions(s.auth.NewDirectory()), func() bool { return s.Core() != nil }, func(r *http.Request) (net.Conn, error) {
		return s.node.Dial(r.Context(), primaryPartition, connInfo(l.name, l.Addr().String(), r.RemoteAddr))
	})
}

// forward passes a connection on unread, TLS and all.
func (s *Server) forward(a adapter, l *listener, conn net.Conn) {
	name, target := l.name, primaryPartition
	if l.Encrypts() {
		name += tlsSuffix
	}
	if a.everyPartition {
		target = cluster.Anywhere
	}
	s.node.Serve(target, connInfo(name, l.Addr().String(), conn.RemoteAddr().String()), nil, conn)
}

// forwardToSession reads as far as the client id, which says where the session lives. So TLS ends here.
func (s *Server) forwardToSession(a adapter, listener net.Addr, conn net.Conn) {
	defer conn.Close()
	c := s.config.Load()
	from := connInfo(a.name, listener.String(), conn.RemoteAddr().String())
	backlog, first, err := s.readSession(a, conn, c.Limits.LoginTimeout)
	if err != nil {
		if !transport.PeerLeft(err) && !errors.Is(err, core.ErrStopping) {
			s.log.Info("connection refused", "protocol", a.name, "remote", from.Remote.String(), "reason", err)
		}
		return
	}
	target := cluster.Anywhere
	if backlog != "" {
		target = core.Home(backlog, c.Partitions())
	}
	if certificate := transport.Certificate(conn); certificate != nil {
		from.Certificate = certificate.Raw
	}
	s.node.Serve(target, from, first, conn)
}

func (s *Server) readSession(a adapter, conn net.Conn, timeout time.Duration) (backlog string, first []byte, err error) {
	reader := transport.NewReader(conn)
	defer context.AfterFunc(s.stopping, func() { reader.Interrupt(core.ErrStopping) })()
	if timeout > 0 {
		reader.SetDeadline(time.Now().Add(timeout))
		defer reader.SetDeadline(time.Time{})
	}
	for known := false; !known; backlog, known = a.session(reader.Buffered()) {
		if err := reader.Fill(); errors.Is(err, os.ErrDeadlineExceeded) {
			return "", nil, errors.New("no CONNECT came within limits.login_timeout")
		} else if err != nil {
			return "", nil, err
		}
	}
	return backlog, bytes.Clone(reader.Buffered()), nil
}

func connInfo(name, listener, remote string) cluster.ConnInfo {
	a := cluster.ConnInfo{Service: name}
	a.Listener, _ = netip.ParseAddrPort(listener) // both are TCP's
	a.Remote, _ = netip.ParseAddrPort(remote)
	return a
}

// forwardedListeners has every kind of listener that the partition serves, since the other nodes may have some that this one has not.
func (p *partition) forwardedListeners(lease *cluster.Epoch) (ls listeners) {
	s := p.server
	for _, section := range s.config.Load().Listeners() {
		if p.number != primaryPartition && !adapterNamed(section.Name).everyPartition {
			continue
		}
		plain := transport.ListenOptions{Log: s.log}
		secure := transport.ListenOptions{Log: s.log, TLS: s.serverTLS(), RecordSize: s.recordSize}
		ls = append(ls,
			&listener{name: section.Name, Listener: transport.NewListener(lease.Listen(section.Name), plain)},
			&listener{name: section.Name, Listener: transport.NewListener(lease.Listen(section.Name+tlsSuffix), secure)})
	}
	return ls
}

// guardEach guards each request as the listener that it came in by would have.
func (s *Server) guardEach(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		listener, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
		s.httpOrigins.Guard(listener, next).ServeHTTP(w, r)
	})
}
