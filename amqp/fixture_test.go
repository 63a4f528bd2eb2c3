package amqp_test

import (
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	client "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"bridge/amqp"
	"bridge/core"
	"bridge/core/operator"
	"bridge/integration/coretest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds every wait. Only a failing test uses it up.
const patience = time.Minute

// A fixture is a server on a real broker, a real store and a real socket.
type fixture struct {
	t      testing.TB
	broker *core.Broker
	server *amqp.Server
	addr   string
}

// start makes the test a parallel one.
func start(t *testing.T, changes ...func(*core.Settings)) *fixture {
	t.Helper()
	t.Parallel()
	broker, _ := coretest.Open(t, t.TempDir())
	settings := core.Settings{Limits: core.DefaultLimits()}
	for _, change := range changes {
		change(&settings)
	}
	must(t, broker.Configure(settings))
	return serve(t, broker)
}

// onBoth runs a test with the name of a queue: on a single node, and with the queue in another partition.
func onBoth(t *testing.T, test func(f *fixture, queue string)) {
	t.Helper()
	t.Parallel()
	t.Run("here", func(t *testing.T) { test(start(t), "work") })
	t.Run("elsewhere", func(t *testing.T) {
		t.Parallel()
		pair := coretest.OpenPair(t)
		test(serve(t, pair.Broker), pair.FarQueue())
	})
}

func serve(t testing.TB, broker *core.Broker) *fixture {
	t.Helper()
	server, err := amqp.NewServer(broker, amqp.Options{VirtualHosts: []string{"billing", "shop"}})
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { server.ServeConn(conn) })
		}
	})
	t.Cleanup(func() {
		must(t, errors.Join(listener.Close(), server.Close()))
		serving.Wait()
	})
	return &fixture{t: t, broker: broker, server: server, addr: listener.Addr().String()}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t testing.TB, from <-chan T) T {
	t.Helper()
	select {
	case v, open := <-from:
		if !open {
			t.Fatal("the channel has closed")
		}
		return v
	case <-time.After(patience):
		panic("nothing came in time")
	}
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("in vain: %s", what)
		}
	}
}

func (f *fixture) describe(queue string) (operator.QueueInfo, error) {
	return f.broker.Operator().Describe(f.t.Context(), queue)
}

func (f *fixture) awaitGone(queue string) {
	f.t.Helper()
	f.eventually(queue+" is gone", func() bool {
		_, err := f.describe(queue)
		return errors.Is(err, core.ErrNotFound)
	})
}

func (f *fixture) holds(queue string, ready, unacked int64) {
	f.t.Helper()
	f.eventually("the counts of "+queue+" are as expected", func() bool {
		q, err := f.describe(queue)
		return err == nil && q.Ready == ready && q.Unacked == unacked
	})
}

// A channel has a connection of its own, unless it came from sibling.
type channel struct {
	*client.Channel
	t    testing.TB
	conn *client.Connection
}

func (f *fixture) connect() channel { return f.connectTo("") }

func (f *fixture) connectTo(host string) channel {
	f.t.Helper()
	conn, err := client.Dial("amqp://" + f.addr + "/" + host)
	must(f.t, err)
	f.t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) })
	return channel{t: f.t, conn: conn}.sibling()
}

func (ch channel) sibling() channel {
	ch.t.Helper()
	var err error
	ch.Channel, err = ch.conn.Channel()
	must(ch.t, err)
	return ch
}

func (ch channel) declare(queue string, arguments client.Table) channel {
	ch.t.Helper()
	_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
	must(ch.t, err)
	return ch
}

func (ch channel) send(exchange, key string, bodies ...string) {
	ch.t.Helper()
	for _, body := range bodies {
		must(ch.t, ch.Publish(exchange, key, false, false, client.Publishing{Body: []byte(body), DeliveryMode: client.Persistent}))
	}
}

// A stream is a consumer's deliveries.
type stream struct {
	t          testing.TB
	deliveries <-chan client.Delivery
}

func (ch channel) consume(queue string, arguments client.Table) stream {
	ch.t.Helper()
	deliveries, err := ch.Consume(queue, "", false, false, false, false, arguments)
	must(ch.t, err)
	return stream{ch.t, deliveries}
}

// expect returns the last of the deliveries, and settles none.
func (s stream) expect(bodies ...string) (last client.Delivery) {
	s.t.Helper()
	for _, want := range bodies {
		last = receive(s.t, s.deliveries)
		if string(last.Body) != want {
			s.t.Fatalf("got %.40q, want %.40q", last.Body, want)
		}
	}
	return last
}

func hasCode(t testing.TB, err error, code int) {
	t.Helper()
	if e, ok := errors.AsType[*client.Error](err); !ok || e.Code != code {
		t.Fatalf("got %v, want the reply code %d", err, code)
	}
}

// fails expects that what do sends closes a new channel.
func (ch channel) fails(code int, do func(channel)) {
	ch.t.Helper()
	ch = ch.sibling()
	closed := ch.NotifyClose(make(chan *client.Error, 1))
	do(ch)
	hasCode(ch.t, receive(ch.t, closed), code)
}
