package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"bridge"
	"bridge/core"
)

// TestMain holds that a broker which was closed, or failed to start, leaves no goroutine.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func options(dir, extra string) bridge.Options {
	text := fmt.Sprintf("data_dir: %q\n%s\n", dir, extra)
	for _, listener := range []string{"mqtt", "stomp", "amqp", "xmpp", "http", "admin"} {
		text += listener + ": {listen: '127.0.0.1:0'}\n"
	}
	return bridge.Options{YAML: text, Log: slog.New(slog.DiscardHandler)}
}

func start(t *testing.T, dir, extra string) *bridge.Broker {
	t.Helper()
	b, err := bridge.Start(options(dir, extra))
	check(t, err)
	t.Cleanup(func() { check(t, b.Close()) })
	return b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func job(body string) *core.Message {
	m := core.NewMessage(core.QueueAddress("jobs"), []byte(body))
	m.Guarantee = core.AtLeastOnce
	return m
}

func expectJobs(t *testing.T, b *bridge.Broker, want ...string) {
	t.Helper()
	bodies := make(chan string, 10)
	check(t, b.Subscribe(t.Context(), core.QueueAddress("jobs"), func(m *core.Message) { bodies <- string(m.Body) }))
	receive(t, bodies, want...)
}

func TestSingleNodeRunsNothingOfNATS(t *testing.T) {
	start(t, t.TempDir(), "")
	var stacks strings.Builder
	check(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
	if strings.Contains(stacks.String(), "github.com/nats-io/") {
		t.Errorf("these goroutines run:\n%s", &stacks)
	}
}

func TestQueueOutlivesAnEmbeddedBrokerWhateverItsUsersMay(t *testing.T) {
	dir := t.TempDir()
	first := start(t, dir, "users: []")
	check(t, first.Publish(t.Context(), job("a")))
	check(t, first.Close())
	if err := first.Publish(t.Context(), job("late")); !errors.Is(err, core.ErrStopping) {
		t.Errorf("publishing after Close: got %v", err)
	}

	second := start(t, dir, "users: []")
	expectJobs(t, second, "a")
	// The handler may not have returned yet, and a message that is being handled at Close comes again.
	for second.Core().Queue("jobs").Stats().Acked == 0 {
		runtime.Gosched()
	}
	check(t, second.Close())

	third := start(t, dir, "")
	check(t, third.Publish(t.Context(), job("b")))
	expectJobs(t, third, "b")
}

func receive(t *testing.T, bodies <-chan string, want ...string) {
	t.Helper()
	for _, body := range want {
		select {
		case got := <-bodies:
			if got != body {
				t.Fatalf("got %q, want %q", got, body)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%q did not come", body)
		}
	}
}

func TestSubscriptionOutlivesItsQueueAndAKick(t *testing.T) {
	t.Parallel()
	b := start(t, t.TempDir(), "")
	bodies := make(chan string, 10)
	check(t, b.Subscribe(t.Context(), core.QueueAddress("jobs"), func(m *core.Message) { bodies <- string(m.Body) }))
	b.Core().Queue("jobs").Delete()
	check(t, b.Publish(t.Context(), job("a")))
	receive(t, bodies, "a")
	_, err := b.Core().Operator().Kick(t.Context(), b.Core().Operator().Clients()[0].ID)
	check(t, err)
	check(t, b.Publish(t.Context(), job("b")))
	receive(t, bodies, "b")
}

func TestSubscriptionOutlivesAPanic(t *testing.T) {
	t.Parallel()
	b := start(t, t.TempDir(), "")
	for from, want := range map[core.Address]string{core.QueueAddress("jobs"): "first", core.TopicAddress("news"): "second"} {
		bodies, panicked := make(chan string, 10), false
		check(t, b.Subscribe(t.Context(), from, func(m *core.Message) {
			bodies <- string(m.Body)
			if !panicked {
				panicked = true
				panic("once")
			}
		}))
		check(t, b.Publish(t.Context(), core.NewMessage(from, []byte("first"))))
		receive(t, bodies, "first")
		if !from.Queue {
			check(t, b.Publish(t.Context(), core.NewMessage(from, []byte("second"))))
		}
		receive(t, bodies, want)
	}
}

func TestPublishWaitsForRoomUntilItsContextEnds(t *testing.T) {
	b := start(t, t.TempDir(), "queues: [{match: jobs, max_messages: 1}]")
	check(t, b.Publish(t.Context(), job("a")))

	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	if err := b.Publish(ctx, job("given up")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	outcome := make(chan error)
	go func() { outcome <- b.Publish(t.Context(), job("b")) }()
	expectJobs(t, b, "a", "b")
	check(t, <-outcome)
}

func TestCloseEndsConnectionsThatNeverSpoke(t *testing.T) {
	t.Parallel()
	b := start(t, t.TempDir(), "")
	var conns []net.Conn
	for _, listener := range []string{"mqtt", "stomp", "amqp", "xmpp", "http", "admin"} {
		conn, err := net.Dial("tcp", b.Addrs(listener)[0])
		check(t, err)
		defer conn.Close()
		conns = append(conns, conn)
	}
	check(t, b.Close())
	for _, conn := range conns {
		check(t, conn.SetReadDeadline(time.Now().Add(10*time.Second)))
		if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the connection to %s is still open", conn.RemoteAddr())
		}
	}
}

func TestSecondBrokerOnOneFolderLeavesTheFirstAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first := start(t, dir, "")
	check(t, first.Publish(t.Context(), job("a")))
	if _, err := bridge.Start(options(dir, "purge_on_start: true")); err == nil {
		t.Fatal("it started")
	}
	expectJobs(t, first, "a")
}
