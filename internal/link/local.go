package link

import (
	"io"
	"slices"
	"strings"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/transport"
)

// This file is the links' side of the core: a session's client, and the work that needs no connection.

const (
	protocol      = "link"
	backlogPrefix = "link:"
)

// A localClient is a session's client of the core. Its writer writes all that goes to the remote.
type localClient struct {
	client   *core.Client
	backlog  *core.Queue
	consumer *core.Consumer // nil between rounds
	window   int
}

// connectLocally calls evict if the core ends the client, as it does when a write fails.
func (l *link) connectLocally(backlog *core.Queue, remote string, w io.Writer, evict func(error)) (*localClient, error) {
	client, err := l.broker.Connect(core.ClientInfo{Protocol: protocol, Name: l.Name, Remote: remote, Trusted: true}, w, evict)
	return &localClient{client: client, backlog: backlog}, err
}

// consume starts to offer the backlog's messages that match, or all if that is nil, to offer.
func (c *localClient) consume(match core.Selector, offer func(*core.Delivery) error) (err error) {
	options := core.ConsumerOptions{Encoder: offerFunc(offer), Match: match, Guarantee: core.AtLeastOnce, AckAll: true}
	c.consumer, err = c.client.Attach(c.backlog, options)
	return err
}

// An offerFunc takes a delivery and writes nothing. Its error makes the message undeliverable.
type offerFunc func(*core.Delivery) error

func (f offerFunc) Encode(_ *core.Buffer, d *core.Delivery) error { return f(d) }

// requeue ends the offers. Whatever is not settled returns to its place, and does not count towards max_deliveries.
func (c *localClient) requeue() {
	if c.consumer != nil {
		c.consumer.Close()
		c.consumer = nil
	}
}

// setWindow bounds the deliveries that are not settled.
func (c *localClient) setWindow(n int) {
	if n != c.window {
		c.window = n
		c.client.SetWindow(n)
	}
}

func (c *localClient) ack(d *core.Delivery)                       { c.client.Ack(d) }
func (c *localClient) deadLetter(d *core.Delivery, reason string) { c.client.RejectBecause(d, reason) }

// write sends a frame. Like evict, it may be called from any goroutine.
func (c *localClient) write(frame []byte) { c.client.Send(frame) }

// writeOnceSafe sends a frame when all that has been published so far is on disk.
func (c *localClient) writeOnceSafe(frame []byte) { c.client.Reply(frame, core.InOrder) }

// writeOnceStored is writeOnceSafe, and waits for the link's table too.
func (c *localClient) writeOnceStored(frame []byte) {
	c.client.Reply(frame, core.InOrder|core.OnceStored)
}

// publish calls done with the outcome, and sends the frame that done returns once m is safe.
// If m must wait, done is called later and on another goroutine.
func (c *localClient) publish(m *core.Message, answers bool, done func(error) []byte) {
	request := core.Request{Message: m, Answers: answers}
	request.Done = func(_ core.Request, outcome error) ([]byte, error) { return done(outcome), nil }
	_ = c.client.Submit(request) // It is for done to end the session.
}

// enqueue adds m to the backlog alone.
func (c *localClient) enqueue(m *core.Message) error {
	tx := new(core.Tx)
	tx.Enqueue(c.backlog.Name(), m)
	return c.client.Submit(core.Request{Tx: tx, NoWait: true})
}

// memory is what the reader asks before it takes in a large frame.
func (c *localClient) memory() transport.Memory { return c.client }

// flush makes all of the above take effect.
func (c *localClient) flush() { c.client.Flush() }

// evict ends any wait in publish.
func (c *localClient) evict(reason error) { c.client.Evict(reason) }

// close counts against the oldest delivery that was not requeued, unless reason is nil.
func (c *localClient) close(reason error) { c.client.Close(reason) }

// openBacklog makes the backlog and its subscriptions what the settings ask for.
// It runs before each session too, for an operator may have deleted the queue.
func (l *link) openBacklog() (*core.Queue, error) {
	c, err := connectHidden(l.broker, nil)
	if err != nil {
		return nil, err
	}
	defer c.Close(nil)
	q, _, err := c.OpenBacklog(backlogPrefix+l.Name, core.BacklogOptions{Durable: true})
	if err != nil {
		return nil, err
	}
	have, wanted := q.Subscriptions(), l.out.subscriptions(l.origin())
	for _, want := range wanted {
		if slices.Contains(have, want) {
			continue
		}
		if _, err := q.Subscribe(c, want, core.ReplayIfNew); err != nil {
			return nil, err
		}
	}
	// A reverse link relies on the announcement, so that never promises more than is subscribed.
	if err := l.announce(); err != nil {
		// The store may be full of what this link is to send, so it goes on without.
		l.log.Warn("a link cannot announce itself to the remote's own link", "error", err)
		if err := withdrawAnnouncement(l.broker, l.table); err != nil {
			return nil, err
		}
	}
	unsubscribeAllBut(c, q, wanted)
	return q, nil
}

// closeBacklog ends the subscriptions of a link that is no longer configured.
func closeBacklog(b *core.Broker, q *core.Queue) error {
	c, err := connectHidden(b, nil)
	if err != nil {
		return err
	}
	defer c.Close(nil)
	unsubscribeAllBut(c, q, nil)
	return nil
}

func unsubscribeAllBut(c *core.Client, q *core.Queue, keep []core.Subscription) {
	for _, s := range q.Subscriptions() {
		if !slices.ContainsFunc(keep, func(kept core.Subscription) bool { return kept.Key == s.Key }) {
			q.Unsubscribe(c, s.Key)
		}
	}
}

// retain publishes a retained message of the link's own.
func retain(b *core.Broker, topic, origin string, body []byte) error {
	c, err := connectHidden(b, nil)
	if err != nil {
		return err
	}
	defer c.Close(nil)
	m := &core.Message{To: core.TopicAddress(topic), Body: body, Origin: origin, Retain: true, Guarantee: core.AtLeastOnce}
	return c.Submit(core.Request{Tx: core.NewTx(m), NoWait: true})
}

// retainedOn returns the message that a topic retains here. If it has none, that is one with no body.
func retainedOn(b *core.Broker, topic core.Address) (*core.Message, error) {
	for m, err := range b.History().Retained(topic.Name) {
		return m, err
	}
	return &core.Message{To: topic, Retain: true}, nil
}

// watchForLinks calls found for each client, now or later, that may be another broker's link or bridge.
func watchForLinks(b *core.Broker, found func(candidate)) (stop func(), err error) {
	c, err := connectHidden(b, nil)
	if err != nil {
		return nil, err
	}
	consumer, err := c.Listen(core.ConsumerOptions{Passive: true, Encoder: offerFunc(func(d *core.Delivery) error {
		if m := d.Message(); m.Origin == "mqtt:"+strings.Split(m.To.Name, "/")[3] {
			found(candidate{m.Origin, m.To.Name})
		}
		return nil
	})})
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: mosquittoStates}, core.ReplayAlways)
	}
	if err != nil {
		c.Close(nil)
		return nil, err
	}
	inspect := func(info core.ClientInfo) {
		if strings.HasPrefix(info.Name, clientIDPrefix) && (info.Protocol == "mqtt" || info.Protocol == "stomp") {
			found(bridgeCandidate(info.Protocol, info.Name))
		}
	}
	unwatch := b.Watch(inspect)
	for _, other := range b.Operator().Clients() {
		inspect(other.Info)
	}
	return func() {
		unwatch()
		c.Close(nil)
	}, nil
}

// connectHidden returns a client for the links' own housekeeping.
func connectHidden(b *core.Broker, evict func(error)) (*core.Client, error) {
	return b.Connect(core.ClientInfo{Protocol: protocol, Trusted: true, Hidden: true}, io.Discard, evict)
}

// waiting returns how many messages a queue holds.
func waiting(s operator.QueueStats) int64 { return s.Ready + s.Delayed + s.Unacked }

func init() {
	core.RegisterBacklogKind(core.BacklogKind{Prefix: backlogPrefix, InPrimary: true})
}
