// Package mqtt serves MQTT 3.1, 3.1.1 and 5 on a core.Broker.
//
// It owns what is MQTT's alone: packets and their identifiers, sessions and
// their timers, wills, shared groups and $SYS. A stored session is the backlog
// mqtt:CLIENT with its table, so an absent client takes nothing here but its time to expire.
package mqtt

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/transport"
)

const protocol = "mqtt"

// A Server speaks MQTT on the connections that it is given.
type Server struct {
	broker  *core.Broker
	log     *slog.Logger
	options atomic.Pointer[Options]

	sessions *sessions
	groups   *groups
	wills    *wills
	sys      *sys

	stop   context.CancelFunc
	ticker sync.WaitGroup
}

// NewServer returns a server that takes up the sessions, wills and timers that broker has stored.
func NewServer(broker *core.Broker, o Options) (*Server, error) {
	s := &Server{broker: broker, log: cmp.Or(o.Log, slog.New(slog.DiscardHandler))}
	s.options.Store(o.withDefaults())
	s.wills = newWills(s)
	s.sessions, s.groups, s.sys = newSessions(s), newGroups(broker), newSys(s)
	s.sessions.recover()

	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.sys.update(ctx)
	s.ticker.Go(func() {
		for s.sys.wait(ctx) {
			s.groups.sweep()
			s.sys.update(ctx)
		}
	})
	return s, nil
}

// Configure replaces the options, except Log. Open connections keep what they were told.
func (s *Server) Configure(o Options) {
	if old := s.options.Swap(o.withDefaults()); old.SysInterval != s.options.Load().SysInterval {
		s.sys.wake()
	}
}

// ServeConn serves socket until it ends, and closes it.
func (s *Server) ServeConn(socket net.Conn) {
	c := s.newConn(socket)
	c.reader.Serve(c, s.log)
}

// StartConn is ServeConn, but may return earlier, and calls ended at the end.
func (s *Server) StartConn(socket net.Conn, ended func()) {
	c := s.newConn(socket)
	c.reader.Start(c, s.log, ended)
}

func (s *Server) newConn(socket net.Conn) *conn {
	c := &conn{server: s, socket: socket, reader: transport.NewReader(socket)}
	c.reader.Memory = s.broker
	return c
}

// Close stops the server's timers. Call it after Broker.Stop, once the connections have ended.
func (s *Server) Close() error {
	s.stop()
	s.ticker.Wait()
	s.sessions.close()
	return nil
}
