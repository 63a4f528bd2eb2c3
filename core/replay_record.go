package core

import (
	"encoding/json"
	"fmt"
	"strings"

	"bridge/core/internal/journal"
)

// replayKeyPrefix and a subscription's key name its replayRecord in the queue's table.
const replayKeyPrefix = "$replay/"

// A replayRecord is what a durable queue stores of a replay.
type replayRecord struct {
	Position uint64  `json:"position"`       // the queue's entries with higher ids wait for the replay
	Settled  uint64  `json:"settled"`        // all of its messages up to this id are acked
	Sent     uint64  `json:"sent,omitempty"` // those up to this one may have gone out before a restart
	UpTo     uint64  `json:"up_to"`
	Since    Instant `json:"since,omitempty"`
	Began    uint64  `json:"began,omitempty"`
}

func (q *Queue) saveReplaysLocked() {
	if q.replays != nil {
		for r := range q.replays.unsaved {
			r.saveLocked()
		}
	}
}

func (r *replay) saveSoonLocked(later *deferredWork) {
	if q := r.queue; q.durable {
		q.replays.unsaved[r] = struct{}{}
		q.wakeAtLocked(later.time().Add(journal.LazyCommit))
	}
}

// saveLocked stores how far a durable queue's replay has come.
func (r *replay) saveLocked() {
	q := r.queue
	if !q.durable {
		return
	}
	delete(q.replays.unsaved, r)
	c := r.cursor
	record := replayRecord{Position: r.Position, Settled: c.After, Sent: max(r.Sent, c.After), UpTo: c.UpTo, Since: c.Since, Began: c.Began}
	if c.Overtaken && c.After > 0 {
		record.Settled-- // so that the gap is found again, unless the subscriber has been told of it
	}
	if len(r.ready) > 0 {
		record.Settled = r.ready[0].entry.ID - 1
	}
	if r.unacked > 0 {
		for d := range q.deliveriesLocked {
			if m := d.replayed; m != nil && m.replay == r {
				record.Settled = min(record.Settled, m.entry.ID-1)
			}
		}
	}
	q.table.Update(replayKeyPrefix+r.subscription.Key, stateRecord("", record).Value)
}

// restoreReplays takes up the replays that a recovered queue had stored, and returns the highest id that they name.
func (q *Queue) restoreReplays() (highest uint64, err error) {
	for key, value := range q.table.All() {
		name, ok := strings.CutPrefix(key, replayKeyPrefix)
		if !ok {
			continue
		}
		r := &replay{queue: q, subscription: q.subscriber.subs.Get(name)}
		if err := json.Unmarshal(value, &r.replayRecord); err != nil {
			return 0, fmt.Errorf("reading the stored record %.200q: %w", itemKey(q.id, key), err)
		}
		if r.subscription == nil || r.Position <= q.fence { // a crash came between two writes
			q.table.Delete(key)
			continue
		}
		r.cursor = replayCursor{Filter: r.subscription.Filter, Since: r.Since, After: r.Settled, UpTo: r.UpTo, Began: r.Began}
		r.enlistLocked(nil)
		highest = max(highest, r.Position)
	}
	return highest, nil
}
