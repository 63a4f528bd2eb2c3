package core

import (
	"context"

	"bridge/core/internal/event"
	"bridge/core/internal/record"
	"bridge/core/internal/silence"
)

func (b *Broker) newSilenceWatch() *silence.Watch {
	return silence.New(silence.Options{
		Rules: b.rules.Load, Log: b.log, Records: b.table(record.SilenceTable), Report: b.reportSilence, Forwards: !b.keepsTopics,
	})
}

// hear notes a message for a watched destination. If the topic is new, the confirmation waits for
// its record, so that a crash cannot make the broker forget a sensor that has spoken only once.
func (b *Broker) hear(dest *destination, m *Message, later *deferredWork) {
	if !m.ClearsRetained() && b.silence.Hear(dest.address.Name) {
		later.await(b.store.Latest())
	}
}

func (b *Broker) reportSilence(ctx context.Context, topic string, silent bool, stored []byte) error {
	change := EventTopicResumed
	if silent {
		change = EventTopicSilent
	}
	tx := NewTx(event.Message(string(change), "topic", topic))
	tx.Put(b.table(record.SilenceTable), topic, stored)
	return b.Commit(ctx, tx)
}

// startSilenceWatch follows recovery.
func (b *Broker) startSilenceWatch() {
	b.silence.Restore()
	b.spawn(b.silence.Run)
}
