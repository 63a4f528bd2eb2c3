package report

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"bridge/core/internal/message"
)

func TestMessageIsAJSONObjectWithTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const want = `{"reason":"it said \"no\"","time":"2000-01-01T00:00:00.000Z"}`
		if got := EventMessage("down", "reason", `it said "no"`).Body; string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestQueueAsksForOneDrainAndTellsOfWhatItHadNoRoomFor(t *testing.T) {
	var q eventQueue
	var starts, published int
	m := new(message.Message)
	for range maxPending + 3 {
		if q.push(m) {
			starts++
		}
	}
	var log strings.Builder
	q.drain(t.Context(), slog.New(slog.NewTextHandler(&log, nil)), func(context.Context, *message.Message) error {
		published++
		return nil
	})
	if starts != 1 || published != maxPending || !strings.Contains(log.String(), "dropped=3") {
		t.Errorf("%d starts and %d published, and the log says %q", starts, published, log.String())
	}
	if !q.push(m) {
		t.Error("an event after the drain should ask for another")
	}
}
