package server

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"bridge/core"
	"bridge/internal/admin"
	"bridge/internal/auth"
	"bridge/internal/config"
	"bridge/internal/transport"
	"bridge/internal/version"
	"bridge/stomp"
)

const (
	// adminListener names the listener of the operators' API, which is no adapter.
	adminListener = "admin"

	// The admin listener has connections of its own, so that it answers when clients have used up theirs.
	adminConnections = 1024

	// unpolled is how many of a listener's connections keep a goroutine. The poller pays off with many.
	// A few busy ones get up to a quarter more without it, because they then have all cores.
	unpolled = 64

	httpHeaderTimeout = 30 * time.Second
	httpIdleTimeout   = 2 * time.Minute
	httpStopGrace     = 2 * time.Second
)

type listeners []*listener

// A listener is one bound address of an adapter or of the operators' API. In a cluster a
// partition has listeners too, which take the connections that the nodes forward to it.
type listener struct {
	*transport.Listener
	name      string
	unlisted  bool           // it is the second address of localhost
	web       *http.Server   // if it serves HTTP
	accepting sync.WaitGroup // the goroutine that accepts, and web's connections, which it does not wait for itself
	silent    sync.Map       // each connection of web that has made no request yet → the timer that closes it
}

// Addrs returns the bound addresses of an adapter or of admin,
// each as HOST:PORT or tls://HOST:PORT.
func (s *Server) Addrs(listener string) []string {
	var addrs []string
	for _, l := range s.listeners {
		if l.name == listener && !l.unlisted {
			addrs = append(addrs, l.String())
		}
	}
	return addrs
}

func (s *Server) listen(c *config.Config) error {
	for _, section := range c.Listeners() {
		options := transport.ListenOptions{TLS: s.serverTLS(), RecordSize: s.recordSize, Proxies: &s.proxies, Quota: &s.connections, Log: s.log}
		if section.Name == adminListener {
			options.Quota = new(transport.Quota)
			options.Quota.SetLimit(adminConnections)
		}
		for _, endpoint := range *section.Endpoints {
			l, err := transport.Listen(endpoint.Bound().String(), options)
			if err != nil {
				return fmt.Errorf("%s.listen: %w", section.Name, err)
			}
			bound := &listener{Listener: l, name: section.Name}
			s.listeners = append(s.listeners, bound)
			if endpoint.Bound() != endpoint {
				s.listenOnIPv6Loopback(bound, endpoint, options)
			}
		}
	}
	return nil
}

// listenOnIPv6Loopback binds ::1 beside a listener for localhost, since clients resolve that name to either.
func (s *Server) listenOnIPv6Loopback(beside *listener, endpoint config.Endpoint, options transport.ListenOptions) {
	_, port, _ := net.SplitHostPort(beside.Addr().String()) // it is TCP's
	endpoint.Address = net.JoinHostPort("::1", port)
	switch l, err := transport.Listen(endpoint.String(), options); {
	case err == nil:
		s.listeners = append(s.listeners, &listener{Listener: l, name: beside.name, unlisted: true})
	case errors.Is(err, syscall.EADDRINUSE):
		s.log.Warn("clients that take localhost for ::1 will reach another listener", "error", err)
	default:
		s.log.Debug("there is no IPv6 loopback", "error", err)
	}
}

// serve takes the clients of ls until the partition is closed.
func (p *partition) serve(ls listeners) {
	s := p.server
	p.listeners = ls
	operators := sync.OnceValue(p.adminHandler)
	for _, l := range ls {
		switch a := p.adapter(l.name); {
		case l.name == adminListener && s.node != nil:
			s.serveWeb(l, admin.BehindGateway(operators()))
		case l.name == adminListener:
			s.serveWeb(l, s.adminOrigins.Guard(l.Addr(), operators()))
		case a.handler != nil && s.node != nil:
			s.serveWeb(l, s.guardEach(p.withWebSockets(a.handler)))
		case a.handler != nil:
			s.serveWeb(l, s.httpOrigins.Guard(l.Addr(), p.withWebSockets(a.handler)))
		case a.startConn != nil:
			l.accepting.Go(func() { l.ServePolled(transport.Polling{Poller: s.poller, Beyond: unpolled}, a.startConn) })
		default:
			l.accepting.Go(func() { l.Serve(a.serveConn) })
		}
	}
}

// withWebSockets serves each adapter's WebSocket at its own path, and at any other
// for a client that names its subprotocol. It leaves all other requests to next.
// It is no ServeMux, which would clean a topic such as a//b out of the path.
func (p *partition) withWebSockets(next http.Handler) http.Handler {
	sockets := map[string]transport.WebSocket{}
	for _, a := range p.adapters {
		if len(a.subprotocols) > 0 {
			sockets["/"+a.name] = transport.WebSocket{Subprotocols: a.subprotocols, Text: a.textFrames, Serve: p.webSocketServer(a)}
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket, ok := sockets[r.URL.Path]; ok {
			socket.ServeHTTP(w, r)
			return
		}
		for _, a := range p.adapters {
			if socket := sockets["/"+a.name]; socket.Wanted(r) {
				socket.ServeHTTP(w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

func (p *partition) webSocketServer(a runningAdapter) func(net.Conn) {
	if p.server.node == nil || a.session == nil {
		return a.serveWebSocket
	}
	return func(conn net.Conn) {
		// Its session may be in another partition, which sees no reason to end it.
		defer context.AfterFunc(p.stopped, func() { _ = conn.SetReadDeadline(time.Now()) })()
		p.server.forwardToSession(a.adapter, conn.LocalAddr(), conn)
	}
}

func (p *partition) adminHandler() http.Handler {
	o := p.server.adminOptions(p.users)
	o.Backup, o.Links, o.Components = p.backup, p.links.Status, p.components
	h := admin.NewHandler(p.core, o)
	p.workers.Go(func() { h.Run(p.stopped) })
	return h
}

func (s *Server) adminOptions(users *auth.Directory) admin.Options {
	o := admin.Options{
		Access: users, Log: s.log, Version: version.String(), Reload: s.Reload, Ready: s.ready, Failed: s.Failed(),
		FailedLogins: s.failedLogins, CertificateExpiry: s.certificateExpiry, DurablePrefix: stomp.DurablePrefix,
		CertificateWarning: func() string { return auth.ExpiryWarning(s.certificate().Leaf) },
		Rooms:              func(topic string) []string { return s.config.Load().RoomsShowing(topic) },
	}
	if s.node != nil {
		o.Cluster, o.Reload = s.node.Status, s.node.Reload
	}
	return o
}

func (s *Server) failedLogins() map[auth.Failure]int64 {
	var protocols []string
	for _, l := range s.config.Load().Listeners() {
		protocols = append(protocols, l.Name)
	}
	return s.auth.Failures(protocols...)
}

func (s *Server) ready() error {
	switch {
	case s.stopping.Err() != nil:
		return core.ErrStopping
	case s.node != nil:
		return s.node.Ready()
	}
	return nil
}

// serveWeb sets no timeout on whole requests, because feeds and backups are long.
func (s *Server) serveWeb(l *listener, handler http.Handler) {
	l.web = &http.Server{
		Handler:           s.proxies.Forwarded(handler),
		ReadHeaderTimeout: httpHeaderTimeout,
		IdleTimeout:       httpIdleTimeout,
		ErrorLog:          log.New(httpErrors{s.log.With("listener", l.name)}, "", 0),
		ConnState:         func(conn net.Conn, state http.ConnState) { l.track(conn, state, s.config.Load().Limits.LoginTimeout) },
	}
	l.accepting.Go(func() { _ = l.web.Serve(l) }) // it fails only by being closed
}

// track counts web's connections, and closes one whose first request does not
// come within loginTimeout. The server's own timeouts could not follow a reload.
func (l *listener) track(conn net.Conn, state http.ConnState, loginTimeout time.Duration) {
	if timer, waiting := l.silent.LoadAndDelete(conn); waiting {
		timer.(*time.Timer).Stop()
	}
	switch state {
	case http.StateNew:
		l.accepting.Add(1)
		if loginTimeout > 0 {
			l.silent.Store(conn, time.AfterFunc(loginTimeout, func() { _ = conn.Close() }))
		}
	case http.StateClosed, http.StateHijacked:
		l.accepting.Done()
	}
}

func (ls listeners) stopAccepting() {
	for _, l := range ls {
		_ = l.Close() // the port is given up either way
	}
}

func (ls listeners) awaitHandlers() {
	var all sync.WaitGroup
	for _, l := range ls {
		all.Go(l.awaitHandlers)
	}
	all.Wait()
}

func (l *listener) awaitHandlers() {
	if l.web != nil {
		grace, cancel := context.WithTimeout(context.Background(), httpStopGrace)
		defer cancel()
		if l.web.Shutdown(grace) != nil {
			_ = l.web.Close() // cuts off those that are left
		}
	}
	l.accepting.Wait()
	l.Shutdown()
}
