package loss

import (
	"log/slog"
	"maps"
	"strings"
	"testing"

	"bridge/core/internal/message"
)

func TestEveryDropIsCountedAndOnlyThoseThatNobodyAskedForAreLogged(t *testing.T) {
	var c Counts
	var log strings.Builder
	c.Init(slog.New(slog.NewTextHandler(&log, nil)))
	c.Dead(message.Expired)
	c.Dropped("asked", ConsumerLeft, 2)
	c.Dropped("unasked", SlowConsumer, 3)
	c.Report()
	dead, dropped := make(map[message.Reason]int64), make(map[message.Reason]int64)
	c.Read(dead, dropped)
	if !maps.Equal(dead, map[message.Reason]int64{message.Expired: 1}) || !maps.Equal(dropped, map[message.Reason]int64{ConsumerLeft: 2, SlowConsumer: 3}) {
		t.Errorf("it counts %v as dead, and %v as dropped", dead, dropped)
	}
	if text := log.String(); !strings.Contains(text, "queue=unasked") || strings.Contains(text, "queue=asked") {
		t.Errorf("it logged %q", text)
	}
}
