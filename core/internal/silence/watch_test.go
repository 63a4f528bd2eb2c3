package silence

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/journal"
	"bridge/core/internal/policy"
	"bridge/core/internal/table"
)

// options expect a message each minute under sensors/. Their table is in memory only.
func options(t *testing.T) Options {
	settings := policy.Settings{Topics: []policy.Rule{{Match: "sensors/#", ExpectEvery: new(time.Minute)}}}
	rules, err := policy.Compile(settings, new(policy.Declarations), policy.Parsers{})
	if err != nil {
		t.Fatal(err)
	}
	return Options{Rules: func() *policy.Rules { return rules }, Log: slog.New(slog.DiscardHandler), Records: new(table.Make(new(journal.Journal), ""))}
}

func TestEachChangeIsReportedOnceAndARestoredTopicHasAWholePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, start, reports := options(t), time.Now(), make(chan string, 10)
		o.Report = func(_ context.Context, topic string, _ bool, record []byte) error {
			reports <- fmt.Sprintf("%s %s at %v", topic, record, time.Since(start).Round(time.Second))
			return nil
		}
		table.Restore(o.Records, "sensors/a", []byte(topicActive))
		table.Restore(o.Records, "sensors/b", []byte(topicSilent))
		w := New(o)
		w.Restore()
		go w.Run(t.Context())
		time.Sleep(time.Hour)
		w.Hear("sensors/b")
		time.Sleep(time.Hour)
		var got []string
		for len(reports) > 0 {
			got = append(got, <-reports)
		}
		if want := []string{"sensors/a silent at 1m0s", "sensors/b active at 1h0m0s", "sensors/b silent at 1h1m0s"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestForwardTriesAgainUntilATopicIsPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, told := options(t), make(chan []string, 10)
		o.Forwards = true
		w := New(o)
		go w.Forward(t.Context(), func(topics []string) error {
			told <- topics
			if len(told) < 3 {
				return errors.New("unreachable")
			}
			return nil
		})
		if w.Hear("sensors/a") {
			t.Error("a watch that forwards should write no record")
		}
		time.Sleep(time.Minute)
		if tries := len(told); tries != 3 {
			t.Errorf("it tried %d times, want 3", tries)
		}
	})
}
