// Package silence reports the topics that have gone quiet for longer than their rule's expect_every.
package silence

import (
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/table"
	"bridge/internal/clock"
)

const (
	// A watched topic's record is whichever of these was last reported.
	topicActive = "active"
	topicSilent = "silent"

	// step is the least time between two passes over the watched topics.
	step = 100 * time.Millisecond

	// grace is how late a message may be. It covers the news from another partition.
	grace = 2 * step

	// retry is how long the watch waits after a limit has refused an event, or after the broker was not running.
	retry = 2 * time.Second

	// forwardBatch is the most topics that are passed on at once.
	forwardBatch = 1024
)

// Options tie a Watch to its broker.
type Options struct {
	Rules   func() *policy.Rules
	Log     *slog.Logger
	Records *table.Table // has a record for each watched topic
	// Report publishes a topic's change in one commit with its new record, so that a crash neither loses nor repeats it.
	Report func(ctx context.Context, topic string, silent bool, record []byte) error
	// Forwards says that another partition's watch reports, and that this one only passes on what it hears.
	Forwards bool
}

// A Watch knows when each watched topic last had a message.
//
// It stores no times. After a start each topic has a whole period, since it could not be heard meanwhile.
type Watch struct {
	options Options
	changed chan struct{} // holds a token while a pass is wanted

	mu     sync.RWMutex
	topics map[string]*watchedTopic // if it forwards: those that are yet to be passed on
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

// New returns a watch of no topics. Follow it with Restore and Run, or with Forward.
func New(o Options) *Watch {
	return &Watch{options: o, changed: make(chan struct{}, 1), topics: make(map[string]*watchedTopic)}
}

// Restore watches the topics that have a record.
func (w *Watch) Restore() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := int64(message.Now())
	for topic, state := range w.options.Records.All() {
		t := &watchedTopic{silentAfter: now - 1}
		t.heard.Store(t.silentAfter) // a message in this same millisecond must change it
		t.silent.Store(string(state) == topicSilent)
		w.topics[topic] = t
	}
}

// Period returns how often a topic with that rule should have a message, or 0 if it is not watched.
func Period(topic message.Address, rule *policy.TopicRule) time.Duration {
	if rule == nil || topic.IsTemporary() || topic.BrokerOnly() {
		return 0
	}
	return policy.Or(rule.ExpectEvery, 0)
}

// Wake asks for a pass.
func (w *Watch) Wake() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

// Hear notes a message, and reports whether it has written the first record of its topic.
func (w *Watch) Hear(topic string) (recorded bool) {
	w.mu.RLock()
	t := w.topics[topic]
	w.mu.RUnlock()
	if t == nil {
		return w.add(topic) && !w.options.Forwards
	}
	t.heard.Store(int64(message.Now()))
	if t.silent.Load() {
		w.Wake()
	}
	return false
}

// add begins to watch a topic, unless it is watched already or there are too many.
func (w *Watch) add(topic string) (added bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.topics[topic] != nil {
		return false
	}
	if limit := w.options.Rules().Limits.Queues; policy.Exceeds(len(w.topics)+1, limit) {
		if !w.full {
			w.options.Log.Warn("expect_every cannot watch more topics; raise limits.queues, or purge the topics that are gone", "topic", topic, "limit", limit)
		}
		w.full = true
		return false
	}
	t := new(watchedTopic)
	t.heard.Store(int64(message.Now()))
	w.topics[topic] = t
	if !w.options.Forwards {
		w.options.Records.Put(topic, []byte(topicActive))
	}
	w.Wake()
	return true
}

// ForgetIf stops watching the topics that gone picks, until their next message.
func (w *Watch) ForgetIf(gone func(topic string) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for topic := range w.topics {
		if gone(topic) {
			delete(w.topics, topic)
			w.options.Records.Delete(topic)
			w.full = false
		}
	}
	w.Wake()
}

// Run reports until ctx ends.
func (w *Watch) Run(ctx context.Context) {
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
		if !due.IsZero() && time.Since(due) > retry/2 && !clock.Sleep(ctx, retry) {
			return
		}
		began := time.Now()
		next := w.pass(ctx)
		// A pass takes longer with more topics, and must not take over a core.
		if !clock.Sleep(ctx, min(max(step, 10*time.Since(began)), retry)) {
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
func (w *Watch) pass(ctx context.Context) (next message.Instant) {
	rules := w.options.Rules()
	// A rule that names one topic expects it even if it never speaks.
	for _, topic := range rules.NamedTopics(func(r *policy.Rule) bool { return policy.Or(r.ExpectEvery, 0) > 0 }) {
		if Period(message.TopicAddress(topic), rules.TopicRule(topic)) > 0 {
			w.add(topic)
		}
	}
	changed, unwatched, next := w.survey(rules)
	if len(unwatched) > 0 {
		w.ForgetIf(func(topic string) bool { return unwatched[topic] })
	}
	for _, topic := range changed {
		if err := w.report(ctx, topic); err != nil {
			w.options.Log.Debug("cannot publish an event", "topic", topic, "error", err)
			return message.Now().Add(retry)
		}
		next = message.Now() // its next change has a new time, and may have happened already
	}
	return next
}

// survey returns the topics that have gone silent or resumed, those that no rule covers, and when the next could go silent.
func (w *Watch) survey(rules *policy.Rules) (changed []string, unwatched map[string]bool, next message.Instant) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	now := message.Now()
	unwatched = make(map[string]bool)
	for topic, t := range w.topics {
		if t.rules != rules {
			t.rules, t.period = rules, Period(message.TopicAddress(topic), rules.TopicRule(topic))
		}
		heard := t.heard.Load()
		deadline := message.Instant(heard).Add(t.period).Add(grace)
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

func (w *Watch) report(ctx context.Context, topic string) error {
	w.mu.RLock()
	t := w.topics[topic]
	w.mu.RUnlock()
	if t == nil {
		return nil // it was purged meanwhile
	}
	silent, record := true, topicSilent
	if t.silent.Load() {
		silent, record = false, topicActive
	}
	if err := w.options.Report(ctx, topic, silent, []byte(record)); err != nil {
		return err
	}
	t.silent.Store(silent)
	return nil
}

// Forward passes on which topics have had a message, until ctx ends. It tries again with those that tell fails for.
func (w *Watch) Forward(ctx context.Context, tell func(topics []string) error) {
	for {
		select {
		case <-w.changed:
		case <-ctx.Done():
			return
		}
		for topics := range slices.Chunk(w.take(), forwardBatch) {
			if tell(topics) != nil {
				for _, topic := range topics {
					w.add(topic)
				}
			}
		}
		if !clock.Sleep(ctx, step) {
			return
		}
	}
}

// take returns the topics that have been heard since the last call.
func (w *Watch) take() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	topics := slices.Collect(maps.Keys(w.topics))
	w.topics = make(map[string]*watchedTopic)
	return topics
}
