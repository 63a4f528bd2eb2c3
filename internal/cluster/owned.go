package cluster

import (
	"context"
	"sync/atomic"

	"bridge/core"
	"bridge/store"
)

// lead returns the copy as a partition whose commits go to w. It calls fail if
// one of them is not confirmed, or if the copy turns out to be damaged.
func (f *follower) lead(ctx context.Context, w *writer, fail func(error)) (core.Partition, error) {
	p, err := f.open(replicator{ctx, f, w, fail})
	if err != nil {
		return nil, err
	}
	return &ownedPartition{Partition: p, follower: f, fail: fail}, nil
}

// open returns the copy with the log on top of it.
func (f *follower) open(to store.Replicator) (p core.Partition, err error) {
	log, err := f.unfolded.entries()
	if err == nil {
		p, err = f.replica.Lead(to, log)
	}
	if err != nil {
		f.discard(err)
	}
	return p, err
}

// A replicator takes an owner's commits to the stream. The follower's position moves on only while the log is empty,
// so that a node that loses the partition reads the entries that its copy lacks, as any standby does.
type replicator struct {
	ctx      context.Context
	follower *follower
	writer   *writer
	fail     func(error)
}

func (r replicator) Append(entry []byte) (fits bool, err error) {
	fits, err = r.writer.appendEntry(r.ctx, entry)
	return fits, r.check(err)
}

func (r replicator) Write(records []store.Record, count uint64, folds bool) (err error) {
	f, w := r.follower, r.writer
	switch {
	case len(records) == 0 && (w.entries == 0 || !folds):
		err = r.ctx.Err()
	case folds:
		err = w.fold(r.ctx, messagesOf(records), count)
	default:
		err = w.commit(r.ctx, intent{messagesOf(records), count, w.at.Head.logState})
	}
	if err != nil {
		return r.check(err)
	}
	if w.entries == 0 {
		f.at, f.unfolded = w.at, nil
	}
	f.stream.meter.add(records)
	return nil
}

// check ends the epoch unless err is nil. The next owner may serve the clients, so they are told only to come back.
func (r replicator) check(err error) error {
	if err == nil {
		return nil
	}
	r.fail(err)
	return errNotOwner
}

// readOnly is the Replicator of a copy that is only looked at.
type readOnly struct{}

func (readOnly) Append([]byte) (bool, error)              { return false, core.ErrFenced }
func (readOnly) Write([]store.Record, uint64, bool) error { return core.ErrFenced }

// An ownedPartition mends by a new epoch what a single node could only report.
type ownedPartition struct {
	core.Partition
	follower *follower
	fail     func(error)
	damage   atomic.Pointer[error]
}

func (p *ownedPartition) failOn(err error) error {
	if err != nil {
		p.damage.Store(&err)
		p.fail(err)
	}
	return err
}

func (p *ownedPartition) State() ([]core.State, error) {
	state, err := p.Partition.State()
	return state, p.failOn(err)
}

func (p *ownedPartition) Messages(visit func(*core.Summary)) error {
	return p.failOn(p.Partition.Messages(visit))
}

func (p *ownedPartition) Load(ids []uint64, into []*core.Message) error {
	return p.failOn(p.Partition.Load(ids, into))
}

func (p *ownedPartition) Used() int64 {
	return max(p.Partition.Used(), p.follower.stream.meter.bytes())
}

func (p *ownedPartition) Close() error {
	err := p.Partition.Close()
	if damage := p.damage.Load(); damage != nil {
		err = *damage
	}
	if err != nil {
		p.follower.discard(err)
	}
	return err
}
