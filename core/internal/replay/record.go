package replay

import (
	"encoding/json"
	"fmt"
	"strings"

	"bridge/core/internal/memory"
	"bridge/core/internal/message"
	"bridge/core/internal/subscription"
	"bridge/core/internal/table"
)

// keyPrefix and a subscription's key name its record in the queue's table.
const keyPrefix = "$replay/"

// A record is what a durable queue stores of a replay.
type record struct {
	Position uint64          `json:"position"`       // the queue's entries with higher ids wait for the replay
	Settled  uint64          `json:"settled"`        // all of its messages up to this id are acked
	Sent     uint64          `json:"sent,omitempty"` // those up to this one may have gone out before a restart
	UpTo     uint64          `json:"up_to"`
	Since    message.Instant `json:"since,omitempty"`
	Began    uint64          `json:"began,omitempty"`
}

// Save stores the progress that has been put off. A nil set has none.
func (s *Set) Save() {
	if s != nil {
		for r := range s.unsaved {
			r.save()
		}
	}
}

func (r *Replay) saveSoon() {
	if r.set.table != nil {
		r.set.unsaved[r] = struct{}{}
	}
}

func (r *Replay) save() {
	if r.set.table == nil {
		return
	}
	delete(r.set.unsaved, r)
	c := r.Cursor
	stored := record{Position: r.Position, Settled: c.After, Sent: max(r.sent, c.After), UpTo: c.UpTo, Since: c.Since, Began: c.Began}
	if c.Overtaken && c.After > 0 {
		stored.Settled-- // so that the gap is found again, unless the subscriber has been told of it
	}
	if len(r.ready) > 0 {
		stored.Settled = r.Peek().ID - 1
	}
	for it := range r.unacked {
		stored.Settled = min(stored.Settled, it.Entry.ID-1)
	}
	value, _ := json.Marshal(stored) // It has only whole numbers.
	r.set.table.Update(keyPrefix+r.Subscription.Key, value)
}

// Restore returns the replays that a queue's table has stored, or nil if there are none, and the highest id that they name.
// It leaves out those behind the queue's fence, and those whose subscriptions have ended: a crash came between two writes.
func Restore(mem *memory.Account, t *table.Table, fence uint64, subscribed func(key string) *subscription.Compiled) (s *Set, highest uint64, err error) {
	for key, value := range t.All() {
		name, ok := strings.CutPrefix(key, keyPrefix)
		if !ok {
			continue
		}
		var stored record
		if err := json.Unmarshal(value, &stored); err != nil {
			return nil, 0, fmt.Errorf("reading the stored replay %.200q: %w", name, err)
		}
		sub := subscribed(name)
		if sub == nil || stored.Position <= fence {
			t.Delete(key)
			continue
		}
		if s == nil {
			s = NewSet(mem, t)
		}
		r := s.add(sub, stored.Position, Cursor{Filter: sub.Filter, Since: stored.Since, After: stored.Settled, UpTo: stored.UpTo, Began: stored.Began})
		r.sent = stored.Sent
		highest = max(highest, r.Position)
	}
	return s, highest, nil
}
