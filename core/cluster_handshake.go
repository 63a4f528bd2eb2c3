package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"bridge/core/internal/partset"
	"bridge/internal/binenc"
)

// ClusterProtocol is the version of what partitions say to each other. Nodes that differ in it never serve together.
const ClusterProtocol = 2

func (conn *peerConn) greet() error {
	b := conn.broker
	conn.cluster.introduce(conn, func(w *binenc.Writer) {
		w.B = append(w.B, ClusterProtocol, byte(b.partition), byte(b.partitions))
		w.Uint(max(b.ids.Last(), conn.peer.received))
	})
	f, err := conn.Read(func() {})
	if err != nil {
		return err
	}
	r := binenc.NewReader(f.Payload)
	got, want := []byte{f.Kind, r.Byte(), r.Byte(), r.Byte()}, []byte{frameHello, ClusterProtocol, byte(conn.peer.number), byte(b.partitions)}
	if !slices.Equal(got, want) {
		return fmt.Errorf("%w hello: its kind, version, partition and number of partitions are %d, not %d", ErrInvalid, got, want)
	}
	b.ids.Raise(r.Uint()) // or an outbox record could pass for a repetition, if this node's clock is behind its predecessor's
	conn.learn(r, true)
	conn.cluster.greeted.pass(conn.peer, func() {})
	return errors.Join(r.Err(), conn.cluster.greeted.await(conn.Context()))
}

func (conn *peerConn) flush() {
	if conn.cluster.drain(conn.Context(), conn.peer) == nil {
		conn.Send(frameFlushed, 0, nil)
	}
}

func (conn *peerConn) onFlushed() {
	conn.releaseUndecided()
	conn.Go(func() {
		conn.cluster.flushed.pass(conn.peer, conn.broker.begin)
		if conn.cluster.flushed.await(conn.Context()) == nil {
			conn.Send(frameReady, 0, nil)
		}
	})
}

func (conn *peerConn) onReady() {
	conn.beginOneWay()
	conn.peer.silence.Store(0)
	conn.up.Store(true)
	conn.cluster.changed.Fire()
	conn.Go(func() {
		if conn.cluster.flushed.await(conn.Context()) == nil {
			conn.cluster.joined.pass(conn.peer, func() {})
		}
	})
}

// A barrier is reached once every peer has passed it.
type barrier struct {
	reached chan struct{}
	missing atomic.Uint32 // a partset.Set
}

func (m *barrier) init(peers partset.Set) {
	m.reached = make(chan struct{})
	m.missing.Store(uint32(peers))
}

// pass notes that p has passed. If it is the last, then runs before anybody learns of it.
func (m *barrier) pass(p *peer, then func()) {
	if m.missing.And(^uint32(partset.Only(p.number))) == uint32(partset.Only(p.number)) {
		then()
		close(m.reached)
	}
}

func (m *barrier) await(ctx context.Context) error {
	select {
	case <-m.reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
