// Package poll serves many TCP connections from a few goroutines.
//
// A goroutine for each connection costs its stack while the connection is idle, and several wake-ups of
// threads for each message while it is not. Here a connection that has nothing to read parks a Task.
// A loop runs the tasks of all connections that are ready, one after the other. A task that has to
// wait keeps the goroutine, and the loop goes on with a new one. So a task is written as ordinary blocking code.
//
// It needs Linux. BenchmarkEcho compares it with a goroutine for each connection.
package poll

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
)

// A Task is a connection's next piece of work.
type Task = interface{ Run() }

// A Poller spreads connections over its loops.
type Poller struct {
	loops []*loop
	turn  atomic.Uint32
}

// New starts a loop for every two cores, which leaves the others to the store, the collector and the
// tasks that have left a loop. Except on Linux, it fails with errors.ErrUnsupported.
func New() (*Poller, error) {
	p := new(Poller)
	for range max(runtime.GOMAXPROCS(0)/2, 1) {
		l, err := startLoop()
		if err != nil {
			return nil, errors.Join(err, p.Close())
		}
		p.loops = append(p.loops, l)
	}
	return p, nil
}

// Adopt takes tcp's socket away from the runtime's poller, and closes tcp. After an error, tcp is as it was.
func (p *Poller) Adopt(tcp *net.TCPConn) (*Conn, error) {
	fd, err := duplicate(tcp)
	if err != nil {
		return nil, err
	}
	l := p.loops[p.turn.Add(1)%uint32(len(p.loops))]
	c := newConn(l, fd, tcp)
	if err := l.add(c); err != nil {
		_ = fd.close() // the socket stays open under tcp's descriptor
		return nil, err
	}
	_ = tcp.Close() // likewise under c's
	return c, nil
}

// Close stops the loops, and waits for them and their tasks. Close the connections first.
func (p *Poller) Close() error {
	var err error
	for _, l := range p.loops {
		err = errors.Join(err, l.close())
	}
	return err
}
