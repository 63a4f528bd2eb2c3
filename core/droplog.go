package core

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// The log tells of drops once they have paused for dropLogQuiet, but no more often
	// than every dropLogSpacing. If they go on, it tells of them every dropLogLongest.
	dropLogQuiet   = time.Second
	dropLogSpacing = 10 * time.Second
	dropLogLongest = time.Minute

	// dropLogLines bounds the queues that one report names.
	dropLogLines = 10
)

// dropLog gathers the messages that are dropped or held, so that the log gives their true number in few lines.
type dropLog struct {
	log *slog.Logger

	mu       sync.Mutex
	counts   map[dropKey]int64 // nil while there is nothing to report
	changed  bool              // since the timer was set
	timer    *time.Timer
	since    time.Time // of the first count
	reported time.Time
}

type dropKey struct {
	queue  string // or the client, for a subscriber with no backlog; empty if neither had the message
	reason Reason
	held   bool
}

// countDropped counts and logs messages that end with no letter.
func (b *Broker) countDropped(queue string, why Reason, n int64) {
	b.losses.countDropped(why, n)
	if why != noConsumer && why != NoConsumers { // their sender asked for no more than that
		b.dropLog.add(dropKey{queue: queue, reason: why}, n)
	}
}

func (t *dropLog) add(key dropKey, n int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts, t.since = make(map[dropKey]int64), time.Now()
		t.timer = time.AfterFunc(dropLogQuiet, t.reportIfDue)
	} else {
		t.changed = true
	}
	t.counts[key] += n
}

func (t *dropLog) reportIfDue() {
	t.mu.Lock()
	early := t.counts != nil && time.Since(t.since) < dropLogLongest && (t.changed || time.Since(t.reported) < dropLogSpacing)
	if early {
		t.changed = false
		t.timer.Reset(dropLogQuiet)
	}
	t.mu.Unlock()
	if !early {
		t.report()
	}
}

// report logs all that was counted since the last report.
func (t *dropLog) report() {
	t.mu.Lock()
	counts := t.counts
	if counts != nil {
		t.timer.Stop()
		t.counts, t.changed, t.reported = nil, false, time.Now()
	}
	t.mu.Unlock()

	keys := slices.SortedFunc(maps.Keys(counts), func(a, b dropKey) int { return cmp.Compare(counts[b], counts[a]) })
	var others, dropped, held int64
	for i, key := range keys {
		switch n := counts[key]; {
		case i < dropLogLines && key.held:
			t.log.Warn("queue holds failed messages, because its dead store has no room for them",
				"queue", key.queue, "reason", key.reason, "held", n)
		case i < dropLogLines:
			t.log.Warn("queue is dropping messages", "queue", key.queue, "reason", key.reason, "dropped", n)
		case key.held:
			others, held = others+1, held+n
		default:
			others, dropped = others+1, dropped+n
		}
	}
	if others > 0 {
		t.log.Warn("more queues are dropping or holding messages", "queues", others, "dropped", dropped, "held", held)
	}
}

// logTransient tells of the messages that end with the broker, because only memory or temp holds them.
func (b *Broker) logTransient() {
	var messages, queues int64
	for _, q := range b.Queues() {
		q.mu.Lock()
		if n := q.usage.transient; n > 0 {
			messages, queues = messages+n, queues+1
		}
		q.mu.Unlock()
	}
	if messages > 0 {
		b.log.Warn("the stop drops non-persistent messages", "dropped", messages, "queues", queues)
	}
}
