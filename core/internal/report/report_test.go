package report

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"bridge/core/event"
	"bridge/core/internal/connection"
	"bridge/core/internal/message"
)

// A tracer wants the client with its name.
type tracer struct {
	name  string
	lines []string
}

func (t *tracer) Wants(info connection.Info) bool { return info.Name == t.name }

func (t *tracer) Record(_ connection.Info, _ connection.Direction, text string) {
	t.lines = append(t.lines, text)
}

func TestRefusedLoginReachesItsListenersAndATrace(t *testing.T) {
	var r Reports
	var published []string
	r.Init(Options{
		Spawn:   func(work func(context.Context)) { work(t.Context()) },
		Listens: func(topic string) bool { return topic == string(event.ClientRefused) },
		Publish: func(_ context.Context, m *message.Message) error {
			published = append(published, string(m.Body))
			return nil
		},
	})
	trace, info := &tracer{name: "door"}, connection.Info{Name: "door"}
	r.SetTracer(trace)
	r.Connected(info)
	r.LoginRefused(info, errors.New("wrong password"))
	if len(published) != 1 || !strings.Contains(published[0], `"reason":"wrong password"`) || !slices.Equal(trace.lines, []string{"refused: wrong password"}) {
		t.Errorf("it published %q, and traced %q", published, trace.lines)
	}
	if !r.Traces(info) || r.Traces(connection.Info{Name: "door", Hidden: true}) {
		t.Error("only a client that is not hidden should be traced")
	}
}

func TestEachFailureOfAFormatIsCountedAndOneIsLogged(t *testing.T) {
	var r Reports
	var log strings.Builder
	r.Init(Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
	for range 3 {
		r.FormatFailed("room ops", new(message.Message), errors.New("no JSON"))
	}
	if r.FormatFailures() != 3 || strings.Count(log.String(), "room ops") != 1 {
		t.Errorf("it counted %d, and logged %q", r.FormatFailures(), log.String())
	}
}
