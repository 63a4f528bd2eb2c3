package core_test

import (
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"bridge/core"
	"bridge/deadstore"
	"bridge/purge"
)

// The model is one queue with a dead store, written as plainly as the rules allow.
const (
	modelCapacity   = 6
	modelDeliveries = 3
	modelPrefetch   = 3
	modelTTL        = 9500 * time.Millisecond
	modelRetry      = 2 * time.Second
)

type modelMessage struct {
	text          string
	number, place int
	deadline, due time.Time
	priority      int8
	failures      int
	persistent    bool
	purged        bool
}

type model struct {
	waiting, unacked, dead []*modelMessage
	consuming              bool
	places                 int
	delivered              []string // since the last check
}

func (m *model) publish(msg *modelMessage) {
	m.places++
	if limit := time.Now().Add(modelTTL); msg.deadline.IsZero() || msg.deadline.After(limit) {
		msg.deadline = limit
	}
	msg.place, msg.failures = m.places, 0
	m.waiting = append(m.waiting, msg)
	if len(m.waiting)+len(m.unacked) > modelCapacity {
		oldest := max(slices.IndexFunc(m.waiting, (*modelMessage).ready), 0)
		m.dead = append(m.dead, m.waiting[oldest])
		m.waiting = slices.Delete(m.waiting, oldest, oldest+1)
	}
}

func (msg *modelMessage) ready() bool   { return !msg.due.After(time.Now()) }
func (msg *modelMessage) expired() bool { return !msg.deadline.After(time.Now()) }

func (m *model) giveBack(msg *modelMessage, counts bool) {
	if counts {
		msg.failures++
		msg.due = time.Now().Add(modelRetry)
	}
	switch {
	case msg.purged:
	case msg.expired() || msg.failures >= modelDeliveries:
		m.dead = append(m.dead, msg)
	default:
		m.waiting = append(m.waiting, msg)
		slices.SortFunc(m.waiting, func(a, b *modelMessage) int { return a.place - b.place })
	}
}

func (m *model) disconnect(lost bool) {
	for i, msg := range m.unacked {
		m.giveBack(msg, lost && i == 0)
	}
	m.unacked, m.consuming = nil, false
}

func (m *model) settle() {
	m.waiting = slices.DeleteFunc(m.waiting, func(msg *modelMessage) bool {
		if msg.expired() {
			m.dead = append(m.dead, msg)
		}
		return msg.expired()
	})
	for m.consuming && len(m.unacked) < modelPrefetch {
		next := -1
		for i, msg := range m.waiting {
			if msg.ready() && (next < 0 || msg.priority > m.waiting[next].priority) {
				next = i
			}
		}
		if next < 0 {
			return
		}
		m.unacked, m.delivered = append(m.unacked, m.waiting[next]), append(m.delivered, m.waiting[next].text)
		m.waiting = slices.Delete(m.waiting, next, next+1)
	}
}

// A machine does each step to the broker and to the model.
type machine struct {
	*rig
	model    model
	queue    string
	address  core.Address
	consumer *peer
	held     []received // in the order of model.unacked
	count    int
}

func (x *machine) draw(t *rapid.T) (*core.Message, *modelMessage) {
	x.count++
	msg := &modelMessage{
		text: strconv.Itoa(x.count), number: x.count, persistent: rapid.IntRange(0, 3).Draw(t, "persistent") > 0,
		priority: rapid.Int8Range(0, 1).Draw(t, "priority"),
	}
	m := core.NewMessage(x.address, []byte(msg.text))
	m.Headers = []core.Header{{Name: "n", Value: msg.text}}
	if rapid.IntRange(0, 5).Draw(t, "delayed") == 0 && x.address.Queue {
		msg.due = time.Now().Add(3 * time.Second)
		m.Due = core.Instant(msg.due.UnixMilli())
	}
	m.Priority = msg.priority
	if msg.persistent {
		m.Guarantee = core.AtLeastOnce
	}
	// Half a second off the steps of the clock, so that no deadline meets a retry.
	if ttl := time.Duration(rapid.IntRange(0, 5).Draw(t, "ttl")) * time.Second; ttl > 0 {
		msg.deadline = time.Now().Add(ttl - time.Second/2)
		m.Deadline = core.Instant(msg.deadline.UnixMilli())
	}
	return m, msg
}

// onUnacked makes a step of something that is done to an unacked message, if there is one.
func (x *machine) onUnacked(step func(*rapid.T, received, *modelMessage)) func(*rapid.T) {
	return func(t *rapid.T) {
		if len(x.held) == 0 {
			return
		}
		i := rapid.IntRange(0, len(x.held)-1).Draw(t, "delivery")
		got, msg := x.held[i], x.model.unacked[i]
		x.held, x.model.unacked = slices.Delete(x.held, i, i+1), slices.Delete(x.model.unacked, i, i+1)
		step(t, got, msg)
	}
}

func (x *machine) Publish(t *rapid.T) {
	m, msg := x.draw(t)
	x.publishAll(m)
	x.model.publish(msg)
}

func (x *machine) Subscribe(*rapid.T) {
	if !x.model.consuming {
		x.consumer, x.model.consuming = x.connect(""), true
		_, err := x.consumer.Attach(x.Queue(x.queue), core.ConsumerOptions{Encoder: x.consumer, AckAll: true, Prefetch: modelPrefetch})
		x.must(err)
	}
}

func (x *machine) Ack(_ *rapid.T, got received, _ *modelMessage) {
	x.consumer.settle(x.consumer.Ack, got)
}

func (x *machine) Nack(_ *rapid.T, got received, msg *modelMessage) {
	x.consumer.settle(x.consumer.Requeue, got)
	x.model.giveBack(msg, true)
}

func (x *machine) Reject(_ *rapid.T, got received, msg *modelMessage) {
	x.consumer.settle(x.consumer.Reject, got)
	if !msg.purged {
		x.model.dead = append(x.model.dead, msg)
	}
}

func (x *machine) Transact(t *rapid.T, got received, _ *modelMessage) {
	m, msg := x.draw(t)
	tx := core.NewTx(m)
	tx.Ack(got.Delivery)
	x.must(x.consumer.commit(tx))
	x.consumer.Reply([]byte("+"), core.InOrder)
	x.consumer.Flush()
	x.must(x.Sync(t.Context())) // Otherwise the answer, and deliveries behind it, may wait for a spaced sync.
	x.model.publish(msg)
}

func (x *machine) Disconnect(t *rapid.T) {
	if x.model.consuming {
		// The oldest is the first that was sent, as the model has it too.
		reason := rapid.SampledFrom([]error{nil, io.EOF}).Draw(t, "reason")
		x.consumer.Close(reason)
		x.model.disconnect(reason != nil)
		x.held = nil
	}
}

func (x *machine) Purge(t *rapid.T) {
	keep := rapid.Bool().Draw(t, "keep dead")
	report, err := purge.Queue(t.Context(), x.Broker, x.queue, purge.Options{KeepDead: keep})
	x.must(err)
	want := purge.Report{Purged: int64(len(x.model.waiting)), Unacked: int64(len(x.model.unacked))}
	if !keep {
		want.DeadPurged, x.model.dead = int64(len(x.model.dead)), nil
	}
	if report != want {
		t.Fatalf("the purge reports %+v, want %+v", report, want)
	}
	x.model.waiting = nil
	for _, msg := range x.model.unacked {
		msg.purged = true
	}
}

func (x *machine) PurgeSome(t *rapid.T) {
	from := x.count - rapid.IntRange(0, 3).Draw(t, "newest")
	report, err := purge.Queue(t.Context(), x.Broker, x.queue, purge.Options{Selector: "n > " + strconv.Itoa(from)})
	x.must(err)
	before := len(x.model.waiting)
	x.model.waiting = slices.DeleteFunc(x.model.waiting, func(msg *modelMessage) bool { return msg.number > from })
	if want := (purge.Report{Purged: int64(before - len(x.model.waiting)), Unacked: int64(len(x.model.unacked))}); report != want {
		t.Fatalf("the purge reports %+v, want %+v", report, want)
	}
}

func (x *machine) Advance(t *rapid.T) {
	for range rapid.IntRange(1, 4).Draw(t, "seconds") {
		pass(time.Second)
		x.model.settle()
	}
}

func (x *machine) Redrive(t *rapid.T) {
	// One at a time, or how far the writer has got would decide which priority goes first.
	for _, letter := range x.browse("dead") {
		_, err := deadstore.Redrive(t.Context(), x.Broker, "dead", deadstore.Options{Selector: "n = " + string(letter.Body)})
		if len(x.model.waiting)+len(x.model.unacked) >= modelCapacity {
			if !errors.Is(err, core.ErrFull) {
				t.Fatalf("a redrive into a full queue ends with %v", err)
			}
			return
		}
		x.must(err)
		synctest.Wait()
		i := slices.IndexFunc(x.model.dead, func(msg *modelMessage) bool { return msg.text == string(letter.Body) })
		msg := x.model.dead[i]
		x.model.dead = slices.Delete(x.model.dead, i, i+1)
		msg.deadline, msg.due = time.Time{}, time.Time{}
		x.model.publish(msg)
		x.model.settle()
	}
}

func (x *machine) Restart(t *rapid.T) {
	if rapid.Bool().Draw(t, "crash") {
		x.must(x.Sync(t.Context())) // acks are not promised sooner
		x.crash()
	} else {
		x.restart()
	}
	x.held = nil
	x.model.disconnect(false)
	lost := func(msg *modelMessage) bool { return !msg.persistent }
	x.model.waiting, x.model.dead = slices.DeleteFunc(x.model.waiting, lost), slices.DeleteFunc(x.model.dead, lost)
	pass(time.Second)
}

func (x *machine) Check(t *rapid.T) {
	x.t = t
	x.model.settle()
	if x.consumer != nil {
		x.held = append(x.held, x.consumer.expect(x.model.delivered...)...)
	}
	x.model.delivered = nil
	texts := func(all []*modelMessage) (texts []string) {
		for _, msg := range all {
			texts = append(texts, msg.text)
		}
		return texts
	}
	x.holds(x.queue, texts(x.model.waiting)...)
	if got, want := slices.Sorted(slices.Values(bodies(x.browse("dead")))), slices.Sorted(slices.Values(texts(x.model.dead))); !slices.Equal(got, want) {
		t.Fatalf("the dead store holds %v, want %v", got, want)
	}
	x.checkAccounts()
}

// TestCoreAgreesWithTheModel takes -rapid.checks and -rapid.seed for a longer or a different run.
func TestCoreAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	rule := core.Rule{
		TTL: new(modelTTL), MaxMessages: new(int64(modelCapacity)), WhenFull: new(core.DropOldest),
		MaxDeliveries: new(int64(modelDeliveries)), Retry: &core.Retry{Delay: modelRetry}, DeadStore: new(core.QueueAddress("dead")),
	}
	rapid.Check(t, func(rt *rapid.T) {
		rapid.SyncTest(rt, func(rt *rapid.T) {
			dir, err := os.MkdirTemp(t.TempDir(), "")
			if err != nil {
				rt.Fatal(err)
			}
			x := &machine{queue: "jobs", address: jobs}
			// With so little memory, nearly every message is paged out or spooled.
			s := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = rapid.SampledFrom([]int64{0, 1 << 10}).Draw(rt, "memory") })}
			if rapid.Bool().Draw(rt, "backlog") {
				x.queue, x.address, rule.Match = "stomp:a", news, "#"
				s.Topics = []core.Rule{rule}
			}
			x.rig = newRig(rt, dir, s)
			defer func() { x.stop() }()
			if x.address == news {
				x.connect("").backlog(x.queue, "#")
				x.must(x.Sync(rt.Context()))
			} else {
				x.must(x.Declare(rt.Context(), jobs, rule))
			}
			rt.Repeat(map[string]func(*rapid.T){
				"": x.Check, "publish": x.Publish, "publish more": x.Publish, "subscribe": x.Subscribe,
				"ack": x.onUnacked(x.Ack), "nack": x.onUnacked(x.Nack), "reject": x.onUnacked(x.Reject),
				"transact": x.onUnacked(x.Transact), "disconnect": x.Disconnect,
				"purge": x.Purge, "purge some": x.PurgeSome, "advance": x.Advance, "redrive": x.Redrive, "restart": x.Restart,
			})
			x.checkNothingLeaks()
		})
	})
}
