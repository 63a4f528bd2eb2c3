package bridge

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/admin"
	"bridge/internal/config"
	"bridge/internal/transport"
	"bridge/internal/version"
)

const (
	// The admin listener has connections of its own, so that it answers when clients have used up theirs.
	adminConnections = 1024

	httpHeaderTimeout = 30 * time.Second
	httpIdleTimeout   = 2 * time.Minute
	httpStopGrace     = 2 * time.Second
)

type listeners []*listener

// A listener is one bound address of mqtt, stomp, xmpp, http or admin, or one of a cluster's doors.
type listener struct {
	*transport.Listener
	name      string
	web       *http.Server   // for http and admin
	accepting sync.WaitGroup // the goroutine that accepts, and web's connections, which it does not wait for itself
	silent    sync.Map       // each connection of web that has made no request yet → the timer that closes it
}

// Addrs returns the bound addresses of mqtt, stomp, xmpp, http or admin,
// each as HOST:PORT or tls://HOST:PORT.
func (b *Broker) Addrs(listener string) []string {
	var addrs []string
	for _, l := range b.listeners {
		if l.name == listener {
			addrs = append(addrs, l.String())
		}
	}
	return addrs
}

func (b *Broker) listen(c *config.Config) error {
	for _, section := range c.Listeners() {
		options := transport.ListenOptions{TLS: b.serverTLS(), Quota: &b.connections, Log: b.log}
		if section.Name == "admin" {
			options.Quota = new(transport.Quota)
			options.Quota.SetLimit(adminConnections)
		}
		for _, endpoint := range *section.Endpoints {
			l, err := transport.Listen(endpoint.String(), options)
			if err != nil {
				return fmt.Errorf("%s.listen: %w", section.Name, err)
			}
			b.listeners = append(b.listeners, &listener{Listener: l, name: section.Name})
		}
	}
	return nil
}

// serverTLS gives each handshake the certificates of the latest reload.
func (b *Broker) serverTLS() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return b.tls.Load(), nil }}
}

// serve takes the clients of ls until the term is closed.
func (t *term) serve(ls listeners) {
	b := t.broker
	t.listeners = ls
	streams := map[string]func(net.Conn){"mqtt": t.mqtt.ServeConn, "stomp": t.stomp.ServeConn, "xmpp": t.xmpp.ServeConn}
	var clients, operators http.Handler
	if t.partition == hub {
		clients, operators = t.httpHandler(), t.adminHandler()
	}
	for _, l := range ls {
		switch {
		case l.name == "http" && b.node != nil:
			b.serveWeb(l, b.guardEach(clients))
		case l.name == "http":
			b.serveWeb(l, b.httpOrigins.Guard(l.Addr(), clients))
		case l.name == "admin" && b.node != nil:
			b.serveWeb(l, admin.BehindFront(operators))
		case l.name == "admin":
			b.serveWeb(l, b.adminOrigins.Guard(l.Addr(), operators))
		default:
			l.accepting.Go(func() { l.Serve(streams[l.name]) })
		}
	}
}

// httpHandler is no ServeMux, which would clean a topic such as a//b out of the path.
func (t *term) httpHandler() http.Handler {
	serveMQTT := t.mqtt.ServeConn
	if b := t.broker; b.node != nil {
		serveMQTT = func(conn net.Conn) {
			// Its session may be in another partition, which sees no reason to end it.
			defer context.AfterFunc(t.stopped, func() { _ = conn.SetReadDeadline(time.Now()) })()
			b.bringMQTT(conn.LocalAddr(), conn)
		}
	}
	sockets := map[string]transport.WebSocket{
		"/mqtt":  {Subprotocols: []string{"mqtt", "mqttv3.1"}, Serve: serveMQTT},
		"/stomp": {Subprotocols: []string{"v12.stomp", "v11.stomp", "v10.stomp"}, Text: true, Serve: t.stomp.ServeConn},
		"/xmpp":  {Subprotocols: []string{"xmpp"}, Text: true, Serve: t.xmpp.ServeWebSocket},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if socket, ok := sockets[r.URL.Path]; ok {
			socket.ServeHTTP(w, r)
		} else {
			t.feed.ServeHTTP(w, r)
		}
	})
}

func (t *term) adminHandler() http.Handler {
	o := t.broker.adminOptions()
	o.Backup, o.Links = t.backup, t.links.Status
	return admin.NewHandler(t.core, o)
}

func (b *Broker) adminOptions() admin.Options {
	o := admin.Options{
		Access: b.gate, Log: b.log, Version: version.String(), Reload: b.Reload, Ready: b.ready, Failed: b.Failed(),
		Rooms: func(topic string) []string { return b.config.Load().RoomsShowing(topic) },
	}
	if b.node != nil {
		o.Cluster, o.Reload = b.node.Status, b.node.Reload
	}
	return o
}

func (b *Broker) ready() error {
	switch {
	case b.stopping.Err() != nil:
		return core.ErrStopping
	case b.node != nil:
		return b.node.Ready()
	}
	return nil
}

// serveWeb sets no timeout on whole requests, because feeds and backups are long.
func (b *Broker) serveWeb(l *listener, handler http.Handler) {
	l.web = &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: httpHeaderTimeout,
		IdleTimeout:       httpIdleTimeout,
		ErrorLog:          slog.NewLogLogger(b.log.With("listener", l.name).Handler(), slog.LevelWarn),
		ConnState:         func(conn net.Conn, state http.ConnState) { l.track(conn, state, b.config.Load().Limits.LoginTimeout) },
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
