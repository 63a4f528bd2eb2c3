package stomp_test

import (
	"errors"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"bridge/core"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/integration/stomptest"
	"bridge/internal/selector"
	"bridge/stomp"
	"bridge/store"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a server on a real broker, a real store and a real socket.
type fixture struct {
	t      *testing.T
	broker *core.Broker
	server *stomp.Server
	addr   string
}

// start makes the test a parallel one.
func start(t *testing.T, changes ...func(*core.Settings)) *fixture {
	t.Helper()
	t.Parallel()
	f := open(t, changes...)
	f.listen()
	return f
}

func (f *fixture) listen() {
	t := f.t
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	f.addr = listener.Addr().String()
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { f.server.ServeConn(conn) })
		}
	})
	t.Cleanup(func() {
		must(t, errors.Join(listener.Close(), f.server.Close()))
		serving.Wait()
	})
}

func open(t *testing.T, changes ...func(*core.Settings)) *fixture {
	t.Helper()
	settings := core.Settings{Limits: core.DefaultLimits()}
	for _, change := range changes {
		change(&settings)
	}
	dir := t.TempDir()
	durable, err := store.Open(filepath.Join(dir, "store"), store.Options{})
	must(t, err)
	temp, err := store.Open(filepath.Join(dir, "temp"), store.Options{Scratch: true})
	must(t, err)
	f := &fixture{t: t}
	f.broker, err = core.Open(core.Options{
		Store: durable, Temp: temp, Settings: settings, ParseSelector: selector.Parse, Letter: deadstore.Letter,
	})
	must(t, err)
	f.server, err = stomp.NewServer(f.broker, stomp.Options{Version: "1.2.3"})
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(f.server.Close(), f.broker.Close(), durable.Close(), temp.Close())) })
	return f
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func rule(r core.Rule) func(*core.Settings) {
	return func(s *core.Settings) { s.Queues = append(s.Queues, r) }
}

func (f *fixture) dial() *stomptest.Client {
	f.t.Helper()
	return stomptest.Dial(f.t, f.addr)
}

func (f *fixture) connect(headers ...string) *stomptest.Client {
	f.t.Helper()
	return f.dial().Connect(headers...)
}

// fill sends messages from a connection of their own.
func (f *fixture) fill(destination string, bodies ...string) {
	f.t.Helper()
	c := f.connect()
	for _, body := range bodies {
		c.Raw(stomptest.Encode("SEND", body, "destination:"+destination))
	}
	c.Disconnect()
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// holds waits until a queue has these numbers of messages.
func (f *fixture) holds(queue string, ready, unacked int64) {
	f.t.Helper()
	var stats operator.QueueStats
	defer func() {
		if f.t.Failed() {
			f.t.Logf("%s: %+v; want %d ready and %d unacked", queue, stats, ready, unacked)
		}
	}()
	f.eventually("the queue's counts are right", func() bool {
		if q := f.broker.Queue(queue); q != nil {
			stats = q.Stats()
		}
		return stats.Ready == ready && stats.Unacked == unacked
	})
}

func hasHeaders(t *testing.T, f stomptest.Frame, headers ...string) {
	t.Helper()
	for _, h := range headers {
		if !slices.Contains(f.Headers, h) {
			t.Errorf("%q lacks %s", f, h)
		}
	}
}

func lacksHeaders(t *testing.T, f stomptest.Frame, names ...string) {
	t.Helper()
	for _, name := range names {
		if f.Get(name) != "" || slices.Contains(f.Headers, name+":") {
			t.Errorf("%q has %s", f, name)
		}
	}
}
