// Package link_test holds links to their manual, against other Bridges and against other brokers.
package link_test

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

// A line is the network between a link and its remote. It is down until it is connected to one.
type line struct {
	listener net.Listener
	running  sync.WaitGroup

	// censor, if set before connect, sees each read from the link. It may end the connection, with last words.
	censor func(sent []byte) (lastWords []byte, ends bool)

	roundTrip time.Duration // if set before connect, what the remote sends is this late
	flowing   sync.RWMutex  // held to stall what the link sends

	mu         sync.Mutex
	swallowing int // the connections up to this number carry nothing more towards the remote
	opened     int
	remote     string
	conns      []net.Conn
}

func newLine(t *testing.T) *line {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	peer.Check(t, err)
	l := &line{listener: listener}
	l.running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			l.running.Go(func() { l.carry(conn) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		l.cut()
		l.running.Wait()
	})
	return l
}

func (l *line) addr() string { return l.listener.Addr().String() }

func (l *line) connect(remote string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.remote = remote
}

func (l *line) cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		conn.Close()
	}
	l.remote, l.conns = "", nil
}

// swallow makes the open connections lose all that the link sends from now on.
func (l *line) swallow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.swallowing = l.opened
}

func (l *line) swallows(number int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return number <= l.swallowing
}

func (l *line) carry(near net.Conn) {
	defer near.Close()
	far, number := l.dial(near)
	if far == nil {
		return
	}
	defer far.Close()
	l.running.Go(func() { l.carryBack(near, far) })
	for buffer := make([]byte, 64<<10); ; {
		n, err := near.Read(buffer)
		if l.censor != nil {
			if lastWords, ends := l.censor(buffer[:n]); ends {
				_, _ = near.Write(lastWords)
				return
			}
		}
		if l.swallows(number) {
			n = 0
		}
		l.flowing.RLock()
		_, writeErr := far.Write(buffer[:n])
		l.flowing.RUnlock()
		if err != nil || writeErr != nil {
			return
		}
	}
}

func (l *line) carryBack(near, far net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	l.running.Go(func() {
		defer near.Close()
		for c := range chunks {
			time.Sleep(time.Until(c.due))
			_, _ = near.Write(c.data) // carry meets the same error
		}
	})
	defer close(chunks)
	for buffer := make([]byte, 64<<10); ; {
		n, err := far.Read(buffer)
		if err != nil {
			return
		}
		chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(l.roundTrip)}
	}
}

func (l *line) dial(near net.Conn) (far net.Conn, number int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.remote == "" {
		return nil, 0
	}
	far, err := net.Dial("tcp", l.remote)
	if err != nil {
		return nil, 0
	}
	l.conns = append(l.conns, near, far)
	l.opened++
	return far, l.opened
}

// only311 makes the remote a broker that knows neither MQTT 5 nor the bridge bit.
func only311(sent []byte) (lastWords []byte, ends bool) {
	_, level, isConnect := bytes.Cut(sent, []byte("\x00\x04MQTT"))
	return []byte{0x20, 2, 0, 1}, isConnect && level[0] != 4
}
