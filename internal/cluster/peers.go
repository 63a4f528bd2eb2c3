package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"

	"bridge/internal/clock"
)

// The services that every epoch has, besides those for clients.
const (
	peerService   = "trunk" // An older node dials it by this name, and must get through to be told why it is refused.
	backupService = "backup"
)

// Connect runs servePeer for a connection to each other partition's owner, again whenever
// it returns, until the epoch is done. To end it, close the core and then call wait.
func (e *Epoch) Connect(servePeer func(partition int, conn io.ReadWriteCloser) error) (wait func()) {
	var running sync.WaitGroup
	run := func(partition int, conn net.Conn) {
		err := servePeer(partition, conn)
		e.local.noteError(fmt.Errorf("the connection to partition %d has ended: %w", partition, err))
		e.local.log.Debug("a peer connection has ended", "to", partition, "reason", err)
	}
	peers, backups := e.Listen(peerService), e.Listen(backupService)
	running.Go(func() { serveEach(peers, &running, func(rc *routedConn) { run(rc.info.From, rc) }) })
	running.Go(func() { serveEach(backups, &running, e.sendBackup) })
	e.advance(open)

	// Of each pair, the lower dials.
	for _, other := range e.local.node.partitions[e.local.number+1:] {
		running.Go(func() {
			for ; e.leaving.Err() == nil; clock.Sleep(e.leaving, retryPause) {
				if conn, err := other.dial(e.leaving, ConnInfo{Service: peerService, From: e.local.number}, open); err == nil {
					run(other.number, conn)
				}
			}
		})
	}
	return func() {
		e.leave(context.Canceled)
		_, _ = peers.Close(), backups.Close() // closing one cannot fail
		running.Wait()
	}
}

func serveEach(listener net.Listener, running *sync.WaitGroup, serve func(*routedConn)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		rc, _ := conn.(*routedConn)
		running.Go(func() { serve(rc) })
	}
}
