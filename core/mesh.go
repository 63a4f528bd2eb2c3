package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/wakeup"
	"bridge/internal/binenc"
)

// failoverPatience is how long a request waits for a partition to have an owner again.
const failoverPatience = 15 * time.Second

// meshVersion is what both ends of a trunk must speak.
const meshVersion = 2

// A mesh is a partition's dealings with the others.
type mesh struct {
	broker  *Broker
	peers   []*peer       // by partition; nil in its own place
	changed wakeup.Signal // fires when a trunk comes up
	trunks  sync.WaitGroup
	office  office
	letters letterQueue
	totals  *peerTotals

	greeted, flushed, joined milestone

	mu        sync.Mutex
	closed    bool
	retaining map[chan struct{}]struct{} // the exchanges under way that carry a retained message
}

// A peer is another partition, through all its owners.
type peer struct {
	number   int
	outbox   *Queue
	trunk    atomic.Pointer[trunk] // the latest
	interest map[string]heed       // topicIndex.mu guards it
	awaited  map[uint64]*verdict   // by parcel; office.mu guards it

	turn     sync.Mutex // held by the trunk that runs
	received uint64     // the last parcel that was applied

	mu       sync.Mutex
	prepared map[uint64]*prepared // by exchange
}

// A milestone is reached once every peer has passed it.
type milestone struct {
	reached chan struct{}
	missing atomic.Uint32 // a partitionSet
}

func (m *milestone) init(peers partitionSet) {
	m.reached = make(chan struct{})
	m.missing.Store(uint32(peers))
}

// pass notes that p has passed. If it is the last, then runs before anybody learns of it.
func (m *milestone) pass(p *peer, then func()) {
	if m.missing.And(^uint32(only(p.number))) == uint32(only(p.number)) {
		then()
		close(m.reached)
	}
}

func (m *milestone) await(ctx context.Context) error {
	select {
	case <-m.reached:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func newMesh(b *Broker) *mesh {
	m := &mesh{broker: b, peers: make([]*peer, b.partitions), retaining: make(map[chan struct{}]struct{})}
	m.totals = newPeerTotals(b.partitions)
	for number := range m.others().all {
		m.peers[number] = &peer{number: number, awaited: make(map[uint64]*verdict), prepared: make(map[uint64]*prepared)}
	}
	for _, stone := range []*milestone{&m.greeted, &m.flushed, &m.joined} {
		stone.init(m.others())
	}
	return m
}

func (m *mesh) others() partitionSet { return m.broker.everyPartition() &^ only(m.broker.partition) }

// An unreachableError names a partition that has no owner, or whose owner does not answer.
type unreachableError int

func (e unreachableError) Error() string {
	return fmt.Sprintf("partition %d is unavailable", int(e))
}
func (unreachableError) Is(target error) bool { return target == ErrUnavailable }

// Joined returns a channel that is closed once the broker may take clients: it
// knows what the other partitions subscribe to, and has all that they owed it.
func (b *Broker) Joined() <-chan struct{} {
	if b.mesh == nil {
		return wakeup.Fired
	}
	return b.mesh.joined.reached
}

// Trunk speaks with the broker of another partition, which calls Trunk with the other end of
// conn, until conn fails or either closes. It closes conn, and takes the place of any earlier call for that partition.
func (b *Broker) Trunk(partition int, conn io.ReadWriteCloser) error {
	m := b.mesh
	if m == nil || partition < 0 || partition >= b.partitions || partition == b.partition {
		return errors.Join(fmt.Errorf("%w trunk from partition %d to %d, of %d", ErrInvalid, b.partition, partition, b.partitions), conn.Close())
	}
	t := newTrunk(m, m.peers[partition], conn)
	if !m.enlist(t) {
		return errors.Join(ErrStopping, conn.Close())
	}
	defer m.trunks.Done()
	t.peer.turn.Lock()
	defer t.peer.turn.Unlock()
	return t.run()
}

func (m *mesh) enlist(t *trunk) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return false
	}
	m.trunks.Add(1)
	if old := t.peer.trunk.Swap(t); old != nil {
		old.end(errors.New("a newer trunk takes its place"))
	}
	return true
}

// A trunk begins in three steps, which both ends take:
//
//  1. A hello says what the partition subscribes to. With all hellos it can route, so parcels may come and go.
//  2. Flushed follows the last parcel from before this trunk. Whatever else the peer had prepared was never decided.
//  3. Ready says that all peers are flushed. From here on the partition takes requests.
//
// So a partition that restarts offers no message that a transaction elsewhere has acked.

func (t *trunk) greet() error {
	b := t.broker
	b.topics.introduce(t, func(w *binenc.Writer) {
		w.B = append(w.B, meshVersion, byte(b.partition), byte(b.partitions))
		w.Uint(max(b.ids.Load(), t.peer.received))
	})
	f, err := binenc.ReadFrame(t.in)
	if err != nil {
		return err
	}
	r := binenc.NewReader(f.Payload)
	got, want := []byte{f.Kind, r.Byte(), r.Byte(), r.Byte()}, []byte{frameHello, meshVersion, byte(t.peer.number), byte(b.partitions)}
	if !slices.Equal(got, want) {
		return fmt.Errorf("%w hello: its kind, version, partition and number of partitions are %d, not %d", ErrInvalid, got, want)
	}
	b.raiseIDs(r.Uint()) // or a parcel could pass for a repetition, if this node's clock is behind its predecessor's
	b.topics.learn(t.peer, r, true)
	t.mesh.greeted.pass(t.peer, func() {})
	return errors.Join(r.Err(), t.mesh.greeted.await(t.ctx))
}

func (t *trunk) flush() {
	if t.mesh.drain(t.ctx, t.peer) == nil {
		t.send(frameFlushed, 0, nil)
	}
}

func (t *trunk) onFlushed() {
	t.peer.dropPrepared(false)
	t.tasks.Go(func() {
		if t.mesh.flushed.pass(t.peer, t.broker.begin); t.mesh.flushed.await(t.ctx) == nil {
			t.send(frameReady, 0, nil)
		}
	})
}

func (t *trunk) onReady() {
	t.up.Store(true)
	t.mesh.changed.Fire()
	t.tasks.Go(func() {
		if t.mesh.flushed.await(t.ctx) == nil {
			t.mesh.joined.pass(t.peer, func() {})
		}
	})
}

// current returns the trunk to a partition, or nil while there is none that takes requests.
func (m *mesh) current(partition int) *trunk {
	if t := m.peers[partition].trunk.Load(); t != nil && t.up.Load() && t.ctx.Err() == nil {
		return t
	}
	return nil
}

// reach is current, but waits out a failover.
func (m *mesh) reach(ctx context.Context, partition int) (*trunk, error) {
	if t := m.current(partition); t != nil {
		return t, nil
	}
	timeout := time.After(failoverPatience)
	for !m.broker.stopping.Load() && m.broker.checkOwned() == nil {
		changed := m.changed.Next()
		if t := m.current(partition); t != nil {
			return t, nil
		}
		select {
		case <-changed:
		case <-time.After(recheck):
		case <-timeout:
			return nil, unreachableError(partition)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return nil, ErrStopping
}

// close lets what is under way finish, for a moment, and then ends the trunks.
func (m *mesh) close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	for number := range m.others().all {
		if t := m.peers[number].trunk.Load(); t != nil {
			t.awaitQuiet(ctx)
			t.end(ErrStopping)
		}
	}
	m.trunks.Wait()
	m.letters.await(context.Background())
}
