package crash

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

var errGarbled = errors.New("a garbled message")

// A flow is one publisher, one backlog and one consumer, with their ledger.
type flow struct {
	ledger
	name     string
	in, out  peer.Protocol
	to       peer.Address
	from     peer.Subscription
	remote   *peer.Remote // the consumer, if the backlog is a link
	backlog  string
	purged   bool // now and then
	sender   peer.Options
	receiver peer.Options

	batch int // the most that the publisher sends before it waits
	ahead int // how far it may run ahead of the consumer

	// Each of these is optional.
	between func(*run) error // a client that takes the messages from to, and sends them on to from
	away    func(*run) bool  // the consumer does not connect while this holds
	slow    func(*run) bool  // and takes its time while this does
}

func queueFlow(name string, in, out peer.Protocol) *flow {
	return &flow{
		name: name, in: in, out: out, to: peer.Queue(name), from: peer.Subscription{From: peer.Queue(name)}, batch: 8, ahead: 200,
		sender: peer.Options{Name: name + "-sender"}, receiver: peer.Options{Name: name, Window: 20, Lease: 10 * time.Second},
	}
}

func topicFlow(name string, in, out peer.Protocol) *flow {
	f := queueFlow(name, in, out)
	f.to.Queue, f.from.From.Queue, f.receiver.Durable = false, false, true
	return f
}

func (f *flow) with(change func(*flow)) *flow {
	change(f)
	return f
}

func exactlyOnce(f *flow) {
	f.exactlyOnce, f.sender.Durable = true, true
	f.sender.ExactlyOnce, f.receiver.ExactlyOnce = new(peer.Exchanges), new(peer.Exchanges)
}

// purged gives the flow a slow consumer, and purges its backlog now and then.
func purged(f *flow) {
	f.purged, f.receiver.Window = true, 2
	f.slow = func(*run) bool { return true }
}

func body(n, stamp int) []byte {
	return bytes.Repeat(fmt.Appendln(nil, n, stamp), 1+n*n%40)
}

func parseBody(b []byte) (n, stamp int, err error) {
	if _, err = fmt.Sscan(string(b), &n, &stamp); err != nil || !bytes.Equal(b, body(n, stamp)) {
		return 0, 0, fmt.Errorf("%w: %.80q", errGarbled, b)
	}
	return n, stamp, nil
}

// publish sends over one connection. What goes unanswered is not sent again,
// except by QoS 2, so that any second copy is the broker's doing.
func (f *flow) publish(r *run) error {
	c, err := r.dial(f.in, f.sender)
	if err != nil {
		return err
	}
	defer c.Drop()
	for r.producing.pause(10*time.Millisecond) && c.Err() == nil {
		if f.outstanding() > f.ahead {
			continue
		}
		receipts := map[int]*peer.Receipt{}
		for range 1 + rand.N(f.batch) {
			n := f.issue()
			receipts[n] = c.Send(peer.Message{To: f.to, Body: body(n, 0)})
		}
		for n, receipt := range receipts {
			if failure := receipt.Wait(); failure != nil {
				err = failure
				f.doubt(n, f.in)
			} else {
				f.confirm(n)
			}
		}
		if err != nil {
			return err
		}
	}
	return c.Err()
}

// doubt notes a message that went unanswered. In a cluster only an MQTT client's next connection waits for its last.
func (f *flow) doubt(n int, over peer.Protocol) {
	if f.spread && over.Listener() != "mqtt" {
		f.setAdrift(n)
	}
}

func (f *flow) attach(r *run) (*peer.Client, error) {
	if f.remote != nil {
		return f.remote.Accept(f.receiver.Window)
	}
	if f.from.From.Queue || f.from.Group != "" || f.out.Listener() != "mqtt" { // a session takes its former connection over
		if err := r.checkVacant(f.backlog, f.out); err != nil {
			return nil, err
		}
	}
	c, err := r.dial(f.out, f.receiver)
	if err != nil {
		return nil, err
	}
	// With a connection, it fails as that ends, and what came before must still be read.
	if err := c.Subscribe(f.from); err != nil && f.out == peer.HTTP {
		c.Drop()
		return nil, err
	}
	return c, nil
}

// consume receives over one connection.
func (f *flow) consume(r *run) error {
	if f.away != nil && r.producing.pause(50*time.Millisecond) && f.away(r) {
		return nil
	}
	v := f.visit()
	c, err := f.attach(r)
	if err != nil {
		return err
	}
	defer c.Drop()
	return r.receive(c, func(d peer.Delivery) error {
		n, stamp, err := parseBody(d.Body)
		if err != nil {
			return err
		}
		f.deliver(v, n, stamp)
		if f.slow != nil && f.slow(r) {
			r.producing.pause(40 * time.Millisecond)
		}
		switch err := c.Ack(d); {
		case err != nil && f.out == peer.HTTP:
			return peer.ErrClosed // with no connection to lose, this is how it learns of a crash
		case err == nil && n%max(8, f.receiver.Window/4) == 0 && f.remote == nil: // each ping waits for a sync
			if pinged := time.Now(); c.Ping() == nil {
				f.acknowledge(v, n, pinged)
			}
		}
		return nil
	})
}

func (f *flow) purgeNowAndThen(r *run) error {
	for r.producing.pause(rand.N(200 * time.Millisecond)) {
		admin, err := r.admin()
		if err != nil {
			return err
		}
		if err := f.purge(func() error { _, err := admin.Purge(f.backlog, nil); return err }); err != nil {
			return err
		}
		r.purges.Add(1)
	}
	return nil
}

// move takes each message from the flow's queue and, in one transaction, sends
// it on both to the flow's consumer and to twin.
func (f *flow) move(r *run) error {
	if err := r.checkVacant(f.to.Name, peer.STOMP); err != nil {
		return err
	}
	c, err := r.dial(peer.STOMP, peer.Options{Name: "mover", Window: 20})
	if err != nil {
		return err
	}
	defer c.Drop()
	if err := c.Subscribe(peer.Subscription{From: f.to}); err != nil {
		return err
	}
	return r.receive(c, func(d peer.Delivery) error {
		n, _, err := parseBody(d.Body)
		if err != nil {
			return err
		}
		stamped := body(n, int(r.transactions.Add(1)))
		if err = c.Commit([]peer.Delivery{d}, []peer.Message{{To: f.from.From, Body: stamped}, {To: twin, Body: stamped}}).Wait(); err != nil {
			f.doubt(n, peer.STOMP)
		}
		return err
	})
}

// workerFlow returns a flow whose jobs and results are in different partitions, if there are any.
// A job that comes back gives its result again, so only a loss counts.
func workerFlow(p peer.Protocol, partition int) *flow {
	jobs := harness.NameIn(partition, "", "jobs-"+string(p))
	results := harness.NameIn((partition+1)%cluster.DefaultPartitions, "", "results-"+string(p))
	f := queueFlow(jobs, peer.MQTT5, peer.STOMP)
	f.from.From.Name, f.unordered, f.repeats = results, true, true
	f.between = func(r *run) error {
		c, err := r.dial(p, peer.Options{Name: "worker-" + string(p), Window: 20})
		if err != nil {
			return err
		}
		defer c.Drop()
		if err := c.Subscribe(peer.Subscription{From: f.to}); err != nil {
			return err
		}
		return r.receive(c, func(d peer.Delivery) error {
			c.Send(peer.Message{To: f.from.From, Body: d.Body})
			return c.Ack(d)
		})
	}
	return f
}

// twin gets a copy of all that is moved; the end of a run counts them.
var twin = peer.Queue("twin")
