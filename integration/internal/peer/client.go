package peer

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

// Options say who a client is.
type Options struct {
	Name       string        // client id, or the JID's local part; required
	Durable    bool          // its topic subscriptions have a backlog that outlives the connection
	Window     int           // most unacked deliveries, where the protocol can ask for it
	PacketSize uint32        // the largest packet that an MQTT 5 client takes
	Lease      time.Duration // how long an HTTP client holds what it takes; by default, beyond any test

	User, Password string   // none if User is empty; in XMPP, User takes the place of Name
	Will           *Message // MQTT

	// ExactlyOnce makes an MQTT client use QoS 2. Pass the same one to each
	// connection of a session.
	ExactlyOnce *Exchanges
}

// A verdict is what a consumer says of a delivery.
type verdict int

const (
	ack verdict = iota
	nack
	reject
)

// A dialect is one protocol's half of a Client.
type dialect interface {
	send(m Message, r *Receipt)
	subscribe(s Subscription) error
	backlog(s Subscription) string
	settle(d Delivery, v verdict) error
	ping() error
	goodbye()
	cut()
}

// A Client is one connection to the broker. One goroutine may send while
// another receives.
type Client struct {
	dialect dialect
	options Options
	workers sync.WaitGroup
	ended   chan struct{}

	mu      sync.Mutex
	changed *sync.Cond
	inbox   []Delivery // bounded by the window, or by what the test sent
	stalled bool
	err     error
}

func newClient(o Options) *Client {
	c := &Client{options: o, ended: make(chan struct{})}
	c.changed = sync.NewCond(&c.mu)
	return c
}

// Dial connects to the listener at addr and logs in.
func Dial(p Protocol, addr string, o Options) (*Client, error) {
	c := newClient(o)
	var err error
	switch p {
	case MQTT3:
		c.dialect, err = dialMQTT(c, addr, mqtt3{})
	case MQTT5:
		c.dialect, err = dialMQTT(c, addr, mqtt5{})
	case STOMP:
		c.dialect, err = dialSTOMP(c, addr)
	case AMQP:
		c.dialect, err = dialAMQP(c, addr)
	case XMPP:
		c.dialect, err = dialXMPP(c, addr)
	case HTTP:
		c.dialect = dialHTTP(c, addr)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return nil, fmt.Errorf("connect %s to %s at %s: %w", o.Name, p, addr, err)
	}
	return c, nil
}

// Send writes m without waiting for its confirmation. It waits only while the
// broker takes no more.
func (c *Client) Send(m Message) *Receipt {
	r := c.newReceipt()
	c.dialect.send(m, r)
	return r
}

// Publish sends the messages in a pipeline, waits until all are confirmed, and
// returns the first refusal.
func (c *Client) Publish(messages ...Message) error {
	receipts := make([]*Receipt, len(messages))
	for i, m := range messages {
		receipts[i] = c.Send(m)
	}
	for _, r := range receipts {
		if err := r.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// Subscribe returns once the broker has confirmed s.
func (c *Client) Subscribe(s Subscription) error { return c.dialect.subscribe(s) }

// Backlog returns the name of the queue in which messages wait for s, or "".
func (c *Client) Backlog(s Subscription) string {
	if s.From.Queue {
		return s.From.Name
	}
	if !c.options.Durable && s.Group == "" {
		return ""
	}
	return c.dialect.backlog(s)
}

// Next returns the next delivery. What arrived before the connection ended
// comes before the reason for its end.
func (c *Client) Next() (Delivery, error) { return c.NextWithin(Patience) }

// NextWithin is Next, but returns ErrTimeout after d.
func (c *Client) NextWithin(d time.Duration) (Delivery, error) {
	late := false
	timer := time.AfterFunc(d, func() { c.change(func() { late = true }) })
	defer timer.Stop()

	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.inbox) == 0 {
		if c.err != nil {
			return Delivery{}, c.err
		}
		if late {
			return Delivery{}, ErrTimeout
		}
		c.changed.Wait()
	}
	next := c.inbox[0]
	c.inbox = c.inbox[1:]
	return next, nil
}

// Ack settles d. In XMPP it settles all that came before d as well.
func (c *Client) Ack(d Delivery) error { return c.dialect.settle(d, ack) }

// Nack gives d back. MQTT cannot, and returns errors.ErrUnsupported.
func (c *Client) Nack(d Delivery) error { return c.dialect.settle(d, nack) }

// Reject sends d to the dead store. MQTT 3.1.1 and HTTP cannot.
func (c *Client) Reject(d Delivery) error { return c.dialect.settle(d, reject) }

// Ping returns once the broker has read all that was sent before.
func (c *Client) Ping() error { return c.dialect.ping() }

// Stall stops reading from the socket, as a frozen client does.
func (c *Client) Stall() { c.change(func() { c.stalled = true }) }

// Resume undoes Stall.
func (c *Client) Resume() { c.change(func() { c.stalled = false }) }

// Close says goodbye and waits for the broker to hang up.
func (c *Client) Close() {
	c.Resume()
	if c.Err() == nil {
		c.dialect.goodbye()
		_ = c.newReceipt().Wait() // never answered: it ends with the connection
	}
	c.Drop()
}

// Drop ends the connection without a word, as a crash does.
func (c *Client) Drop() {
	c.end(ErrClosed)
	c.dialect.cut()
	c.workers.Wait()
}

// Err returns why the connection ended, or nil.
func (c *Client) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *Client) change(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
	c.changed.Broadcast()
}

func (c *Client) deliver(d Delivery) { c.change(func() { c.inbox = append(c.inbox, d) }) }

func (c *Client) awaitResume() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.stalled && c.err == nil {
		c.changed.Wait()
	}
}

// end records the first reason: the broker's farewell if it gave one, else ErrClosed.
func (c *Client) end(reason error) {
	if _, refused := errors.AsType[*Refusal](reason); !refused && !errors.Is(reason, ErrClosed) {
		reason = fmt.Errorf("%w: %w", ErrClosed, reason)
	}
	c.change(func() {
		if c.err == nil {
			c.err = reason
			close(c.ended)
		}
	})
}

// repeat runs step on a goroutine of its own until it fails, which ends the connection.
func (c *Client) repeat(step func() error) {
	c.workers.Go(func() {
		for {
			if err := step(); err != nil {
				c.end(err)
				return
			}
		}
	})
}
