package cluster

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"bridge/core"
	"bridge/internal/clock"
	"bridge/internal/cluster/relay"
)

// reclaimDelay lets another node take over from one whose epoch has ended.
const reclaimDelay = time.Second

// A localPartition is a node's part in one partition: as a standby, and now and then as its owner.
type localPartition struct {
	node      *Node
	number    int
	log       *slog.Logger
	nc        *nats.Conn // for the stream alone
	lease     *lease
	follower  *follower
	epoch     atomic.Pointer[Epoch]
	lastError atomic.Pointer[error]
	failed    bool // its last epoch ended for a reason of this node's own, and no other node has served since

	refusedBytes int64 // the last max_bytes that NATS would not give its stream, so that the log says it once

	mu           sync.Mutex
	session      *relay.Session // with the owner, if that is another node
	sessionEpoch string
}

func (lp *localPartition) findStream(ctx context.Context, allowed allowance) error {
	if lp.follower != nil {
		return nil
	}
	js, err := jetstream.New(lp.nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	n := lp.node
	stream, err := openStream(ctx, js, lp.number, len(n.partitions), allowed)
	if err != nil {
		return err
	}
	f := &follower{
		stream: stream, store: n.copies, partition: lp.number, log: lp.log, readFailed: lp.noteError,
		checkpointFile: filepath.Join(copyDir(n.options.DataDir), stream.name+".json"),
	}
	if err = f.resume(); err == nil {
		lp.follower = f
	}
	return err
}

func (lp *localPartition) findLease(ctx context.Context, js jetstream.JetStream, allowed allowance) error {
	if lp.lease != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	bucket, err := openBucket(ctx, js, lp.number, allowed)
	if err == nil {
		lp.lease = &lease{bucket: bucket}
	}
	return err
}

// run runs until the node stops.
func (lp *localPartition) run() {
	for e := lp.standBy(); e != nil; e = lp.standBy() {
		lp.own(e)
	}
}

// standBy follows the stream until the node gets the lease, or stops.
func (lp *localPartition) standBy() *Epoch {
	ctx, cancel := context.WithCancel(lp.node.stopping)
	var following sync.WaitGroup
	following.Go(func() { lp.follower.follow(ctx) })
	defer following.Wait()
	defer cancel()

	var wait time.Duration
	for began := time.Now(); ctx.Err() == nil; clock.Sleep(ctx, wait) {
		lp.noteError(lp.lease.refresh(ctx)) // what was seen before serves as well, since it can only be swapped if it still stands
		seen := lp.lease.last()
		lp.dropSessionUnless(seen)
		wait = watchInterval
		if seen.reached(serving) {
			wait, lp.failed = renewInterval*2/3, lp.failed && lp.isOwn(seen)
		} else if seen.revision == 0 {
			seen.since = began
		}
		if lp.mayClaim(seen) {
			e, err := lp.claim(ctx, seen)
			lp.noteError(err)
			if err == nil {
				return e
			}
		}
	}
	return nil
}

func (lp *localPartition) mayClaim(seen leaseView) bool {
	free := time.Since(seen.since)
	if seen.Epoch != "" && !lp.isOwn(seen) { // else nobody acts on it
		free -= leaseTime
	}
	return free >= 0 && lp.node.protocolAllowsClaim(seen) && free >= lp.node.claimDelay(lp, seen.Next)
}

func (lp *localPartition) isOwn(seen leaseView) bool {
	return strings.HasPrefix(seen.Epoch, lp.node.run)
}

// own serves for one epoch.
func (lp *localPartition) own(e *Epoch) {
	err := lp.serve(e)
	lp.failed = err != nil && e.ctx.Err() == nil
	err = cmp.Or(e.close(), err)
	next, handedOver := errors.AsType[handoverError](context.Cause(e.leaving))
	e.release(string(next))
	switch stopping := lp.node.stopping.Err() != nil; {
	case !stopping && handedOver && err == nil:
		lp.log.Info("this node has handed the partition over", "to", string(next))
	case !stopping:
		lp.log.Warn("this node is no longer the owner", "reason", err)
		clock.Sleep(lp.node.stopping, reclaimDelay)
	case err != nil:
		lp.log.Warn("the epoch did not end cleanly", "reason", err)
	}
}

func (lp *localPartition) serve(e *Epoch) error {
	n := lp.node
	if err := e.takeOver(); err != nil {
		return err
	}
	n.share()
	others, err := relay.Listen(n.relays, relayAddress(e.id), e.admitRelayed)
	if err != nil {
		return err
	}
	defer others.Close()
	lp.epoch.Store(e)
	defer lp.epoch.Store(nil)
	return n.host.Serve(e)
}

// owner returns the lease, and its epoch if that is this node's. An owner of another protocol counts as none.
func (lp *localPartition) owner() (*Epoch, leaseView) {
	if !lp.node.joined.Load() {
		return nil, leaseView{}
	}
	seen, e := lp.lease.last(), lp.epoch.Load()
	if seen.protocol != core.ClusterProtocol {
		return nil, leaseView{}
	}
	if !lp.isOwn(seen) {
		return nil, seen
	}
	if e == nil || e.id != seen.Epoch || e.Owned() != nil {
		return nil, leaseView{}
	}
	return e, seen
}

// served reports whether some node takes the partition's clients.
func (lp *localPartition) served() bool {
	_, seen := lp.owner()
	return seen.reached(serving)
}
