package amqp_test

import (
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var (
	rabbitMQ  = flag.String("rabbitmq", "", "compare with the RabbitMQ at this URL, and not with its recorded answers")
	sequences = flag.Int("sequences", 12, "with -rabbitmq: how many sequences of methods to play")
	record    = flag.Bool("record", false, "with -rabbitmq: keep its answers for the runs without it")
)

// recording has the answers of RabbitMQ 4.2.5 with classic queues: a transcript for each seed.
const recording = "testdata/rabbitmq.json.gz"

func TestAnswersAreRabbitMQs(t *testing.T) {
	t.Parallel()
	compare(t, harness.Start(t, "amqp: {}"), references(t))
}

func compare(t *testing.T, b *harness.Broker, references [][]string) {
	t.Helper()
	for seed, want := range references {
		got := play(t, "amqp://"+b.Addr("amqp"), seed, rand.Text())
		for i := range want {
			if got[i] != want[i] {
				t.Errorf("seed %d, after\n%sBridge:   %sRabbitMQ: %s", seed, strings.Join(want[max(i-25, 0):i], ""), got[i], want[i])
				break
			}
		}
	}
}

func references(t *testing.T) (transcripts [][]string) {
	t.Helper()
	if *rabbitMQ == "" {
		file, err := os.Open(recording)
		peer.Check(t, err)
		defer file.Close()
		text, err := gzip.NewReader(file)
		peer.Check(t, err)
		peer.Check(t, json.NewDecoder(text).Decode(&transcripts))
		return transcripts
	}
	for seed := range *sequences {
		transcripts = append(transcripts, play(t, *rabbitMQ, seed, rand.Text()))
	}
	if *record {
		file, err := os.Create(recording)
		peer.Check(t, err)
		text := gzip.NewWriter(file)
		peer.Check(t, json.NewEncoder(text).Encode(transcripts))
		peer.Check(t, text.Close())
		peer.Check(t, file.Close())
	}
	return transcripts
}
