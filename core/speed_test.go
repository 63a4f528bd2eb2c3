package core_test

import (
	"io"
	"runtime"
	"strconv"
	"testing"

	"bridge/core"
)

// A sink is a consumer that costs next to nothing. It hands each batch of deliveries over once it has n.
type sink struct {
	n     int
	got   []*core.Delivery
	batch chan []*core.Delivery
}

func (s *sink) Encode(_ *core.Buffer, d *core.Delivery) error {
	s.got = append(s.got, d)
	if len(s.got) == s.n {
		full := s.got
		s.got = s.got[:0]
		s.batch <- full
	}
	return nil
}

const batchMessages = 256

// A loop sends batches of messages through a broker and waits for each to arrive.
type loop struct {
	*rig
	publisher, consumer *core.Client
	sink                *sink
	body                []byte
}

func newLoop(tb testing.TB, copies int) *loop {
	l := &loop{
		rig:  newRig(tb, tb.TempDir(), core.Settings{}),
		sink: &sink{n: copies * batchMessages, batch: make(chan []*core.Delivery)}, body: make([]byte, 64),
	}
	var err error
	l.publisher, err = l.Connect(core.ClientInfo{}, io.Discard, nil)
	l.must(err)
	l.consumer, err = l.Connect(core.ClientInfo{}, io.Discard, nil)
	l.must(err)
	tb.Cleanup(func() {
		l.publisher.Close(nil)
		l.consumer.Close(nil)
		l.stop()
	})
	return l
}

func (l *loop) subscribe(filters ...string) {
	k, err := l.consumer.Listen(core.ConsumerOptions{Encoder: l.sink})
	l.must(err)
	for _, filter := range filters {
		_, err = k.Subscribe(core.Subscription{Filter: filter}, core.NoReplay)
		l.must(err)
	}
}

func (l *loop) send(message func() *core.Message) {
	for range batchMessages {
		if err := l.publisher.Submit(core.Request{Message: message(), Done: endIfRefused}); err != nil {
			l.must(err)
		}
	}
	l.publisher.Flush()
}

func (l *loop) receive() {
	for _, d := range <-l.sink.batch {
		if d.NeedsAck() {
			l.consumer.Ack(d)
		}
	}
	l.consumer.Flush()
}

// The race detector makes pools forget, which costs a little for each batch.
func TestOneAllocationForEachMessageAndNoneForADelivery(t *testing.T) {
	const copies = 10
	topic := newLoop(t, copies)
	for range copies {
		topic.subscribe("news/#")
	}
	topic.sink.batch = make(chan []*core.Delivery, 1)
	if n := testing.AllocsPerRun(50, func() {
		topic.send(func() *core.Message { return core.NewMessage(news, topic.body) })
		<-topic.sink.batch
	}) / batchMessages; n > 1.2 {
		t.Errorf("a message for %d subscribers takes %.2f allocations", copies, n)
	}

	queue := newLoop(t, 1)
	_, err := queue.consumer.Consume("jobs", core.ConsumerOptions{Encoder: queue.sink, AckAll: true})
	queue.must(err)
	if n := testing.AllocsPerRun(50, func() {
		queue.send(func() *core.Message { return core.NewMessage(jobs, queue.body) })
		queue.receive()
	}) / batchMessages; n > 1.7 {
		t.Errorf("a message through a queue takes %.2f allocations", n)
	}
}

// BenchmarkScale gives the cost of a message, spread over all of many
// subscriptions, retained messages, stored sessions or queues, and their memory.
func BenchmarkScale(b *testing.B) {
	type shape struct {
		name    string
		queue   bool
		arrives bool
		setUp   func(l *loop, names []string)
		message func(*core.Message)
	}
	stored := func(m *core.Message) { m.Guarantee = core.AtLeastOnce }
	for _, s := range []shape{
		{name: "subscriptions", arrives: true, message: func(*core.Message) {}, setUp: func(l *loop, names []string) {
			filters := make([]string, len(names))
			for i, name := range names {
				filters[i] = name
				if i%10 == 0 {
					filters[i] = name[:len(name)-len("temp")] + "+"
				}
			}
			l.subscribe(filters...)
		}},
		{name: "retained", message: func(m *core.Message) { m.Retain = true }, setUp: func(*loop, []string) {}},
		{name: "queues", queue: true, message: stored, setUp: func(*loop, []string) {}},
		{name: "sessions", message: stored, setUp: func(l *loop, names []string) {
			for _, name := range names {
				q, _, err := l.consumer.OpenBacklog("mqtt:"+name, core.BacklogOptions{Durable: true, SkipAbsent: true})
				l.must(err)
				_, err = q.Subscribe(l.consumer, core.Subscription{Filter: name, Guarantee: core.AtLeastOnce}, core.NoReplay)
				l.must(err)
			}
		}},
	} {
		for _, n := range []int{10_000, 100_000} {
			b.Run(s.name+"/"+strconv.Itoa(n), func(b *testing.B) {
				l, names, next := newLoop(b, 1), make([]string, n), 0
				for i := range names {
					names[i] = "site/" + strconv.Itoa(i%100) + "/device" + strconv.Itoa(i) + "/temp"
				}
				batch := func() {
					l.send(func() *core.Message {
						next++
						return with(core.NewMessage(core.Address{Name: names[next%n], Queue: s.queue}, l.body), s.message)
					})
					if s.arrives {
						<-l.sink.batch
					} else {
						l.must(l.Sync(b.Context()))
					}
				}
				before := heapBytes()
				for s.setUp(l, names); next < n; {
					batch()
				}
				memory := heapBytes() - before
				for b.Loop() {
					batch()
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batchMessages), "ns/message")
				b.ReportMetric(memory/(1<<20), "MB")
			})
		}
	}
}

func heapBytes() float64 {
	runtime.GC()
	runtime.GC() // the second empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}
