package core

import (
	"context"
)

// forwardHeardTopics tells partition 0 which watched topics have had a message here. No publish waits for that.
func (b *Broker) forwardHeardTopics(ctx context.Context) {
	b.silence.Forward(ctx, func(topics []string) error {
		_, err := hearTopics.askWithRetry(ctx, b.cluster, primary, topics)
		return err
	})
}

func (cl *cluster) hearTopicsHere(_ caller, topics []string) (nothing, error) {
	for _, topic := range topics {
		cl.broker.silence.Hear(topic)
	}
	return nothing{}, nil
}
