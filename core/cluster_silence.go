package core

import (
	"context"
)

// startSilenceWatch has the other partitions tell partition 0 which watched topics have had a message. No publish waits for that.
func (cl *cluster) startSilenceWatch() {
	b := cl.broker
	if cl.keepsTopics {
		b.startSilenceWatch()
		return
	}
	b.spawn(func(ctx context.Context) {
		b.silence.Forward(ctx, func(topics []string) error {
			_, err := hearTopics.askWithRetry(ctx, cl, primary, topics)
			return err
		})
	})
}

func (cl *cluster) hearTopicsHere(_ caller, topics []string) (nothing, error) {
	for _, topic := range topics {
		cl.broker.silence.Hear(topic)
	}
	return nothing{}, nil
}
