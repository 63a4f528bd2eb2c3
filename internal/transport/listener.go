package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"bridge/internal/transport/poll"
)

const (
	tlsScheme = "tls://"

	shortestPause = 5 * time.Millisecond
	longestPause  = time.Second
	closeGrace    = 2500 * time.Millisecond // for the last frames, and then for Linger
	warnInterval  = 10 * time.Second

	errWindowsAddressInUse = syscall.Errno(10048)
)

// ListenOptions say how a Listener accepts.
type ListenOptions struct {
	TLS        *tls.Config // for a tls:// address
	RecordSize func() int  // nil, or the most bytes in a TLS record; zero is no bound
	Proxies    *Proxies    // nil trusts none
	Quota      *Quota      // nil: no bound
	Log        *slog.Logger
}

// A Listener accepts connections and keeps track of them until they end.
// Either call Serve, or hand it to an http.Server as a net.Listener.
type Listener struct {
	tcp        net.Listener
	tls        *tls.Config
	recordSize func() int
	proxies    *Proxies
	quota      *Quota
	log        *slog.Logger
	stopped    chan struct{}
	handlers   sync.WaitGroup
	warned     time.Time // used only by the goroutine that accepts

	mu   sync.Mutex
	open map[net.Conn]struct{}
}

// Listen binds address, which is HOST:PORT or tls://HOST:PORT.
func Listen(address string, o ListenOptions) (*Listener, error) {
	hostPort, secure := strings.CutPrefix(address, tlsScheme)
	if secure && o.TLS == nil {
		return nil, fmt.Errorf("cannot listen on %s: there is no certificate", address)
	}
	tcp, err := new(net.ListenConfig).Listen(context.Background(), "tcp", hostPort)
	if err != nil {
		return nil, listenError(address, err)
	}
	if !secure {
		o.TLS = nil
	}
	return NewListener(tcp, o), nil
}

// NewListener is Listen for connections that come from elsewhere. They use TLS if o has it.
func NewListener(tcp net.Listener, o ListenOptions) *Listener {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	if o.Quota == nil {
		o.Quota = new(Quota)
	}
	if o.Proxies == nil {
		o.Proxies = new(Proxies)
	}
	return &Listener{
		tcp: tcp, tls: o.TLS, recordSize: o.RecordSize, proxies: o.Proxies, quota: o.Quota, log: o.Log,
		stopped: make(chan struct{}), open: make(map[net.Conn]struct{}),
	}
}

func listenError(address string, err error) error {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if call, ok := errors.AsType[*os.SyscallError](err); ok {
		err = call.Err
	}
	advice := ""
	switch {
	case errors.Is(err, syscall.EADDRINUSE), errors.Is(err, errWindowsAddressInUse):
		advice = "; stop the program that has this port, or choose another"
	case errors.Is(err, os.ErrPermission):
		advice = "; a port below 1024 needs privileges"
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		advice = "; this host does not have that address"
	}
	return fmt.Errorf("cannot listen on %s: %w%s", address, err, advice)
}

// Addr returns the bound address.
func (l *Listener) Addr() net.Addr { return l.tcp.Addr() }

// String returns the bound address as Listen takes it.
func (l *Listener) String() string {
	if l.tls != nil {
		return tlsScheme + l.Addr().String()
	}
	return l.Addr().String()
}

// Serve runs handle for each connection, on a goroutine of its own, and returns
// once the listener is closed. A TLS handshake happens in the connection's first read.
func (l *Listener) Serve(handle func(net.Conn)) {
	l.ServeRaw(func(conn net.Conn) { handle(l.secure(conn)) })
}

// Encrypts reports whether the listener's clients speak TLS.
func (l *Listener) Encrypts() bool { return l.tls != nil }

// ServeRaw is Serve for a handler that passes the bytes on, TLS and all.
func (l *Listener) ServeRaw(handle func(net.Conn)) {
	l.serve(Polling{}, func(conn net.Conn) {
		defer l.finish(conn)
		handle(conn)
	})
}

// Polling says which of a listener's connections go into a poller. The zero Polling has none do so.
type Polling struct {
	Poller *poll.Poller
	Beyond int // so many connections may be open before the next goes there
}

// ServePolled is Serve for a handler that uses Reader.Start.
func (l *Listener) ServePolled(polling Polling, start func(conn net.Conn, ended func())) {
	l.serve(polling, func(conn net.Conn) { start(l.secure(conn), func() { l.release(conn) }) })
}

func (l *Listener) serve(polling Polling, start func(net.Conn)) {
	for {
		conn, err := l.admit(polling)
		if err != nil {
			return
		}
		go func() {
			if proxied, ok := conn.(*proxiedConn); ok && proxied.awaitHeader() != nil {
				l.finish(conn)
			} else {
				start(conn)
			}
		}()
	}
}

// finish keeps a handler's panic from reaching any other connection.
func (l *Listener) finish(conn net.Conn) {
	if fault := recover(); fault != nil {
		logPanic(l.log, conn, fault)
	}
	_ = conn.Close() // most handlers have closed it
	l.release(conn)
}

// Accept returns the next connection, which counts until it is closed.
// It fails only once the listener is closed.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.admit(Polling{})
	if err != nil {
		return nil, err
	}
	return l.secure(&countedConn{Conn: conn, release: sync.OnceFunc(func() { l.release(conn) })}), nil
}

// Close stops accepting. The connections stay open.
func (l *Listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed() {
		return nil
	}
	close(l.stopped)
	return l.tcp.Close()
}

// Shutdown stops accepting and waits for the handlers, those of WebSockets too.
// It closes the connections that have not ended after a short grace.
func (l *Listener) Shutdown() {
	_ = l.Close() // the port is given up either way
	defer time.AfterFunc(closeGrace, l.closeConnections).Stop()
	l.handlers.Wait()
}

func (l *Listener) closeConnections() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.open {
		_ = conn.Close()
	}
}

func (l *Listener) closed() bool {
	select {
	case <-l.stopped:
		return true
	default:
		return false
	}
}

func (l *Listener) secure(conn net.Conn) net.Conn {
	if l.tls == nil {
		return conn
	}
	return ServeTLS(conn, l.tls, l.recordSize)
}

// admit returns the next connection for which there is room.
func (l *Listener) admit(polling Polling) (net.Conn, error) {
	for {
		conn, err := l.accept()
		if err != nil {
			return nil, err
		}
		if l.quota.take() {
			conn = l.proxies.wrap(l.adopt(polling, conn), l.refuseHeader)
			return conn, l.track(conn)
		}
		if l.mayWarn() {
			l.log.Warn("refusing connections: limits.connections is reached", "listener", l.String(), "remote", conn.RemoteAddr().String())
		}
		_ = conn.Close()
	}
}

// adopt moves conn into the poller if it should and can. A connection that stays out, for want of a descriptor, merely keeps its goroutine.
func (l *Listener) adopt(polling Polling, conn net.Conn) net.Conn {
	l.mu.Lock()
	few := len(l.open) < polling.Beyond
	l.mu.Unlock()
	tcp, ok := conn.(*net.TCPConn)
	if !ok || few || polling.Poller == nil {
		return conn
	}
	polled, err := polling.Poller.Adopt(tcp)
	if err != nil {
		return conn
	}
	return polled
}

func (l *Listener) refuseHeader(err error) {
	l.log.Info("connection refused", "listener", l.String(), "reason", "a trusted proxy's PROXY header is unreadable", "error", err)
}

// accept outlasts every failure, of which the usual one is that no descriptor is left.
func (l *Listener) accept() (net.Conn, error) {
	for pause := shortestPause; ; pause = min(2*pause, longestPause) {
		conn, err := l.tcp.Accept()
		if socket, ok := conn.(*net.TCPConn); ok {
			limitUnsent(socket)
		}
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		if l.mayWarn() {
			l.log.Warn("accepting is paused", "listener", l.String(), "error", err)
		}
		select {
		case <-time.After(pause):
		case <-l.stopped:
			return nil, net.ErrClosed
		}
	}
}

func (l *Listener) track(conn net.Conn) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed() {
		l.quota.give()
		_ = conn.Close()
		return net.ErrClosed
	}
	l.open[conn] = struct{}{}
	l.handlers.Add(1)
	return nil
}

func (l *Listener) release(conn net.Conn) {
	l.mu.Lock()
	delete(l.open, conn)
	l.mu.Unlock()
	l.quota.give()
	l.handlers.Done()
}

// mayWarn bounds the rate of warnings, because their causes come in floods.
func (l *Listener) mayWarn() bool {
	if time.Since(l.warned) < warnInterval {
		return false
	}
	l.warned = time.Now()
	return true
}

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) Close() error {
	defer c.release()
	return c.Conn.Close()
}

// NetConn returns the connection that is counted.
func (c *countedConn) NetConn() net.Conn { return c.Conn }

// CloseWrite lets an HTTP server end its last answer without a reset.
func (c *countedConn) CloseWrite() error { return closeWrite(c.Conn) }
