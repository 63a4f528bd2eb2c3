package admin

import (
	"context"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/admin/api"
)

const (
	// previewBytes is how much of a body the explorer shows.
	previewBytes = 128

	// The explorer counts each topic as its name and topicOverhead, and keeps at most
	// mostExplorerBytes of them, or an eighth of limits.memory. That is about 150,000 topics.
	topicOverhead     = previewBytes + 160
	mostExplorerBytes = 48 << 20

	// rateWindow is the time in which a message's weight in a rate falls to 1/e.
	rateWindow = 10 * time.Second
)

// A topicWatch is a passive subscriber to every topic.
type topicWatch struct {
	broker *core.Broker
	client *core.Client
	ctx    context.Context // ends if the core evicts the client
	began  time.Time

	mu      sync.Mutex
	topics  map[string]*activity
	room    int64 // bytes that are left for more topics
	partial bool  // some topic has found no room
}

// An activity is what has been seen on one topic.
type activity struct {
	weight float64       // of its messages, as it was at seenAt
	seenAt time.Duration // after the watch began

	// These are of the last message. One that was retained has no time, since the broker has it, or no longer does.
	time, expires core.Instant
	size          int
	preview       []byte
}

func watchTopics(b *core.Broker) (*topicWatch, error) {
	ctx, evict := context.WithCancelCause(context.Background())
	w := &topicWatch{broker: b, ctx: ctx, began: time.Now(), topics: map[string]*activity{}, room: mostExplorerBytes}
	if memory := b.Limits().Memory; memory > 0 {
		w.room = min(w.room, memory/8)
	}
	info := core.ClientInfo{Protocol: "admin", Name: "topic explorer", Trusted: true, Hidden: true, SharesBodies: true}
	client, err := b.Connect(info, io.Discard, evict)
	if err != nil {
		return nil, err
	}
	consumer, err := client.Listen(core.ConsumerOptions{Encoder: w, Passive: true, Metering: true})
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: "#"}, core.NoReplay)
	}
	if err != nil {
		client.Close(nil)
		return nil, err
	}
	w.client = client
	return w, nil
}

// Encode notes a message, and writes nothing.
func (w *topicWatch) Encode(_ *core.Buffer, d *core.Delivery) error {
	m, to := d.Message(), d.Address()
	if to.Queue || to.IsTemporary() {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.topics[to.Name]
	if a == nil {
		if costOf(to.Name) > w.room {
			w.partial = true
			return nil
		}
		w.room -= costOf(to.Name)
		w.broker.CountMemory(costOf(to.Name))
		a = new(activity)
		w.topics[strings.Clone(to.Name)] = a // the name may share its memory with the body
	}
	now := time.Since(w.began)
	a.weight, a.seenAt = a.weightAt(now)+1, now
	a.time = 0
	if !m.Retain {
		a.time, a.expires, a.size = m.Time, d.Deadline(), len(m.Body)
		a.preview = append(a.preview[:0], m.Body[:min(len(m.Body), previewBytes)]...)
	}
	return nil
}

func costOf(topic string) int64 { return int64(len(topic)) + topicOverhead }

func (a *activity) weightAt(now time.Duration) float64 {
	return a.weight * math.Exp((a.seenAt-now).Seconds()/rateWindow.Seconds())
}

// rate returns the messages a second on some topics together.
func (w *topicWatch) rate(topics []string) float64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	now, weight := time.Since(w.began), 0.0
	for _, topic := range topics {
		if a := w.topics[topic]; a != nil {
			weight += a.weightAt(now)
		}
	}
	// A young watch has seen only a part of the window.
	seen := rateWindow.Seconds() * (1 - math.Exp(-max(now.Seconds(), 1)/rateWindow.Seconds()))
	return math.Round(weight/seen*100) / 100
}

// last returns a topic's last message, unless that was retained or has expired.
func (w *topicWatch) last(topic string) (api.LastValue, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := w.topics[topic]
	if a == nil || a.time == 0 || a.expires.Passed(core.Now()) {
		return api.LastValue{}, false
	}
	return lastValueOf(a.preview, a.size, a.time), true
}

func (w *topicWatch) isPartial() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.partial
}

// withSeen adds the topics that the watch has seen to some that are in order.
func (w *topicWatch) withSeen(known []string) []string {
	w.mu.Lock()
	seen := slices.Collect(maps.Keys(w.topics))
	w.mu.Unlock()
	all := known
	for _, topic := range seen {
		if _, found := slices.BinarySearch(known, topic); !found {
			all = append(all, topic)
		}
	}
	slices.Sort(all)
	return all
}

func (w *topicWatch) forget(purged func(topic string) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for topic := range w.topics {
		if purged(topic) {
			delete(w.topics, topic)
			w.room += costOf(topic)
			w.broker.CountMemory(-costOf(topic))
		}
	}
}
