package core

import "bridge/core/internal/partset"

// A backlog that is opened with BacklogOptions.Claim lasts until each partition has released it.

func (p placement) claimant() int { return p.partition }

// unclaimedBut returns the partitions that do not need a backlog which one of them has just made.
func (p placement) unclaimedBut(claimant int) partset.Set {
	return p.everyPartition() &^ partset.Only(claimant)
}

// claim reports whether the queue still exists.
func (q *Queue) claim(partition int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.setUnclaimedLocked(q.unclaimed &^ partset.Only(partition))
	return !q.deleted
}

func (q *Queue) setUnclaimedLocked(s partset.Set) {
	if s != q.unclaimed {
		q.unclaimed = s
		q.saveLocked()
	}
}

// release ends one partition's claim on a backlog, and the backlog with the last one.
func (b *Broker) release(name string, claimant int) error {
	if q := b.Queue(name); q != nil {
		q.deleteIf(func() bool {
			q.setUnclaimedLocked(q.unclaimed | partset.Only(claimant))
			return q.unclaimed == b.everyPartition()
		})
	}
	return nil
}
