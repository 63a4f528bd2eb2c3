package core

import (
	"context"
	"errors"
	"fmt"
	"io"

	"bridge/core/internal/wakeup"
)

// A Member is a broker as the node that runs its partition sees it. It works with one partition too.
type Member struct{ broker *Broker }

// Member returns the broker's API for a cluster.
func (b *Broker) Member() Member { return Member{b} }

// ServePeer speaks with the broker of another partition, which calls ServePeer with the other end of
// stream, until stream fails or either closes. It closes stream, and takes the place of any earlier call for that partition.
func (m Member) ServePeer(partition int, stream io.ReadWriteCloser) error {
	b := m.broker
	cl := b.cluster
	if cl == nil || partition < 0 || partition >= b.partitions || partition == b.partition {
		return errors.Join(fmt.Errorf("%w connection from partition %d to %d, of %d", ErrInvalid, b.partition, partition, b.partitions), stream.Close())
	}
	conn := newPeerConn(cl, cl.peers[partition], stream)
	if !cl.addConn(conn) {
		return errors.Join(ErrStopping, stream.Close())
	}
	defer cl.conns.Done()
	conn.peer.turn.Lock()
	defer conn.peer.turn.Unlock()
	return conn.run()
}

// Joined returns a channel that is closed once the broker may take clients: it
// knows what the other partitions subscribe to, and has all that they owed it.
func (m Member) Joined() <-chan struct{} {
	b := m.broker
	if b.cluster == nil {
		return wakeup.Fired
	}
	return b.cluster.joined.reached
}

// Pause returns once nothing is on its way from one partition to another and none commits,
// so that copies of their stores show one moment. Confirmations wait meanwhile, so call
// resume soon. It fails if the pause has not held throughout.
func (m Member) Pause(ctx context.Context) (resume func() error, err error) {
	b := m.broker
	if b.cluster == nil {
		return func() error { return nil }, nil
	}
	id := b.ids.Next()
	resume = func() error {
		_, err := endPause.poll(b.cluster, b.everyPartition(), id)
		return err
	}
	if _, err = beginPause.askAll(ctx, b.cluster, b.everyPartition(), id); err == nil {
		err = b.operator.SyncAll(ctx)
	}
	if err == nil {
		_, err = freezeStore.poll(b.cluster, b.everyPartition(), id)
	}
	if err != nil {
		_ = resume() // it would only repeat err
		return nil, err
	}
	return resume, nil
}
