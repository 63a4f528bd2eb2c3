package cluster

import (
	"errors"
	"slices"
	"time"

	"bridge/internal/clock"
)

var (
	errNotJoined    = errors.New("this node has not joined the cluster yet")
	errNoOwner      = errors.New("this node knows of no owner; there is a failover, or it is cut off from the majority")
	errIncompatible = errors.New("this node runs a release that cannot serve with that of the others; see bridge cluster")
	errJetStreamOff = errors.New("JetStream has stopped, as it does on a full disk; free some space, and start the node again")
)

// Ready says why none of the node's clients would be served now. One partition's failover is no such reason.
func (n *Node) Ready() error {
	if !n.joined.Load() {
		return errNotJoined
	}
	if n.incompatible() {
		return errIncompatible
	}
	if !slices.ContainsFunc(n.partitions, (*localPartition).served) {
		return errNoOwner
	}
	return nil
}

// Failed returns a channel that is closed once the node keeps no replica any more, which only a restart mends.
func (n *Node) Failed() <-chan struct{} { return n.failed }

func (n *Node) watchServer() {
	for clock.Sleep(n.stopping, renewInterval) {
		if !n.server.JetStreamEnabled() {
			n.log.Error("this node has failed", "error", errJetStreamOff)
			close(n.failed)
			return
		}
	}
}

// noteError keeps an error that is retried, in case the partition stays unserved.
func (lp *localPartition) noteError(err error) {
	if err != nil {
		lp.lastError.Store(&err)
	}
}

// warnOfMismatch logs the nodes of unlike protocols whenever they change, and once a minute.
func (n *Node) warnOfMismatch() {
	var last string
	var logged time.Time
	for clock.Sleep(n.stopping, time.Second) {
		err := n.protocolMismatch()
		if err != nil && (err.Error() != last || time.Since(logged) >= time.Minute) {
			last, logged = err.Error(), time.Now()
			n.log.Error("the nodes run releases that cannot serve together", "error", err)
		}
	}
}

// warnOfOutages logs each partition that stays unserved for longer than a failover takes.
func (n *Node) warnOfOutages() {
	quiet := slices.Repeat([]time.Time{time.Now()}, len(n.partitions))
	for clock.Sleep(n.stopping, time.Second) {
		for i, lp := range n.partitions {
			if lp.served() || n.incompatible() { // warnOfMismatch tells of the latter
				quiet[i] = time.Now()
				lp.lastError.Store(nil)
			} else if time.Since(quiet[i]) >= warnInterval {
				quiet[i] = time.Now()
				lp.warn()
			}
		}
	}
}

func (lp *localPartition) warn() {
	log, seen := lp.log, lp.lease.last()
	if err := lp.lastError.Swap(nil); err != nil {
		log = log.With("last_error", *err)
	}
	switch {
	case seen.reached(open):
		log.Warn("the partition is not served: its owner waits for the other partitions", "owner", seen.Node)
	case seen.reached(claimed):
		log.Warn("the partition is not served: its owner is still reading it", "owner", seen.Node)
	default:
		log.Warn("the partition is not served: this node knows of no owner")
	}
}
