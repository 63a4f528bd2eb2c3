// Package stomp serves STOMP 1.0, 1.1 and 1.2, in the dialects of ActiveMQ and RabbitMQ.
//
// Each connection is one core.Client. Its goroutine reads frames and turns them
// into calls on that client; the client's writer runs the encoders. The two
// share only the table of unacked deliveries.
package stomp

import (
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/transport"
)

// Options configure a Server.
type Options struct {
	// Auth says who a client is. With nil, any login works.
	Auth core.Authenticator
	// Log gets the connections that fail before they log in. With nil, nothing is logged.
	Log *slog.Logger
	// Version follows "Bridge/" in CONNECTED's server header.
	Version string
	// NackDead sends a nacked message to the dead store, as ActiveMQ does,
	// unless the NACK says requeue:true.
	NackDead bool
	// VirtualHosts are those that the host header of a CONNECT can choose.
	VirtualHosts []string
}

// A Server connects STOMP clients to a broker.
type Server struct {
	broker  *core.Broker
	options atomic.Pointer[Options]

	transactionBytes atomic.Int64 // of all open transactions

	backlogLocks [256]sync.Mutex // by client; held while a durable subscription's backlog is chosen, changed or deleted

	connections transport.Connections[*connection]
}

// NewServer returns a server of broker.
func NewServer(broker *core.Broker, o Options) (*Server, error) {
	if broker == nil {
		return nil, errors.New("a STOMP server needs a broker")
	}
	s := &Server{broker: broker}
	s.Configure(o)
	return s, nil
}

// Configure replaces the options, for open connections too. It ends those whose virtual host is no longer listed.
func (s *Server) Configure(o Options) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	s.options.Store(&o)
	for _, c := range s.connections.All() {
		c.reviewHost(o.VirtualHosts)
	}
}

// ServeConn speaks STOMP on conn until either side ends it, and closes it.
func (s *Server) ServeConn(conn net.Conn) {
	c := newConnection(s, conn)
	c.reader.Serve(c, s.options.Load().Log)
}

// StartConn is ServeConn, but may return earlier, and calls ended at the end.
func (s *Server) StartConn(conn net.Conn, ended func()) {
	c := newConnection(s, conn)
	c.reader.Start(c, s.options.Load().Log, ended)
}

// Close ends every connection, and waits for that.
func (s *Server) Close() error {
	s.connections.Close()
	return nil
}
