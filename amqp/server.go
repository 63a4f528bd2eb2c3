// Package amqp serves AMQP 0-9-1 as RabbitMQ speaks it.
//
// Each connection is one core.Client, whatever its number of channels. Its goroutine reads
// frames and turns them into calls on that client; the client's writer runs the encoders.
// Exchanges, bindings and the lifetimes of queues are the core's.
package amqp

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/transport"
)

// Options configure a Server.
type Options struct {
	// Auth says who a client is. With nil, any login works.
	Auth core.Authenticator
	// Log gets the connections that fail before they log in, and the channels that fail. With nil, nothing is logged.
	Log *slog.Logger
	// Version is shown to clients.
	Version string
	// VirtualHosts are those that clients may open besides "/".
	VirtualHosts []string
}

// defaultHost is the virtual host whose queues and topics are those of the other protocols.
const defaultHost = "/"

// A Server connects AMQP clients to a broker.
type Server struct {
	broker  *core.Broker
	options atomic.Pointer[Options]

	transactionBytes atomic.Int64 // of all open transactions

	connections transport.Connections[*connection]
}

// NewServer returns a server of broker.
func NewServer(broker *core.Broker, o Options) (*Server, error) {
	if broker == nil {
		return nil, errors.New("an AMQP server needs a broker")
	}
	s := &Server{broker: broker}
	s.Configure(o)
	return s, nil
}

// Configure replaces the options. It ends the connections whose virtual host is no longer listed.
func (s *Server) Configure(o Options) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	s.options.Store(&o)
	for _, c := range s.connections.All() {
		if client, host := c.joined(); client != nil {
			if err := s.checkHost(host); err != nil {
				client.Evict(err)
			}
		}
	}
}

func (s *Server) checkHost(host string) error {
	if host == defaultHost || slices.Contains(s.options.Load().VirtualHosts, host) {
		return nil
	}
	return &exception{code: notAllowed, text: fmt.Sprintf("vhost %.80q not found: amqp.vhosts does not list it", host)}
}

// ServeConn speaks AMQP on conn until either side ends it, and closes it.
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
