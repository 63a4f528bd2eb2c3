package cluster

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"bridge/internal/clock"
	"bridge/store"
)

// An account that has reached its quota takes no write at all: no lease, no ack and no purge.
// So the broker's own limit must stop publishers first, and must count what NATS counts.

const (
	quotaInterval = 5 * time.Second
	meterInterval = 250 * time.Millisecond

	// messageOverhead is about what NATS counts for a message's subject, headers and frame.
	messageOverhead = 200
)

// StoreLimit returns a partition's share of limits.store, lowered to what the NATS account has room for. Zero is no limit.
func (n *Node) StoreLimit(configured int64) int64 { return tightest(configured, n.storeQuota.Load()) }

// limitCopies also sizes the log, whose entries take their room in the stream until the next ones replace them.
func (n *Node) limitCopies() { n.copies.SetLimit(n.StoreLimit(n.storeLimit.Load())) }

// readQuota works out each partition's room, from the account's quota and the streams' max_bytes.
func (n *Node) readQuota(ctx context.Context) error {
	if n.server != nil {
		return nil // the embedded server has no quota
	}
	js, err := jetstream.New(n.nc)
	if err != nil {
		return err
	}
	allowed, err := n.readAllowance(ctx, js)
	if err != nil {
		return err
	}
	room := allowed.quota
	for _, lp := range n.partitions {
		maxBytes, err := lp.reserve(ctx, js, allowed.streamBytes)
		if err != nil {
			return err
		}
		room = tightest(room, maxBytes)
	}
	quota := withoutHeadroom(room)
	if old := n.storeQuota.Swap(quota); old != quota && quota > 0 {
		n.log.Info("the NATS account's quota bounds limits.store", "bytes", quota*int64(len(n.partitions)))
	}
	n.limitCopies()
	return nil
}

// followQuota hands each change of the quota to the host, until the node stops.
func (n *Node) followQuota() {
	for clock.Sleep(n.stopping, quotaInterval) {
		if n.readQuota(n.stopping) == nil {
			n.host.ApplyStoreLimit()
		}
	}
}

// A meter knows about how many bytes NATS counts for a stream. That can be far more than the
// local copy has, since small records cost more there, and each deleted one leaves a tombstone.
type meter struct {
	grown  atomic.Int64 // by this node's commits, as estimated
	offset atomic.Int64 // what that estimate lacks, by what NATS has said
	on     atomic.Bool
}

func (m *meter) add(records []store.Record) {
	var bytes int64
	for _, r := range records {
		bytes += int64(len(r.Value)-r.Replaces) + messageOverhead
	}
	m.grown.Add(bytes)
}

// bytes returns 0 unless there is a quota.
func (m *meter) bytes() int64 {
	if !m.on.Load() {
		return 0
	}
	return m.offset.Load() + m.grown.Load()
}

// correct takes in what NATS answered to a question that was asked when the meter had grown by then. The answer may or
// may not count the commits since. So the estimate moves only as far as it must, and never counts those twice.
func (m *meter) correct(answer, then int64) {
	now := m.grown.Load()
	least, most := answer-max(then, now), answer-min(then, now)
	m.offset.Store(min(max(m.offset.Load(), least), most))
	m.on.Store(true)
}

// measure corrects the stream's meter. If NATS does not answer, the estimate goes on.
func (s *stream) measure(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	grown := s.meter.grown.Load()
	reply, err := s.nc.RequestWithContext(ctx, "$JS.API.STREAM.INFO."+s.name, nil)
	if err != nil {
		return
	}
	var info struct{ State *jetstream.StreamState }
	if json.Unmarshal(reply.Data, &info) == nil && info.State != nil {
		s.meter.correct(int64(info.State.Bytes), grown)
	}
}

// keepMeter measures the stream while the epoch lasts and there is a quota.
func (e *Epoch) keepMeter() {
	s := e.local.follower.stream
	defer s.meter.on.Store(false)
	for more := true; more; more = clock.Sleep(e.ctx, meterInterval) {
		if e.local.node.storeQuota.Load() > 0 {
			s.measure(e.ctx)
		} else {
			s.meter.on.Store(false)
		}
	}
}
