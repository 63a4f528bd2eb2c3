// Package loglimit keeps what may happen to every message from flooding the log.
package loglimit

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"bridge/core/internal/message"
)

const (
	// The log tells of drops once they have paused for dropQuiet, but no more often
	// than every dropSpacing. If they go on, it tells of them every dropLongest.
	dropQuiet   = time.Second
	dropSpacing = 10 * time.Second
	dropLongest = time.Minute

	// dropLines bounds the queues that one report names.
	dropLines = 10
)

// Drops gathers the messages that are dropped or held, so that the log gives their true number in few lines.
type Drops struct {
	Log *slog.Logger

	mu       sync.Mutex
	counts   map[dropKey]int64 // nil while there is nothing to report
	changed  bool              // since the timer was set
	timer    *time.Timer
	since    time.Time // of the first count
	reported time.Time
}

type dropKey struct {
	queue  string // or the client, for a subscriber with no backlog; empty if neither had the message
	reason message.Reason
	held   bool
}

// Dropped counts messages that have ended with no letter.
func (d *Drops) Dropped(queue string, why message.Reason, n int64) {
	d.add(dropKey{queue: queue, reason: why}, n)
}

// Held counts a failed message that stays in its queue.
func (d *Drops) Held(queue string, why message.Reason) {
	d.add(dropKey{queue: queue, reason: why, held: true}, 1)
}

func (d *Drops) add(key dropKey, n int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.counts == nil {
		d.counts, d.since = make(map[dropKey]int64), time.Now()
		d.timer = time.AfterFunc(dropQuiet, d.reportIfDue)
	} else {
		d.changed = true
	}
	d.counts[key] += n
}

func (d *Drops) reportIfDue() {
	d.mu.Lock()
	early := d.counts != nil && time.Since(d.since) < dropLongest && (d.changed || time.Since(d.reported) < dropSpacing)
	if early {
		d.changed = false
		d.timer.Reset(dropQuiet)
	}
	d.mu.Unlock()
	if !early {
		d.Report()
	}
}

// Report logs all that was counted since the last report.
func (d *Drops) Report() {
	d.mu.Lock()
	counts := d.counts
	if counts != nil {
		d.timer.Stop()
		d.counts, d.changed, d.reported = nil, false, time.Now()
	}
	d.mu.Unlock()

	keys := slices.SortedFunc(maps.Keys(counts), func(a, b dropKey) int { return cmp.Compare(counts[b], counts[a]) })
	var others, dropped, held int64
	for i, key := range keys {
		switch n := counts[key]; {
		case i < dropLines && key.held:
			d.Log.Warn("queue holds failed messages, because its dead store has no room for them",
				"queue", key.queue, "reason", key.reason, "held", n)
		case i < dropLines:
			d.Log.Warn("queue is dropping messages", "queue", key.queue, "reason", key.reason, "dropped", n)
		case key.held:
			others, held = others+1, held+n
		default:
			others, dropped = others+1, dropped+n
		}
	}
	if others > 0 {
		d.Log.Warn("more queues are dropping or holding messages", "queues", others, "dropped", dropped, "held", held)
	}
}
