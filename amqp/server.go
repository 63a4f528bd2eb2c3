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
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"bridge/core"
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

	mu          sync.Mutex
	connections map[*connection]struct{}
	closed      bool
	serving     sync.WaitGroup
}

// NewServer returns a server of broker.
func NewServer(broker *core.Broker, o Options) (*Server, error) {
	if broker == nil {
		return nil, errors.New("an AMQP server needs a broker")
	}
	s := &Server{broker: broker, connections: map[*connection]struct{}{}}
	s.Configure(o)
	return s, nil
}

// Configure replaces the options. It ends the connections whose virtual host is no longer listed.
func (s *Server) Configure(o Options) {
	if o.Log == nil {
		o.Log = slog.New(slog.DiscardHandler)
	}
	s.options.Store(&o)
	for _, c := range s.open() {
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
	if !s.admit(c) {
		_ = conn.Close()
		return
	}
	defer s.release(c)
	c.serve()
}

// Close ends every connection and waits until its ServeConn has returned.
func (s *Server) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for _, c := range s.open() {
		c.stop()
	}
	s.serving.Wait()
	return nil
}

func (s *Server) open() []*connection {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.connections))
}

func (s *Server) admit(c *connection) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false
	}
	s.connections[c] = struct{}{}
	s.serving.Add(1)
	return true
}

func (s *Server) release(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.connections, c)
	s.serving.Done()
}
