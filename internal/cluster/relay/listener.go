package relay

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// A Listener is the owner's end of the standbys' sessions.
type Listener struct {
	nc      *nats.Conn
	address string
	handle  func(c *Conn, greeting []byte)
	sub     *nats.Subscription
	running sync.WaitGroup

	mu       sync.Mutex
	sessions map[string]*Session
	closed   bool
}

// Listen runs handle for each connection that is opened to address, on a
// goroutine of its own. handle must Accept the connection, or Close it.
func Listen(nc *nats.Conn, address string, handle func(c *Conn, greeting []byte)) (l *Listener, err error) {
	l = &Listener{nc: nc, address: address, handle: handle, sessions: make(map[string]*Session)}
	l.sub, err = subscribe(nc, toOwner(address, "*"), l.receive)
	return l, err
}

func (l *Listener) receive(m *nats.Msg) {
	id := strings.TrimPrefix(m.Subject, toOwner(l.address, ""))
	switch s := l.session(id, numberOf(m.Data) == 1); {
	case s != nil:
		s.receive(m.Data)
	case numberOf(m.Data) != 0:
		sendEnd(l.nc, toStandby(l.address, id))
	}
}

func (l *Listener) session(id string, begin bool) *Session {
	l.mu.Lock()
	defer l.mu.Unlock()
	if s := l.sessions[id]; s != nil || !begin || l.closed {
		return s
	}
	s := newSession(l.nc, toStandby(l.address, id), func(c *Conn, greeting []byte) {
		l.running.Go(func() { l.handle(c, greeting) })
	})
	l.sessions[id] = s
	l.running.Go(func() {
		s.sendHeartbeats()
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.sessions, id)
	})
	return s
}

// Close ends the sessions and waits for the handlers.
func (l *Listener) Close() {
	_ = l.sub.Unsubscribe() // fails only if the connection to NATS is gone
	l.mu.Lock()
	sessions := slices.Collect(maps.Values(l.sessions))
	l.closed = true
	l.mu.Unlock()
	for _, s := range sessions {
		s.Close()
	}
	l.running.Wait()
}
