package mqtt

import (
	"context"
	"fmt"
	"io"

	"bridge/core"
	"bridge/mqtt/internal/codec"
)

// A StoredSession is a session that another broker kept, apart from the messages that it had not yet sent.
type StoredSession struct {
	Owner    core.Identity // its Client is the client id
	Expiry   uint32        // the Session Expiry Interval, in seconds
	Ends     core.Instant  // zero counts Expiry from the broker's start
	InFlight []InFlight    // in the order in which they were sent
	Received []uint16      // the packet identifiers of the client's QoS 2 publishes that await their PUBREL
}

// An InFlight message has been sent to the client at QoS 1 or 2, and its exchange is not complete.
type InFlight struct {
	Message  *core.Message
	PacketID uint16
	Released bool // at QoS 2: PUBREC has come
}

// A StoredSubscription is a subscription of a StoredSession. It is neither shared nor for a queue.
type StoredSubscription struct {
	Filter                     string
	QoS                        core.Guarantee
	Identifier                 uint32
	NoLocal, RetainAsPublished bool
}

// A RestoredSession is a session that is being filled. Enqueue its waiting messages before
// Subscribe, because a subscription caps their QoS, and then Close it.
type RestoredSession struct {
	client  *core.Client
	backlog *core.Queue
}

// StoredMessage returns the message that a client with the given id published.
// The properties are encoded as in a PUBLISH, without their length.
func StoredMessage(client, topic string, payload, properties []byte) (*core.Message, error) {
	m := &core.Message{To: core.TopicAddress(topic), Body: payload, Origin: sessionPrefix + client}
	parsed, err := codec.ParseWillProperties(properties)
	if err != nil {
		return nil, err
	}
	parsed.Describe(m)
	return m, m.To.Check()
}

// RestoreSession makes a stored session on a broker that no Server is using.
// Its client resumes it, and finishes each exchange under the packet identifier that it began with.
func RestoreSession(ctx context.Context, b *core.Broker, s StoredSession) (*RestoredSession, error) {
	id := s.Owner.Client
	if len(id) > maxClientIDBytes {
		return nil, fmt.Errorf("%w client id: it is longer than %d bytes", core.ErrInvalid, maxClientIDBytes)
	}
	client, err := b.Connect(core.ClientInfo{Protocol: protocol, Name: id, Identity: s.Owner, Hidden: true}, io.Discard, func(error) {})
	if err != nil {
		return nil, err
	}
	r := &RestoredSession{client: client}
	r.backlog, _, err = client.OpenBacklog(sessionPrefix+id, core.BacklogOptions{Durable: true, SkipAbsent: true})
	if err == nil && len(s.InFlight) > 0 {
		err = r.resend(ctx, b, s.InFlight)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	lease{Expiry: s.Expiry, Ends: s.Ends}.save(r.backlog)
	for _, packetID := range s.Received {
		r.backlog.Table().Put(packetKey(receivedPrefix, packetID), present)
	}
	return r, nil
}

// Backlog returns the name of the queue in which the session's messages wait.
func (r *RestoredSession) Backlog() string { return r.backlog.Name() }

// Subscribe adds a subscription, which gets no retained messages.
func (r *RestoredSession) Subscribe(s StoredSubscription) error {
	if isShare(s.Filter) {
		return fmt.Errorf("%w filter %.80q: here it names a shared group or a queue", core.ErrInvalid, s.Filter)
	}
	subscription := core.Subscription{Filter: s.Filter, Guarantee: s.QoS, Tag: s.Identifier, KeepRetain: s.RetainAsPublished}
	if s.NoLocal {
		subscription.SkipOrigin = r.backlog.Name()
	}
	_, err := r.backlog.Subscribe(r.client, subscription, core.NoReplay)
	return err
}

// Close leaves the session waiting for its client.
func (r *RestoredSession) Close() { r.client.Close(nil) }

// resend delivers the messages to nobody and takes them back, which
// leaves the backlog as a connection does that ends before their acks.
func (r *RestoredSession) resend(ctx context.Context, b *core.Broker, flights []InFlight) (err error) {
	var tx core.Tx
	for _, f := range flights {
		tx.Enqueue(r.backlog.Name(), f.Message)
	}
	if err := b.Commit(ctx, &tx); err != nil {
		return err
	}
	if err := b.Sync(ctx); err != nil {
		return err
	}
	e := &restoringEncoder{backlog: r.backlog, flights: make(map[uint64]InFlight, len(flights))}
	for _, f := range flights {
		e.flights[f.Message.ID] = f
	}
	r.client.HoldDeliveries(func() {
		e.consumer, err = r.client.Attach(r.backlog, core.ConsumerOptions{Encoder: e, Guarantee: core.ExactlyOnce})
	})
	if err != nil {
		return err
	}
	defer e.consumer.Close()
	for {
		offered := r.backlog.Stats().Ready == 0
		r.client.Send(present) // any frame will do: it is written behind the deliveries
		if err := r.client.AwaitWritten(); err != nil {
			return err
		}
		if offered {
			return e.err
		}
	}
}

// A restoringEncoder stores each delivery's packet identifier, and writes nothing.
type restoringEncoder struct {
	backlog  *core.Queue
	consumer *core.Consumer
	flights  map[uint64]InFlight // by message
	err      error
}

func (e *restoringEncoder) Encode(_ *core.Buffer, d *core.Delivery) error {
	f := e.flights[d.ID()]
	if d.Guarantee() != core.ExactlyOnce {
		saveMoved(e.backlog, f.PacketID, d.ID())
		return nil
	}
	if _, err := d.Pin(e.consumer, f.PacketID); err != nil {
		e.err = err
	}
	if f.Released {
		e.backlog.Table().Put(packetKey(releasedPrefix, f.PacketID), present)
	}
	return nil
}
