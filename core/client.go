package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/blocking"
	"bridge/core/internal/connection"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/policy"
	"bridge/core/internal/refusal"
	"bridge/core/internal/sendqueue"
	"bridge/core/internal/smallmap"
)

// These types belong to package connection, which documents their fields and methods.
type (
	// ClientInfo says who is at the other end of a connection.
	ClientInfo = connection.Info
	// Credentials are what a client shows to log in, and where it does so.
	Credentials = connection.Credentials
	// A Scheduler runs the tasks of many connections, one after the other.
	Scheduler = connection.Scheduler
	// A Task is what a Scheduler runs.
	Task = connection.Task
)

// A Client is one connection's presence in the core. It owns the order of all
// that goes out on the connection. Its methods are safe for concurrent use.
type Client struct {
	// The fields that each message needs come first. With thousands of clients, each further line of the cache is a miss.
	broker  *Broker
	w       io.Writer
	traffic *traffic
	quota   atomic.Pointer[userQuota] // nil unless its user has limits
	seq     atomic.Uint64             // covers all that its next confirmation promises
	pinSeq  journal.Seq               // the writer's: what must be synced before its next write
	evicted atomic.Bool
	parked  atomic.Bool // publishes must queue behind parked ones

	workMu    sync.Mutex
	work      *work         // nil after Flush
	recent    *destination  // the last one published to
	permitted *destination  // the last one that it was allowed to publish to
	demanded  time.Duration // when it last asked for a sync, on the broker's clock
	ended     error         // what a Done has ended the connection with during Submit

	received, sent atomic.Int64

	sendQueue sendqueue.Queue[Delivery, Consumer]
	writes    atomic.Uint32 // odd during a write, and different after each piece of one
	copyBytes atomic.Int64  // its writer's part of the memory for copies of large messages

	mu        sync.Mutex
	parking   *parkedList
	consumers smallmap.Map[*Consumer, struct{}]
	temporary []*Queue
	closing   bool

	abandoning  bool         // the parking goroutine's: nothing more that is parked may take effect
	listening   atomic.Int32 // subscriptions with no backlog
	announced   atomic.Bool
	ownsQueues  atomic.Bool // it has declared an exclusive queue
	loginExpiry *time.Timer // nil unless its login has had an end

	refusals refusal.Count
	cluster  clientCluster
	since    time.Duration // when it connected, on the broker's clock
	info     ClientInfo
	id       uint64
	evict    func(error)
	ctx      context.Context // ends when the client is evicted or closed
	cancel   context.CancelCauseFunc

	block            blocking.State // active while a limit holds its parked publishes back
	lastRefusal      atomic.Pointer[error]
	dropped, refused atomic.Int64
}

// Connect registers a connection. Its frames are gathered and written to w by a
// goroutine that runs only while there is work. Pass a net.Conn as it is, so
// that large bodies need no copy and Close can end a stalled write.
//
// The core calls evict at most once, holding no lock, when the connection must
// end. It must not block: interrupt the reader, whose goroutine then sends the
// protocol's farewell and calls Close.
func (b *Broker) Connect(info ClientInfo, w io.Writer, evict func(reason error)) (*Client, error) {
	c := b.newClient(context.Background(), info, w)
	c.evict = evict
	err := b.addClient(c, b.topology.connections(info))
	if err != nil {
		c.cancel(err)
		return nil, err
	}
	c.expireLoginAt(info.Identity.Expires)
	if !info.Hidden {
		b.watchers.Tell(info)
	}
	b.topology.arrived(info)
	return c, nil
}

func (b *Broker) addClient(c *Client, elsewhere int64) error {
	b.clientsMu.Lock()
	defer b.clientsMu.Unlock()
	// Asked under the lock, so that Stop and Configure either see this client or are seen by it.
	rules := b.rules.Load()
	switch {
	case b.stopping.Load():
		return ErrStopping
	case !c.info.Trusted && policy.Exceeds(b.clients.Len()+1, rules.Limits.Connections) && b.countListedLocked() >= rules.Limits.Connections:
		b.reportLimit("limits.connections", "")
		return fault.LimitReached("limits.connections", rules.Limits.Connections)
	}
	if err := c.admitted(rules); err != nil {
		return err
	}
	if err := c.takeQuotaLocked(rules, elsewhere); err != nil {
		return err
	}
	b.clients.Set(c.id, c)
	if c.info.Hidden {
		c.traffic = new(traffic)
		return nil
	}
	if b.traffic[c.info.Protocol] == nil {
		b.traffic[c.info.Protocol] = new(traffic)
	}
	c.traffic = b.traffic[c.info.Protocol]
	c.traffic.clients.Add(1)
	return nil
}

// countListedLocked returns the number of clients that are not hidden. b.clientsMu is held.
func (b *Broker) countListedLocked() (n int64) {
	for _, t := range b.traffic {
		n += t.clients.Load()
	}
	return n
}

// Watch calls f inside Connect, holding no lock, for each client that is not hidden.
// f must not wait.
func (b *Broker) Watch(f func(ClientInfo)) (stop func()) { return b.watchers.Add(f) }

func (b *Broker) connected() []*Client {
	b.clientsMu.Lock()
	defer b.clientsMu.Unlock()
	return b.clients.Values()
}

// Identity returns who the client is. It never changes.
func (c *Client) Identity() Identity { return c.info.Identity }

func (c *Client) yield() {
	if s := c.info.Scheduler; s != nil {
		s.Yield()
	}
}

func (c *Client) authorize(action Action, on Address) error {
	if c.info.Trusted {
		return nil
	}
	return c.broker.Authorize(c.info.Identity, action, on)
}

func (c *Client) admitted(rules *policy.Rules) error {
	if c.info.Trusted || rules.Permissions == nil || rules.Permissions.Admits(c.info.Identity) {
		return nil
	}
	return fmt.Errorf("%w: %s may not connect", ErrDenied, c.info.Identity.Described())
}

// review applies new rules to the client.
func (c *Client) review(rules *policy.Rules) {
	if err := c.stillAllowed(rules); err != nil {
		c.Evict(err)
	}
	c.renewQuota(rules)
}

// stillAllowed reports why new rules end the connection. Subscriptions need
// no check: a topic's receivers are filtered by their permissions.
func (c *Client) stillAllowed(rules *policy.Rules) error {
	if err := c.admitted(rules); err != nil {
		return err
	}
	for _, k := range c.openConsumers() {
		if q := k.currentQueue(); q != nil && q.kind == kind.Named {
			if err := c.authorize(ActionSubscribe, QueueAddress(q.name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Client) openConsumers() []*Consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.consumers.Keys()
}

// Evict asks the adapter to end the connection, and ends any wait in Submit or Drain.
func (c *Client) Evict(reason error) {
	if c.evicted.CompareAndSwap(false, true) {
		c.cancel(reason)
		if c.evict != nil {
			c.evict(reason)
		}
	}
}

// Close ends the client. Its unacked deliveries come back; unless reason is
// nil, the connection counts as lost. The frames that are left get a second to
// be written, and the writer has ended when Close returns. The connection stays
// open. Close must not be called from an Encoder or from a Request's Done.
func (c *Client) Close(reason error) {
	c.Wait()
	c.evicted.Store(true)
	c.cancel(errClientClosed)
	c.mu.Lock()
	again, temporary := c.closing, c.temporary
	c.closing, c.temporary = true, nil
	c.mu.Unlock()
	if again {
		return
	}
	c.sendQueue.Close()
	c.awaitParked(context.Background(), nil)
	c.Flush()
	c.closeConsumers(reason != nil && !errors.Is(context.Cause(c.ctx), ErrUnavailable) && !c.broker.stopping.Load())
	for _, q := range temporary {
		q.Delete()
	}
	c.deleteExclusiveQueues()
	c.limitWrites()
	c.sendQueue.AwaitIdle(c.wake, true)
	c.workMu.Lock()
	c.recent, c.permitted = nil, nil // they lead to other clients, and from each of those to earlier ones
	c.workMu.Unlock()

	b := c.broker
	b.clientsMu.Lock()
	b.clients.Delete(c.id)
	c.setQuotaLocked(nil)
	c.traffic.clients.Add(-1)
	b.clientsMu.Unlock()
	c.reportClose(reason)
}

// closeConsumers stops them all first, or one's deliveries could go to the next.
func (c *Client) closeConsumers(lost bool) {
	consumers := c.openConsumers()
	var oldest *Delivery
	for _, k := range consumers {
		k.stop()
		if d := k.oldestUnacked(); lost && d != nil && (oldest == nil || d.ID() < oldest.ID()) {
			oldest = d
		}
	}
	for _, k := range consumers {
		k.close(oldest)
	}
}

func (b *Broker) newClient(ctx context.Context, info ClientInfo, w io.Writer) *Client {
	c := &Client{broker: b, id: b.ids.Next(), info: info, since: b.uptime(), w: w}
	c.sendQueue.Shared = &b.sendQueues
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return c
}

// ownClient returns a client that nobody sees, and that outlasts Stop.
func (b *Broker) ownClient(ctx context.Context, w io.Writer) *Client {
	c := b.newClient(ctx, ClientInfo{Name: "broker", Trusted: true, Hidden: true}, w)
	c.traffic = new(traffic)
	return c
}

// Err returns why the client was evicted or has closed, or nil.
func (c *Client) Err() error {
	if !c.evicted.Load() {
		return nil
	}
	return context.Cause(c.ctx)
}
