package stomp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/core/publisher"
	"bridge/internal/stompframe"
	"bridge/internal/transport"
)

// A connection's fields belong to the goroutine that reads it, unless they say otherwise.
type connection struct {
	server  *Server
	conn    net.Conn
	reader  *transport.Reader
	decoder stompframe.Decoder

	loginMu sync.Mutex // lets stop read client while the login sets it
	client  *core.Client

	version    stompframe.Version // fixed by the login, and read by the writer too
	user       core.Identity
	host       string // empty for the default one
	namespace  core.Namespace
	clientID   string
	session    string
	origin     string // marks its messages, once a subscription may want to skip them
	heartBeats transport.Heartbeat

	unpacker  stompframe.Unpacker
	lastSend  sendTarget
	publisher *publisher.Publisher // nil until a SEND names an exchange
	scratch   []byte
	done      func(core.Request, error) ([]byte, error) // submitted, bound once so that a SEND allocates nothing for it
	refused   atomic.Pointer[error]                     // why a send or a commit failed; no later frame may be confirmed

	subscriptions map[string]*subscription
	unnamed       int // subscriptions so far that had no id
	temporaries   temporaries
	browsers      browsers

	transactions     map[string]*transaction
	transactionBytes int64

	unacked  ackTable // shared with the writer
	settling []*core.Delivery
}

func newConnection(s *Server, conn net.Conn) *connection {
	c := &connection{server: s, conn: conn, reader: transport.NewReader(conn)}
	c.done = c.submitted
	return c
}

// LogIn is the first step of a transport.Handler.
func (c *connection) LogIn() error {
	if !c.server.connections.Add(c) {
		return core.ErrStopping
	}
	c.reader.Memory = c.server.broker
	if err := c.handshake(); err != nil {
		return err
	}
	c.reader.BeforeRead, c.reader.Memory = c.client.Flush, c.client
	return nil
}

// End gives back all that the client holds. A nil reason is an orderly goodbye.
func (c *connection) End(reason error) {
	defer c.server.connections.Remove(c)
	defer transport.Linger(c.conn)
	if c.client == nil {
		c.refuseLogin(reason)
		return
	}
	c.heartBeats.Stop()
	c.client.Close(reason)
	c.browsers.running.Wait()
	c.countStaged(-c.transactionBytes)
	// The writer has ended, so nothing can follow the ERROR. The deadline that
	// Close set stays: if it cut a frame short, it stops this write too.
	c.writeError(reason)
}

// Stop may be called from any goroutine.
func (c *connection) Stop() {
	c.reader.Interrupt(core.ErrStopping)
	c.loginMu.Lock()
	defer c.loginMu.Unlock()
	if c.client != nil {
		c.client.Evict(core.ErrStopping)
	}
}

// evicted is the core's call to end the connection. After a failed write the reader runs on
// by itself to the end of its input, which holds the last acks of a client that has left.
func (c *connection) evicted(reason error) {
	if op, network := errors.AsType[*net.OpError](reason); !network || op.Timeout() {
		c.reader.Interrupt(reason)
	}
}

// Serve returns nil after a DISCONNECT.
func (c *connection) Serve() error {
	for {
		c.decoder.Limits = c.server.broker.Limits()
		f, err := c.decoder.Read(c.reader)
		if err == nil && c.client.Traced() {
			c.client.Trace(core.FromClient, f.Describe())
		}
		if err == nil && f.Command != stompframe.Send && f.Command != stompframe.Ack {
			c.reader.Yield() // The others are rare, and can take long.
		}
		switch {
		case errors.Is(err, transport.ErrIdle):
			return err
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errSilent
		case err == nil && f.Command == stompframe.Disconnect:
			return c.disconnect(f)
		case errors.Is(err, io.EOF) && c.client.Wait():
			return cmp.Or(c.finish(), err)
		case err == nil:
			err = c.handle(f)
		}
		if refused := c.refused.Load(); refused != nil {
			return *refused
		}
		if err != nil {
			return c.withReceipt(f, err)
		}
	}
}

func (c *connection) handle(f *stompframe.Frame) (err error) {
	switch f.Command {
	case stompframe.Send:
		return c.send(f)
	case stompframe.Commit:
		return c.commit(f)
	case stompframe.Subscribe:
		return c.subscribe(f)
	case stompframe.Ack, stompframe.Nack:
		err = c.acknowledge(f)
	case stompframe.Unsubscribe:
		err = c.unsubscribe(f)
	case stompframe.Begin:
		err = c.begin(f)
	case stompframe.Abort:
		err = c.abort(f)
	case stompframe.Connect:
		err = fmt.Errorf("%w CONNECT: the client is connected already", core.ErrInvalid)
	default:
		err = fmt.Errorf("%w frame: only a server sends %v", core.ErrInvalid, f.Command)
	}
	if err == nil {
		c.confirm(f)
	}
	return err
}

func (c *connection) disconnect(f *stompframe.Frame) error {
	err := c.finish()
	if err == nil {
		c.confirm(f)
	}
	return err
}

// finish lets all that the client has sent take effect, however long a limit holds that back.
func (c *connection) finish() error {
	c.reader.Yield()
	c.heartBeats.Stop()
	for _, t := range c.transactions {
		t.release()
	}
	for _, s := range c.subscriptions {
		s.end() // what it holds may be what keeps a queue full
	}
	if err := c.client.Drain(); err != nil {
		return err
	}
	if refused := c.refused.Load(); refused != nil {
		return *refused
	}
	return nil
}

// confirm sends the RECEIPT that f asks for, once all so far is safe.
func (c *connection) confirm(f *stompframe.Frame) {
	if id, ok := f.Lookup("receipt"); ok && c.refused.Load() == nil {
		c.scratch = appendReceipt(c.scratch[:0], c.version, id)
		c.client.Reply(c.scratch, core.InOrder)
	}
}

func appendReceipt(b []byte, v stompframe.Version, id []byte) []byte {
	b = stompframe.Start(b, stompframe.Receipt)
	return stompframe.Finish(stompframe.AppendHeader(b, v, "receipt-id", id), nil)
}

// receiptHeader returns the header line of a RECEIPT frame, which an ERROR frame carries in its place.
func receiptHeader(receipt []byte) string {
	_, rest, _ := bytes.Cut(receipt, []byte{'\n'})
	return string(bytes.TrimSuffix(rest, []byte("\n"+stompframe.End)))
}

var (
	errSilent = errors.New("no heart-beat came in the agreed time")
)

// A refusal is an error about a frame that asked for a receipt.
type refusal struct {
	error
	header string // the receipt-id line, escaped
}

func (r *refusal) Unwrap() error { return r.error }

func (c *connection) withReceipt(f *stompframe.Frame, err error) error {
	if id, ok := f.Lookup("receipt"); ok {
		header := stompframe.AppendHeader(nil, max(c.version, stompframe.V10), "receipt-id", id)
		return &refusal{err, string(header)}
	}
	return err
}

// writeError writes the ERROR frame for err, unless the client has left.
func (c *connection) writeError(err error) {
	if err == nil || errors.Is(err, io.EOF) {
		return
	}
	v, text := max(c.version, stompframe.V10), err.Error()
	b := stompframe.Start(nil, stompframe.Error)
	b = stompframe.AppendNumber(b, "content-length", int64(len(text)))
	b = stompframe.AppendHeader(b, v, "content-type", "text/plain")
	b = stompframe.AppendHeader(b, v, "message", text)
	if r, ok := errors.AsType[*refusal](err); ok {
		b = append(b, r.header...)
	}
	if errors.Is(err, errNoVersion) {
		b = stompframe.AppendHeader(b, v, "version", supportedVersions)
	}
	if c.server.broker.Reporter().Tracing() {
		c.server.broker.Reporter().Trace(c.info(), core.ToClient, fmt.Sprintf("ERROR message=%.200q", text))
	}
	_, _ = c.conn.Write(stompframe.Finish(b, []byte(text))) // the connection ends either way
}
