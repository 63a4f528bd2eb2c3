package amqp

import (
	"crypto/rand"
	"errors"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// A consumer is what one basic.consume made.
type consumer struct {
	channel *channel
	tag     string
	topic   core.Address // if it takes direct replies

	// The channel's lock guards these.
	source  *core.Consumer // nil until its consume-ok is queued
	deleted bool           // its queue is
}

func (ch *channel) setPrefetch(r codec.QoS) error {
	switch {
	case r.Size != 0:
		return raise(notImplemented, "prefetch_size is %d, and must be 0", r.Size)
	case r.Global || ch.traits.channelPrefetch:
		ch.window.Resize(int(r.Count))
	default:
		ch.prefetch = int(r.Count)
	}
	ch.send(ch.method(codec.BasicQoSOK))
	return nil
}

func (ch *channel) consumerOptions(e core.Encoder, noAck bool) core.ConsumerOptions {
	o := core.ConsumerOptions{Encoder: e, Window: ch.window, Existing: true}
	if !noAck {
		o.Guarantee, o.AckAll = core.AtLeastOnce, true
	}
	return o
}

func (ch *channel) consume(r codec.Consume) (err error) {
	k := &consumer{channel: ch, tag: r.Tag}
	if k.tag == "" {
		k.tag = reservedPrefix + "ctag-" + rand.Text()
	}
	if !ch.register(k) {
		return raise(notAllowed, "attempt to reuse consumer tag %.80q", k.tag)
	}
	ch.client.HoldDeliveries(func() { // No delivery may come before consume-ok.
		var source *core.Consumer
		if source, err = ch.open(k, r); err != nil {
			return
		}
		ch.answer(r.NoWait, ch.method(codec.BasicConsumeOK).ShortString(k.tag))
		k.start(source)
	})
	return err
}

// register reports whether the consumer's tag was free.
func (ch *channel) register(k *consumer) bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.consumers[k.tag] != nil {
		return false
	}
	if ch.consumers == nil {
		ch.consumers = make(map[string]*consumer)
	}
	ch.consumers[k.tag] = k
	return true
}

func (ch *channel) open(k *consumer, r codec.Consume) (_ *core.Consumer, err error) {
	o := ch.consumerOptions(k, r.NoAck)
	if r.Queue == replyQueue {
		return ch.listenForReplies(k, o)
	}
	queue, err := ch.queueNamed(r.Queue)
	if err != nil {
		return nil, err
	}
	if o.Priority, err = priorityOf(r.Arguments); err != nil {
		return nil, err
	}
	o.Sole, o.Cancelled = r.Exclusive, k.queueDeleted
	if !r.NoAck {
		o.Prefetch = ch.prefetch
	}
	return ch.client.Consume(queue, o)
}

// start takes up what has happened to the queue or the channel while the consumer was being made.
func (k *consumer) start(source *core.Consumer) {
	ch := k.channel
	ch.mu.Lock()
	k.source = source
	deleted := k.deleted
	ch.mu.Unlock()
	if ch.closed.Load() {
		source.Close()
	} else if deleted {
		k.queueDeleted()
	}
}

// queueDeleted may be called from any goroutine.
func (k *consumer) queueDeleted() {
	ch := k.channel
	ch.mu.Lock()
	k.deleted = true
	source := k.source
	ch.mu.Unlock()
	if source == nil {
		return
	}
	source.Stop()
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.consumers[k.tag] != k || ch.closed.Load() {
		return
	}
	delete(ch.consumers, k.tag)
	if ch.traits.cancelNotices {
		ch.client.Send(new(codec.Writer).Method(ch.number, codec.BasicCancel).ShortString(k.tag).Bit(true).End())
	}
}

// cancel leaves the consumer's deliveries unacked, so that the client can still settle them.
func (ch *channel) cancel(r codec.Cancel) {
	ch.mu.Lock()
	k := ch.consumers[r.Tag]
	delete(ch.consumers, r.Tag)
	ch.mu.Unlock()
	if k != nil {
		ch.client.Wait()
		k.source.Stop()
	}
	if k == ch.replies {
		ch.replies = nil
	}
	ch.answer(r.NoWait, ch.method(codec.BasicCancelOK).ShortString(r.Tag))
}

// Encode implements core.Encoder.
func (k *consumer) Encode(out *core.Buffer, d *core.Delivery) error {
	w := codec.Writer{B: out.B}
	tagAt := len(w.Method(k.channel.number, codec.BasicDeliver).ShortString(k.tag).B)
	w.LongLong(0).Bit(d.Redelivered())
	k.channel.writeOrigin(&w, d.Message())
	w.End()
	return k.channel.finishDelivery(out, &w, tagAt, d)
}

// A getter serves a channel's basic.get, for as long as that asks for the same.
type getter struct {
	channel *channel
	request codec.Get
	source  *core.Consumer
}

func (ch *channel) get(r codec.Get) (err error) {
	if r.Queue, err = ch.queueNamed(r.Queue); err != nil {
		return err
	}
	var found bool
	if ch.getter != nil && ch.getter.request == r {
		found, err = ch.getter.source.Pull()
	} else {
		found, err = ch.getAnew(r)
	}
	if errors.Is(err, core.ErrNotFound) { // There may be a new queue of that name.
		found, err = ch.getAnew(r)
	}
	if err == nil && !found {
		ch.send(ch.method(codec.BasicGetEmpty).ShortString(""))
	}
	return err
}

func (ch *channel) getAnew(r codec.Get) (found bool, err error) {
	if ch.getter != nil {
		ch.getter.source.Stop()
		ch.getter = nil
	}
	g := &getter{channel: ch, request: r}
	o := ch.consumerOptions(g, r.NoAck)
	o.Pull = true
	if g.source, err = ch.client.Consume(r.Queue, o); err != nil {
		return false, err
	}
	ch.getter = g
	return g.source.Pull()
}

// Encode implements core.Encoder.
func (g *getter) Encode(out *core.Buffer, d *core.Delivery) error {
	w := codec.Writer{B: out.B}
	tagAt := len(w.Method(g.channel.number, codec.BasicGetOK).B)
	w.LongLong(0).Bit(d.Redelivered())
	g.channel.writeOrigin(&w, d.Message())
	w.Count(g.source.Left()).End()
	return g.channel.finishDelivery(out, &w, tagAt, d)
}
