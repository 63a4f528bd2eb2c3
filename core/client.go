package core

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core/internal/connection"
	"bridge/core/internal/gather"
	"bridge/core/internal/journal"
	"bridge/core/internal/parking"
	"bridge/core/internal/refusal"
	"bridge/core/internal/roster"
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
	// A Direction says which way a traced packet went.
	Direction = connection.Direction
)

// The directions.
const (
	FromClient = connection.FromClient
	ToClient   = connection.ToClient
	Note       = connection.Note // no packet, but what became of the connection
)

// An Authenticator says who a client is.
type Authenticator interface {
	// Login fails with ErrDenied if the credentials are wrong, and with ErrUnavailable
	// if it could not find out. It may wait, to slow a client that keeps failing.
	Login(Credentials) (Identity, error)
}

// A Client is one connection's presence in the core. It owns the order of all
// that goes out on the connection. Its methods are safe for concurrent use.
type Client struct {
	// The fields that each message needs come first. With thousands of clients, each further line of the cache is a miss.
	broker   *Broker
	socket   gather.Socket
	seq      atomic.Uint64 // covers all that its next confirmation promises
	pinSeq   journal.Seq   // the writer's: what must be synced before its next write
	parking  parking.Lot[*parkedRequest, settlement]
	cluster  *clientCluster // nil on a single node
	refusals refusal.Count

	workMu    sync.Mutex
	work      *work         // nil after Flush
	recent    *destination  // the last one published to
	permitted *destination  // the last one that it was allowed to publish to
	demanded  time.Duration // its age when it last asked for a sync
	ended     error         // what a Done has ended the connection with during Submit

	sendQueue sendqueue.Queue[Delivery, Consumer]
	conn      roster.Conn

	mu         sync.Mutex
	consumers  smallmap.Map[*Consumer, struct{}]
	temporary  []*Queue
	closing    bool
	ownsQueues bool // it has declared an exclusive queue

	listening atomic.Int32 // subscriptions with no backlog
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
	if err := b.clients.Add(&c.conn, b.topology.connections(info), evict); err != nil {
		return nil, err
	}
	b.topology.arrived(info)
	return c, nil
}

// Watch calls f inside Connect, holding no lock, for each client that is not hidden.
// f must not wait.
func (b *Broker) Watch(f func(ClientInfo)) (stop func()) { return b.clients.Arrivals.Add(f) }

// Identity returns who the client is. It never changes.
func (c *Client) Identity() Identity { return c.conn.Info.Identity }

func (c *Client) openConsumers() []*Consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.consumers.Keys()
}

// Evict asks the adapter to end the connection, and ends any wait in Submit or Drain.
func (c *Client) Evict(reason error) { c.conn.Evict(reason) }

// Err returns why the client was evicted or has closed, or nil.
func (c *Client) Err() error { return c.conn.Err() }

// RenewLogin gives the client the end of a new login, which must be the same in all else. One goroutine calls it.
func (c *Client) RenewLogin(user Identity) error { return c.conn.RenewLogin(user) }

// Announce tells the events and the observer that the client has logged in. They then hear of its Close too.
// It is for a client that has a connection of its own, and not for one that lasts for a single request.
func (c *Client) Announce() { c.conn.Announce() }

// Traced reports whether the client's packets are worth describing.
func (c *Client) Traced() bool {
	return c.broker.reports.Tracing() && c.broker.reports.Traces(c.conn.Info)
}

// Trace is Reporter.Trace for a client that is connected.
func (c *Client) Trace(d Direction, text string) { c.broker.reports.Trace(c.conn.Info, d, text) }

// Close ends the client. Its unacked deliveries come back; unless reason is
// nil, the connection counts as lost. The frames that are left get a second to
// be written, and the writer has ended when Close returns. The connection stays
// open. Close must not be called from an Encoder or from a Request's Done.
func (c *Client) Close(reason error) {
	c.Wait()
	c.conn.End(errClientClosed)
	c.mu.Lock()
	again, temporary, ownsQueues := c.closing, c.temporary, c.ownsQueues
	c.closing, c.temporary = true, nil
	c.mu.Unlock()
	if again {
		return
	}
	c.sendQueue.Close()
	c.parking.Drain(context.Background())
	c.Flush()
	c.closeConsumers(reason != nil && !errors.Is(context.Cause(c.conn.Context), ErrUnavailable) && !c.broker.stopping.Load())
	for _, q := range temporary {
		q.Delete()
	}
	if ownsQueues {
		c.deleteExclusiveQueues()
	}
	c.socket.LimitWrites()
	c.sendQueue.AwaitIdle(c.wake, true)
	c.workMu.Lock()
	c.recent, c.permitted = nil, nil // they lead to other clients, and from each of those to earlier ones
	c.workMu.Unlock()
	c.broker.clients.Remove(&c.conn, reason)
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
	c := b.blankClient()
	c.socket.To = w
	b.clients.Begin(ctx, &c.conn, info, connOwner{c})
	return c
}

// blankClient returns a client whose conn has yet to begin.
func (b *Broker) blankClient() *Client {
	c := &Client{broker: b, cluster: b.cluster.newClientPart()}
	c.sendQueue.Shared, c.parking.Host = &b.sendQueues, parkingHost{c}
	return c
}

// ownClient returns a client that nobody sees, and that outlasts Stop.
func (b *Broker) ownClient(ctx context.Context, w io.Writer) *Client {
	return b.newClient(ctx, ClientInfo{Name: "broker", Trusted: true, Hidden: true}, w)
}
