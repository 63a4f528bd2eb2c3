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

	"bridge/internal/cluster/relay"
)

// restTime lets another node take over from one whose term has ended.
const restTime = time.Second

// A seat is a node's part in one partition: as a standby, and now and then as its owner.
type seat struct {
	node     *Node
	number   int
	log      *slog.Logger
	nc       *nats.Conn // for the stream alone
	lease    *lease
	follower *follower
	term     atomic.Pointer[Term]
	trouble  atomic.Pointer[error]
	failed   bool // its last term ended for a reason of this node's own, and no other node has served since

	mu          sync.Mutex
	session     *relay.Session // with the owner, if that is another node
	sessionTerm string
}

func (s *seat) findStream(ctx context.Context) error {
	if s.follower != nil {
		return nil
	}
	js, err := jetstream.New(s.nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	n := s.node
	stream, err := openStream(ctx, js, s.number, len(n.seats))
	if err != nil {
		return err
	}
	f := &follower{
		stream: stream, store: n.copies, partition: s.number, log: s.log, unheard: s.noteTrouble,
		noteFile: filepath.Join(copyDir(n.options.DataDir), stream.name+".json"),
	}
	if err = f.resume(); err == nil {
		s.follower = f
	}
	return err
}

func (s *seat) findLease(ctx context.Context, js jetstream.JetStream) error {
	if s.lease != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	bucket, err := openBucket(ctx, js, s.number)
	if err == nil {
		s.lease = &lease{bucket: bucket}
	}
	return err
}

// occupy runs until the node stops.
func (s *seat) occupy() {
	for t := s.standBy(); t != nil; t = s.standBy() {
		s.own(t)
	}
}

// standBy follows the stream until the node gets the lease, or stops.
func (s *seat) standBy() *Term {
	ctx, cancel := context.WithCancel(s.node.stopping)
	var following sync.WaitGroup
	following.Go(func() { s.follower.follow(ctx) })
	defer following.Wait()
	defer cancel()

	var wait time.Duration
	for began := time.Now(); ctx.Err() == nil; pause(ctx, wait) {
		s.noteTrouble(s.lease.look(ctx)) // what was seen before serves as well, since it can only be swapped if it still stands
		seen := s.lease.last()
		s.dropSessionUnless(seen)
		if wait = watchInterval; seen.reached(serving) {
			wait, s.failed = renewInterval*2/3, s.failed && s.isOwn(seen)
		} else if seen.revision == 0 {
			seen.since = began
		}
		if s.mayClaim(seen) {
			t, err := s.claim(ctx, seen)
			if s.noteTrouble(err); err == nil {
				return t
			}
		}
	}
	return nil
}

func (s *seat) mayClaim(seen sighting) bool {
	free := time.Since(seen.since)
	if seen.Term != "" && !s.isOwn(seen) { // else nobody acts on it
		free -= leaseTime
	}
	return free >= 0 && free >= s.node.deference(s, seen.Next)
}

func (s *seat) isOwn(seen sighting) bool { return strings.HasPrefix(seen.Term, s.node.run) }

// own serves for one term.
func (s *seat) own(t *Term) {
	err := s.serve(t)
	s.failed = err != nil && t.ctx.Err() == nil
	err = cmp.Or(t.close(), err)
	next, handedOver := errors.AsType[successor](context.Cause(t.leaving))
	t.release(string(next))
	switch stopping := s.node.stopping.Err() != nil; {
	case !stopping && handedOver && err == nil:
		s.log.Info("this node has handed the partition over", "to", string(next))
	case !stopping:
		s.log.Warn("this node is no longer the owner", "reason", err)
		pause(s.node.stopping, restTime)
	case err != nil:
		s.log.Warn("the term did not end cleanly", "reason", err)
	}
}

func (s *seat) serve(t *Term) error {
	n := s.node
	if err := t.takeOver(); err != nil {
		return err
	}
	n.share()
	others, err := relay.Listen(n.relays, relayAddress(t.id), t.admitRelayed)
	if err != nil {
		return err
	}
	defer others.Close()
	s.term.Store(t)
	defer s.term.Store(nil)
	return n.host.Serve(t)
}

// owner returns the lease, and its term if that is this node's.
func (s *seat) owner() (*Term, sighting) {
	if !s.node.joined.Load() {
		return nil, sighting{}
	}
	seen, t := s.lease.last(), s.term.Load()
	if !s.isOwn(seen) {
		return nil, seen
	}
	if t == nil || t.id != seen.Term || t.Owned() != nil {
		return nil, sighting{}
	}
	return t, seen
}

// served reports whether some node takes the partition's clients.
func (s *seat) served() bool {
	_, seen := s.owner()
	return seen.reached(serving)
}
