package crash

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var kills = flag.Int("kills", 20, "how often the crash ledger kills the broker")

// A crew is a group of goroutines that stop together.
type crew struct {
	done    chan struct{}
	working sync.WaitGroup
}

// pause waits for d, and reports whether the crew is still at work.
func (c *crew) pause(d time.Duration) bool {
	select {
	case <-c.done:
		return false
	case <-time.After(d):
		return true
	}
}

func (c *crew) stop() {
	if c.pause(time.Millisecond) {
		close(c.done)
	}
	c.working.Wait()
}

// A run is a set of clients that come back after every crash.
type run struct {
	*testing.T
	target
	load
	producing, consuming crew
	purges, transactions atomic.Int64
}

func (r *run) dial(p peer.Protocol, o peer.Options) (*peer.Client, error) {
	addr, err := r.addr(p.Listener())
	if err != nil {
		return nil, err
	}
	return peer.Dial(p, addr, o)
}

func (r *run) admin() (peer.Admin, error) {
	addr, err := r.addr("admin")
	return peer.Admin{Addr: addr}, err
}

var errOccupied = errors.New("the backlog still has its last consumer")

// checkVacant keeps a consumer from competing with its own former connection, of whose
// end a cluster's owner may not have heard yet. There is no order between two consumers.
func (r *run) checkVacant(backlog string, p peer.Protocol) error {
	admin, err := r.admin()
	if err != nil {
		return err
	}
	q, err := admin.Queue(backlog)
	if refusal, ok := errors.AsType[*peer.Refusal](err); ok && refusal.Code == "404" {
		return nil
	}
	if err == nil && (q.Unacked > 0 || q.Consumers > 0 && p != peer.HTTP) {
		return errOccupied
	}
	return err
}

// keep runs job again and again. It may lose its connection, but never be refused or left waiting.
func (r *run) keep(c *crew, name string, job func(*run) error) {
	c.working.Go(func() {
		for c.pause(5 * time.Millisecond) {
			err := job(r)
			if refusal, refused := errors.AsType[*peer.Refusal](err); refused && !r.excuses(refusal) || errors.Is(err, peer.ErrTimeout) || errors.Is(err, errGarbled) {
				r.Errorf("%s: %v", name, err)
				return
			}
		}
	})
}

// receive hands each delivery to handle, until the connection or the run ends.
func (r *run) receive(c *peer.Client, handle func(peer.Delivery) error) error {
	for {
		d, err := c.NextWithin(100 * time.Millisecond)
		if errors.Is(err, peer.ErrTimeout) {
			if r.consuming.pause(time.Millisecond) {
				continue
			}
			return nil
		}
		if err == nil {
			err = handle(d)
		}
		if err != nil {
			return err
		}
	}
}

// A load is a configuration, and the clients that work against it.
type load struct {
	config string
	flows  []*flow
	moved  *flow // optional: the one among them that goes through transactions
	stream *stream
	board  *board
}

const mixedConfig = `
amqp: {}
limits: {memory: 2 mb}
queues:
  - {match: expiring, ttl: 20ms, dead_store: "queue:expired"}
links:
  - {name: uplink, url: %q, out: [{local: uplink, remote: uplink}]}
`

// mixedLoad has every protocol and every kind of backlog.
func mixedLoad(remote *peer.Remote) load {
	var flows []*flow
	for i, p := range peer.WithAMQP {
		flows = append(flows, queueFlow("from-"+string(p), p, peer.WithAMQP[(i+1)%len(peer.WithAMQP)]))
	}
	moved := queueFlow("unmoved", peer.MQTT5, peer.STOMP).with(func(f *flow) { f.from.From.Name, f.between = "moved", f.move })
	flows = append(flows, moved, workerFlow(peer.STOMP, 0), workerFlow(peer.MQTT5, 1), workerFlow(peer.XMPP, 2), workerFlow(peer.AMQP, 1),
		topicFlow("bound", peer.AMQP, peer.AMQP),
		topicFlow("session", peer.STOMP, peer.MQTT3),
		topicFlow("once3", peer.MQTT3, peer.MQTT3).with(exactlyOnce),
		topicFlow("once5", peer.MQTT5, peer.MQTT5).with(exactlyOnce),
		topicFlow("group", peer.XMPP, peer.MQTT5).with(func(f *flow) { f.from.Group = "g" }),
		topicFlow("durable", peer.MQTT3, peer.STOMP),
		topicFlow("follower", peer.MQTT5, peer.XMPP),
		topicFlow("uplink", peer.STOMP, peer.MQTT5).with(func(f *flow) { f.remote = remote }),
		queueFlow("purged", peer.STOMP, peer.STOMP).with(purged),
		topicFlow("purged-session", peer.MQTT5, peer.MQTT5).with(purged),
		queueFlow("expiring", peer.MQTT3, peer.STOMP).with(func(f *flow) { f.from.From.Name, f.unordered = "expired", true }),
	)
	return load{config: fmt.Sprintf(mixedConfig, remote.URL()), flows: flows, moved: moved, stream: new(stream), board: new(board)}
}

func TestCrashLedgerFindsNothingLostResurrectedReorderedOrRepeated(t *testing.T) {
	t.Parallel()
	node := new(single)
	keepLedger(t, node, mixedLoad, func(r *run) {
		for kill := range *kills {
			r.awaitProgress()
			span := rand.N(300 * time.Millisecond)
			if kill%10 == 9 {
				span += ackSettles
			}
			if kill%5 == 2 {
				node.provokeCompaction(t)
				span = rand.N(5 * time.Millisecond)
			}
			time.Sleep(span)
			r.suffer(node.crash, probe{began: time.Now()})
		}
	})
	t.Logf("%d kills, %d of them in a compaction", *kills, node.compacting)
}

// keepLedger starts the target, keeps the clients at work during ordeal, and audits what they saw.
func keepLedger(t *testing.T, target target, newLoad func(*peer.Remote) load, ordeal func(*run)) {
	t.Helper()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	r := &run{T: t, target: target, load: newLoad(remote), producing: crew{done: make(chan struct{})}, consuming: crew{done: make(chan struct{})}}
	target.start(t, r.config)
	finish := func() {
		r.producing.stop()
		remote.Close()
		r.consuming.stop()
	}
	defer finish()
	r.begin()
	ordeal(r)
	r.producing.stop()
	twins := r.awaitEmpty()
	finish()
	r.audit(twins)
	t.Logf("%d purges, %d transactions", r.purges.Load(), r.transactions.Load())
}

// suffer brings about a fault, and enters it in the ledgers.
func (r *run) suffer(f fault, before probe) {
	f(func() {
		for _, f := range r.flows {
			f.crash(before)
		}
	})
}

func (r *run) begin() {
	for _, f := range r.flows {
		f.spread = r.spread()
		if f.remote == nil { // the subscription must be there before the first message
			c, err := r.dial(f.out, f.receiver)
			peer.Check(r, err)
			peer.Check(r, c.Subscribe(f.from))
			f.backlog = c.Backlog(f.from)
			c.Close()
		}
		r.keep(&r.consuming, f.name, f.consume)
		r.keep(&r.producing, f.name, f.publish)
		if f.purged {
			r.keep(&r.producing, f.name, f.purgeNowAndThen)
		}
		if f.between != nil {
			r.keep(&r.consuming, f.name, f.between)
		}
	}
	if r.stream != nil {
		r.keep(&r.producing, "stream", r.stream.send)
		r.keep(&r.consuming, "stream", r.stream.receive)
	}
	if r.board != nil {
		r.keep(&r.producing, "board", r.board.update)
		r.keep(&r.producing, "board", r.board.read)
	}
}

// awaitProgress waits until some flow has delivered a message, so that a slow machine kills no idle broker.
func (r *run) awaitProgress() {
	progress := func() (sum int) {
		for _, f := range r.flows {
			unlock := f.lock()
			sum += f.next
			unlock()
		}
		return sum
	}
	before := progress()
	harness.Eventually(r, "messages flow", func() bool { return progress() > before })
}

// awaitEmpty waits until the consumers have emptied their backlogs, and returns how many messages twin holds.
func (r *run) awaitEmpty() (twins int) {
	admin, err := r.admin()
	peer.Check(r, err)
	var last []peer.QueueStats
	defer func() {
		if r.Failed() {
			for _, q := range last {
				r.Logf("%s: %d ready, %d unacked, %d consumers, %d enqueued", q.Name, q.Ready, q.Unacked, q.Consumers, q.Enqueued)
			}
		}
	}()
	for least, empty := math.MaxInt, false; !empty; { // a slow machine may take its time, as long as it gets on
		harness.Eventually(r, "the backlogs shrink", func() bool {
			queues, err := admin.Queues()
			peer.Check(r, err)
			var held int
			held, twins = r.count(queues)
			empty = held == 0 && slices.Equal(queues, last)
			if held == 0 && !empty {
				r.awaitTransit() // so that the next look shows what was between two queues
			}
			shrunk := held < least
			last, least = queues, min(least, held)
			return empty || shrunk
		})
	}
	return twins
}

// count returns how many messages still wait for a consumer, and how many twin holds.
func (r *run) count(queues []peer.QueueStats) (held, twins int) {
	for _, q := range queues {
		if !q.AddsUp() {
			r.Fatalf("the counters do not add up: %+v", q)
		}
		if q.Dropped > 0 {
			r.Fatalf("no rule asks for a drop: %+v", q)
		}
		if q.Name == twin.Name {
			twins = q.Held()
		} else if q.Name != anchor.Name && q.Name != "dead" {
			held += q.Held()
		}
	}
	return held, twins
}

func (r *run) audit(twins int) {
	if r.stream != nil {
		r.stream.audit(r)
	}
	if r.board != nil {
		r.board.audit(r)
	}
	for _, f := range r.flows {
		faults := f.close()
		confirmed, delivered := 0, 0
		for _, e := range f.entries {
			if e.confirmed {
				confirmed++
			}
			if e.delivered {
				delivered++
			}
		}
		r.Logf("%-15s %7d confirmed %7d delivered  %+v", f.name, confirmed, delivered, faults)
		if faults != (tally{}) || delivered == 0 {
			r.Errorf("%s: %d delivered, %+v: %q", f.name, delivered, faults, f.notes)
		}
		if f == r.moved && twins != delivered {
			r.Errorf("transactions sent %d messages to one queue and %d to the other", delivered, twins)
		}
	}
}
