package core

import (
	"context"
	"strings"

	"bridge/core/event"
	"bridge/core/internal/record"
	"bridge/core/internal/report"
	"bridge/core/internal/silence"
)

// This file publishes what packages report and silence have to tell.

// A Reporter emits events, traces packets and counts what formats fail on. Package report documents its methods.
type Reporter = report.Reporter

// Reporter returns the broker's.
func (b *Broker) Reporter() *Reporter { return &b.reports.Reporter }

// publishEvent lets a limit turn the event away, which counts as a refused
// publish. Waiting for room would hold up the news of that limit.
func (b *Broker) publishEvent(ctx context.Context, m *Message) error {
	tx := NewTx(m)
	if strings.HasPrefix(m.To.Name, event.LimitPrefix) {
		tx.mode = credited // or a full store would refuse the news of that
	}
	return b.Commit(ctx, tx)
}

func (b *Broker) newSilenceWatch() *silence.Watch {
	return silence.New(silence.Options{
		Rules: b.rules.Load, Log: b.log, Records: b.tables.Get(record.SilenceTable), Report: b.reportSilence, Forwards: !b.keepsTopics,
	})
}

// hear notes a message for a watched destination. If the topic is new, the confirmation waits for
// its record, so that a crash cannot make the broker forget a sensor that has spoken only once.
func (b *Broker) hear(dest *destination, m *Message, later *deferredWork) {
	if !m.ClearsRetained() && b.silence.Hear(dest.Address.Name) {
		later.await(b.store.Latest())
	}
}

func (b *Broker) reportSilence(ctx context.Context, topic string, silent bool, stored []byte) error {
	change := event.TopicResumed
	if silent {
		change = event.TopicSilent
	}
	tx := NewTx(report.EventMessage(change, "topic", topic))
	tx.Put(b.tables.Get(record.SilenceTable), topic, stored)
	return b.Commit(ctx, tx)
}

// startSilenceWatch follows recovery.
func (b *Broker) startSilenceWatch() {
	b.silence.Restore()
	b.spawn(b.silence.Run)
}
