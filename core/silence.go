package core

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/internal/clock"
)

// The events of a topic whose rule has ExpectEvery.
const (
	EventTopicSilent  Event = eventPrefix + "topic/silent"
	EventTopicResumed Event = eventPrefix + "topic/resumed"
)

const (
	// silenceTable has a record for each watched topic: topicActive or topicSilent, whichever was last reported.
	silenceTable = "silence"
	topicActive  = "active"
	topicSilent  = "silent"

	// silenceStep is the least time between two passes over the watched topics.
	silenceStep = 100 * time.Millisecond

	// silenceGrace is how late a message may be. It covers the news from another partition.
	silenceGrace = 2 * silenceStep

	// silenceRetry is how long the watch waits after a limit has refused an event, or after the broker was not running.
	silenceRetry = 2 * time.Second
)

// A silenceWatch reports the topics that have gone quiet for longer than their rule expects.
// It runs in partition 0. The others only pass on which topics they have heard.
//
// It stores no times. After a start each topic has a whole period, since it could not be heard meanwhile.
type silenceWatch struct {
	broker  *Broker
	table   *Table
	changed chan struct{} // holds a token while a pass is wanted

	mu     sync.RWMutex
	topics map[string]*watchedTopic // outside partition 0: those that are yet to be passed on
	full   bool                     // the log has said that there are too many
}

type watchedTopic struct {
	heard  atomic.Int64 // the Instant of its last message, or else of when the watch began
	silent atomic.Bool  // it has been reported so

	// These belong to the goroutine that runs the watch.
	silentAfter int64 // heard, as it was when the topic was found silent
	period      time.Duration
	rules       *policy.Rules // that gave period
}

func (w *silenceWatch) init(b *Broker) {
	w.broker, w.table = b, b.table(silenceTable)
	w.changed = make(chan struct{}, 1)
	w.topics = make(map[string]*watchedTopic)
}

// start follows recovery.
func (w *silenceWatch) start() {
	if !w.broker.keepsTopics {
		w.broker.spawn(w.passOn)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := int64(Now())
	for topic, state := range w.table.All() {
		t := &watchedTopic{silentAfter: now - 1}
		t.heard.Store(t.silentAfter) // a message in this same millisecond must change it
		t.silent.Store(string(state) == topicSilent)
		w.topics[topic] = t
	}
	w.broker.spawn(w.run)
}

// expectedEvery returns how often a topic with that rule should have a message, or 0 if it is not watched.
func expectedEvery(topic Address, rule *policy.TopicRule) time.Duration {
	if rule == nil || topic.IsTemporary() || topic.BrokerOnly() {
		return 0
	}
	return policy.Or(rule.ExpectEvery, 0)
}

// wake asks for a pass.
func (w *silenceWatch) wake() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// hearMessage notes a message for a watched destination. If the topic is new, the confirmation waits for
// its record, so that a crash cannot make the broker forget a sensor that has spoken only once.
func (w *silenceWatch) hearMessage(dest *destination, m *Message, later *deferredWork) {
	if !m.ClearsRetained() && w.hear(dest.address.Name) && w.broker.keepsTopics {
		later.await(w.broker.store.Latest())
	}
}

func (w *silenceWatch) hear(topic string) (added bool) {
	w.mu.RLock()
	t := w.topics[topic]
	w.mu.RUnlock()
	if t == nil {
		return w.add(topic)
	}
	t.heard.Store(int64(Now()))
	if t.silent.Load() {
		w.wake()
	}
	return false
}

// add begins to watch a topic, unless it is watched already or there are too many.
func (w *silenceWatch) add(topic string) (added bool) {
	b := w.broker
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.topics[topic] != nil {
		return false
	}
	if limit := b.Limits().Queues; policy.Exceeds(len(w.topics)+1, limit) {
		if !w.full {
			b.log.Warn("expect_every cannot watch more topics; raise limits.queues, or purge the topics that are gone", "topic", topic, "limit", limit)
		}
		w.full = true
		return false
	}
	t := new(watchedTopic)
	t.heard.Store(int64(Now()))
	w.topics[topic] = t
	if b.keepsTopics {
		w.table.Put(topic, []byte(topicActive))
	}
	w.wake()
	return true
}

// forgetIf stops watching the topics that gone picks, until their next message.
func (w *silenceWatch) forgetIf(gone func(topic string) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for topic := range w.topics {
		if gone(topic) {
			delete(w.topics, topic)
			w.table.Delete(topic)
			w.full = false
		}
	}
	w.wake()
}

func (w *silenceWatch) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	var due time.Time
	for {
		select {
		case <-w.changed:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
		// After a pause, the messages that came meanwhile are still in the sockets.
		if !due.IsZero() && time.Since(due) > silenceRetry/2 && !clock.Sleep(ctx, silenceRetry) {
			return
		}
		began := time.Now()
		next := w.pass(ctx)
		// A pass takes longer with more topics, and must not take over a core.
		if !clock.Sleep(ctx, min(max(silenceStep, 10*time.Since(began)), silenceRetry)) {
			return
		}
		wait := max(time.Until(next.Time()), 0)
		if next == 0 {
			wait = math.MaxInt64
		}
		due = time.Now().Add(wait)
		timer.Reset(wait)
	}
}

// pass reports each topic that has changed, and returns when the next pass is due, if ever.
func (w *silenceWatch) pass(ctx context.Context) (next Instant) {
	rules := w.broker.rules.Load()
	// A rule that names one topic expects it even if it never speaks.
	for _, topic := range rules.NamedTopics(func(r *Rule) bool { return policy.Or(r.ExpectEvery, 0) > 0 }) {
		if expectedEvery(TopicAddress(topic), rules.TopicRule(topic)) > 0 {
			w.add(topic)
		}
	}
	changed, unwatched, next := w.survey(rules)
	if len(unwatched) > 0 {
		w.forgetIf(func(topic string) bool { return unwatched[topic] })
	}
	for _, topic := range changed {
		if err := w.report(ctx, topic); err != nil {
			w.broker.log.Debug("cannot publish an event", "topic", topic, "error", err)
			return Now().Add(silenceRetry)
		}
		next = Now() // its next change has a new time, and may have happened already
	}
	return next
}

// survey returns the topics that have gone silent or resumed, those that no rule covers, and when the next could go silent.
func (w *silenceWatch) survey(rules *policy.Rules) (changed []string, unwatched map[string]bool, next Instant) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	now := Now()
	unwatched = make(map[string]bool)
	for topic, t := range w.topics {
		if t.rules != rules {
			t.rules, t.period = rules, expectedEvery(TopicAddress(topic), rules.TopicRule(topic))
		}
		heard := t.heard.Load()
		deadline := Instant(heard).Add(t.period).Add(silenceGrace)
		switch {
		case t.period == 0:
			unwatched[topic] = true
		case t.silent.Load():
			if heard != t.silentAfter {
				changed = append(changed, topic)
			}
		case deadline.Passed(now):
			t.silentAfter = heard
			changed = append(changed, topic)
		default:
			next = message.Earlier(next, deadline)
		}
	}
	slices.Sort(changed)
	return changed, unwatched, next
}

// report publishes a topic's change in one commit with its record, so that a crash neither loses nor repeats it.
func (w *silenceWatch) report(ctx context.Context, topic string) error {
	w.mu.RLock()
	t := w.topics[topic]
	w.mu.RUnlock()
	if t == nil {
		return nil // it was purged meanwhile
	}
	event, state := EventTopicSilent, topicSilent
	if t.silent.Load() {
		event, state = EventTopicResumed, topicActive
	}
	tx := NewTx(eventMessage(event, "topic", topic))
	tx.Put(w.table, topic, []byte(state))
	if err := w.broker.Commit(ctx, tx); err != nil {
		return err
	}
	t.silent.Store(event == EventTopicSilent)
	return nil
}

// take returns the topics that have been heard since the last call, outside partition 0.
func (w *silenceWatch) take() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	topics := slices.Collect(maps.Keys(w.topics))
	w.topics = make(map[string]*watchedTopic)
	return topics
}
