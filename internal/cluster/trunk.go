package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
)

// The doors that every term has, besides those for clients.
const (
	trunkDoor  = "trunk"
	backupDoor = "backup"
)

// Connect runs trunk for a connection to each other partition's owner, again whenever
// it returns, until the term is done. To end it, close the core and then call wait.
func (t *Term) Connect(trunk func(partition int, conn io.ReadWriteCloser) error) (wait func()) {
	var running sync.WaitGroup
	run := func(partition int, conn net.Conn) {
		err := trunk(partition, conn)
		t.seat.noteTrouble(fmt.Errorf("the trunk to partition %d has ended: %w", partition, err))
		t.seat.log.Debug("a trunk has ended", "to", partition, "reason", err)
	}
	trunks, backups := t.Listen(trunkDoor), t.Listen(backupDoor)
	running.Go(func() { serveEach(trunks, &running, func(g *guest) { run(g.arrival.From, g) }) })
	running.Go(func() { serveEach(backups, &running, t.sendBackup) })
	t.advance(open)

	// Of each pair, the lower dials.
	for _, other := range t.seat.node.seats[t.seat.number+1:] {
		running.Go(func() {
			for ; t.leaving.Err() == nil; pause(t.leaving, retryPause) {
				if conn, err := other.dial(t.leaving, Arrival{Door: trunkDoor, From: t.seat.number}, open); err == nil {
					run(other.number, conn)
				}
			}
		})
	}
	return func() {
		t.leave(context.Canceled)
		_, _ = trunks.Close(), backups.Close() // a door cannot fail to
		running.Wait()
	}
}

func serveEach(door net.Listener, running *sync.WaitGroup, serve func(*guest)) {
	for {
		conn, err := door.Accept()
		if err != nil {
			return
		}
		g, _ := conn.(*guest)
		running.Go(func() { serve(g) })
	}
}
