package core

import (
	"context"
	"slices"

	"bridge/internal/clock"
)

// heardBatch is the most topics in one request to partition 0.
const heardBatch = 1024

// passOn tells partition 0 which watched topics have had a message here. No publish waits for that.
func (w *silenceWatch) passOn(ctx context.Context) {
	for {
		select {
		case <-w.changed:
		case <-ctx.Done():
			return
		}
		for topics := range slices.Chunk(w.take(), heardBatch) {
			if _, err := hearTopics.askWithRetry(ctx, w.broker.cluster, primary, topics); err != nil {
				for _, topic := range topics {
					w.add(topic)
				}
			}
		}
		if !clock.Sleep(ctx, silenceStep) {
			return
		}
	}
}

func (cl *cluster) hearTopicsHere(_ caller, topics []string) (nothing, error) {
	for _, topic := range topics {
		cl.broker.silence.hear(topic)
	}
	return nothing{}, nil
}
