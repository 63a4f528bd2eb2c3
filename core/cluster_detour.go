package core

import (
	"context"
	"math"
	"slices"
	"time"

	"bridge/core/internal/partset"
	"bridge/core/internal/policy"
	"bridge/core/internal/rpc"
)

// A lost node's connections take seconds to end, and its partitions as long to come back. A two-phase
// commit does not wait that long for a partition whose parts could go one way. It goes round that one instead.

const (
	// detourAfter is how long a peer must have been silent for that.
	detourAfter = 500 * time.Millisecond

	// probeInterval is the step in which silence is counted, so that a pause of this process counts for one step.
	probeInterval = 100 * time.Millisecond

	disconnected = math.MaxInt64 // the silence of a peer that has no connection
)

// silentFor reports whether the peer has answered nothing for that long, while somebody waited for it.
func (p *peer) silentFor(d time.Duration) bool { return p.silence.Load() >= int64(d) }

// awaitUnlessSilent reports whether done is closed before the peer has been silent for that long, or the wait is ended.
func (conn *peerConn) awaitUnlessSilent(ctx context.Context, done <-chan struct{}, patience time.Duration) bool {
	silence := &conn.peer.silence
	for before := silence.Load(); before < int64(patience); before = silence.Load() {
		select {
		case <-done:
			return true
		case <-ctx.Done():
			return false
		case <-conn.Context().Done():
			return false
		case <-time.After(probeInterval):
		}
		if silence.CompareAndSwap(before, before+int64(probeInterval)) { // of several that wait, one counts
			conn.Send(frameOneWay, 0, nil) // the credit for it ends the silence
		}
	}
	return false
}

// A detour is what a two-phase commit knows of the partitions that it may go round.
type detour struct {
	silent   partset.Set // as they were when the run began
	needed   partset.Set // they have a part that cannot go one way
	diverted partset.Set // they get their parts one way
}

func (cl *cluster) newDetour() (d detour) {
	for partition := range cl.others().All {
		if cl.peers[partition].silentFor(detourAfter) || cl.current(partition) == nil {
			d.silent |= partset.Only(partition)
		}
	}
	return d
}

// add takes the parts that go one way out of s.keep. It reports false if s would overtake some, and must wait for the next run.
func (d *detour) add(tx *Tx, s *split) bool {
	var optional partset.Set
	if tx.cluster.quiet && !tx.lasts() && !s.whole {
		optional = s.onlyForSubscribers()
	}
	needed := s.keep &^ optional
	if needed&d.diverted != 0 {
		return false
	}
	d.needed |= needed
	s.oneWay = optional & d.silent &^ d.needed
	s.keep &^= s.oneWay
	d.diverted |= s.oneWay
	return true
}

// onlyForSubscribers returns the other partitions that have a part only because they subscribe to its topic.
func (s *split) onlyForSubscribers() (partitions partset.Set) {
	for partition := range (s.keep & s.broker.cluster.others()).All {
		needsMore := slices.ContainsFunc(s.parts[partition].sends, func(one send) bool {
			m, to := one.message, policy.Or(one.part, partTarget{})
			kept := partition == primary && (m.Retain || s.archives)
			return kept || m.To.Queue || !to.source || len(to.queues)+len(to.bound) > 0
		})
		if !needsMore {
			partitions |= partset.Only(partition)
		}
	}
	return partitions
}

// sendDiverted follows the commit of the first n transactions.
func (x *twoPhaseCommit) sendDiverted(n int) {
	for _, s := range x.splits[:n] {
		for partition := range s.oneWay.All {
			for _, one := range s.parts[partition].sends {
				x.client.paceOneWay(x.client.sendOneWay(partset.Only(partition), one.message))
			}
		}
	}
}

// givesUp reports whether the run should go on without the answer to a call.
func (p remoteParticipant) givesUp(call rpc.Call) bool {
	if p.commit.detour.needed.Has(p.conn.peer.number) {
		return false
	}
	return !p.conn.awaitUnlessSilent(context.Background(), call.Answered(), detourAfter)
}
