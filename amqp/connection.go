package amqp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/core/publisher"
	"bridge/internal/transport"
)

// A connection's fields belong to the goroutine that reads it, unless they say otherwise.
type connection struct {
	server *Server
	conn   net.Conn
	reader *transport.Reader

	loginMu sync.Mutex // lets other goroutines read these two while the login sets them
	client  *core.Client
	host    string

	// The login fixes these, and the writer reads them too.
	name       string
	loginName  string // as the client gave it; a token may name another user
	user       core.Identity
	namespace  core.Namespace
	frameMax   int
	channelMax uint16
	traits     traits

	heartbeat transport.Heartbeat
	publisher *publisher.Publisher
	channels  map[uint16]*channel
	recent    *channel // the one that the last frame was for
	assembly  assembly
	out       codec.Writer // for one answer at a time
	settling  []*core.Delivery

	transactionBytes int64
}

func newConnection(s *Server, conn net.Conn) *connection {
	return &connection{server: s, conn: conn, reader: transport.NewReader(conn), frameMax: loginFrameMax}
}

var (
	errSilent  = errors.New("no heartbeat came in the agreed time")
	errGoodbye = errors.New("the client has sent connection.close")
)

// LogIn is the first step of a transport.Handler.
func (c *connection) LogIn() error {
	if !c.server.connections.Add(c) {
		return core.ErrStopping
	}
	if err := c.handshake(); err != nil {
		return err
	}
	c.reader.BeforeRead = c.client.Flush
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
	c.heartbeat.Stop()
	c.assembly.release()
	c.client.Close(reason)
	c.countStaged(-c.transactionBytes)
	// The writer has ended, so nothing can follow. The deadline that Close
	// set stays: if it cut a frame short, it stops this write too.
	c.writeFarewell(reason)
}

func (c *connection) writeFarewell(reason error) {
	switch {
	case reason == nil || errors.Is(reason, errGoodbye):
		_ = c.writeDirectly(c.method(0, codec.ConnectionCloseOK).End()) // The connection ends either way.
	case !transport.PeerLeft(reason):
		_ = c.writeDirectly(exceptionOf(reason, 0).frame(0))
	}
}

// joined returns nil before the login. It may be called from any goroutine.
func (c *connection) joined() (_ *core.Client, host string) {
	c.loginMu.Lock()
	defer c.loginMu.Unlock()
	return c.client, c.host
}

// Stop may be called from any goroutine.
func (c *connection) Stop() {
	c.reader.Interrupt(core.ErrStopping)
	if client, _ := c.joined(); client != nil {
		client.Evict(core.ErrStopping)
	}
}

// evicted is the core's call to end the connection. After a failed write the reader runs on
// by itself to the end of its input, which holds the last acks of a client that has left.
func (c *connection) evicted(reason error) {
	if op, network := errors.AsType[*net.OpError](reason); !network || op.Timeout() {
		c.reader.Interrupt(reason)
		c.assembly.interrupt(reason)
	}
}

// Serve returns nil after a connection.close.
func (c *connection) Serve() error {
	for {
		switch err := c.readFrame(); {
		case err == nil:
		case errors.Is(err, errGoodbye):
			return c.finish()
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errSilent
		case errors.Is(err, io.EOF) && c.client.Wait():
			return cmp.Or(c.finish(), err)
		default:
			return err
		}
	}
}

// finish lets all that the client has sent take effect, however long a limit holds that back.
func (c *connection) finish() error {
	c.reader.Yield()
	for _, ch := range c.channels {
		ch.shut() // What it holds may be what keeps a queue full.
	}
	return cmp.Or(c.client.Drain(), c.client.Sync(context.Background()))
}

func (c *connection) readFrame() error {
	if err := c.reader.AwaitFrame(); err != nil {
		return err
	}
	prefix, err := c.readPrefix()
	if err != nil {
		return err
	}
	if prefix.Type == codec.BodyFrame {
		c.traceRead(prefix, nil)
		return c.readBody(prefix)
	}
	if prefix.Size > largestPeek {
		return c.readLargeFrame(prefix)
	}
	payload, err := c.peekPayload(prefix)
	if err != nil {
		return err
	}
	err = c.handleFrame(prefix, payload)
	c.reader.Discard(codec.FrameOverhead + len(payload))
	return err
}

// handleFrame takes any frame but a body.
func (c *connection) handleFrame(prefix codec.Prefix, payload []byte) error {
	c.traceRead(prefix, payload)
	switch prefix.Type {
	case codec.MethodFrame:
		return c.handleMethod(prefix.Channel, payload)
	case codec.HeaderFrame:
		ch, err := c.channel(prefix.Channel)
		if err != nil {
			return err
		}
		return ch.conclude(codec.BasicPublish, ch.handleHeader(payload))
	case codec.HeartbeatFrame:
		if prefix.Channel != 0 {
			return raise(unexpectedFrame, "a heartbeat on channel %d", prefix.Channel)
		}
		return nil
	}
	return raise(frameError, "there is no frame of type %d", prefix.Type)
}

// readPrefix leaves the prefix in the buffer.
func (c *connection) readPrefix() (codec.Prefix, error) {
	start, err := c.reader.Peek(codec.PrefixBytes)
	if err != nil {
		return codec.Prefix{}, err
	}
	prefix := codec.ParsePrefix(start)
	if prefix.Size > uint32(c.frameMax) { // Some clients forget to count the overhead.
		return prefix, raise(frameError, "a frame has %d bytes, and frame_max is %d", prefix.Size, c.frameMax)
	}
	return prefix, nil
}

var errNoFrameEnd = raise(frameError, "a frame does not end where its size says")

// peekPayload waits for the whole frame, and leaves it in the buffer.
func (c *connection) peekPayload(prefix codec.Prefix) ([]byte, error) {
	frame, err := c.reader.Peek(codec.FrameOverhead + int(prefix.Size))
	if err != nil {
		return nil, err
	}
	if frame[len(frame)-1] != codec.FrameEnd {
		return nil, errNoFrameEnd
	}
	return frame[codec.PrefixBytes : len(frame)-1], nil
}

func (c *connection) handleMethod(number uint16, payload []byte) error {
	m, arguments, err := codec.SplitMethod(payload)
	switch {
	case err != nil:
		return err
	case number == 0 && m == codec.ConnectionClose:
		return errGoodbye
	case number == 0 && m == codec.ConnectionUpdateSecret:
		return c.updateSecret(string(arguments))
	case number == 0 && !m.OfConnection():
		return exceptionOf(raise(channelError, "channel 0 is the connection's own"), m)
	case number == 0:
		return exceptionOf(raise(notImplemented, "an open connection takes only close and update-secret on channel 0"), m)
	case m.OfConnection():
		return exceptionOf(raise(commandInvalid, "a method of the connection on channel %d", number), m)
	case m == codec.ChannelOpen:
		return c.openChannel(number)
	case m == codec.ChannelCloseOK && c.channels[number] == nil:
		return nil // Both sides have closed it at once.
	}
	ch, err := c.channel(number)
	if err != nil {
		return exceptionOf(err, m)
	}
	return ch.conclude(m, ch.handleMethod(m, arguments))
}

func (c *connection) channel(number uint16) (*channel, error) {
	if c.recent == nil || c.recent.number != number {
		c.recent = c.channels[number]
	}
	if c.recent == nil {
		return nil, raise(channelError, "expected 'channel.open' on channel %d", number)
	}
	return c.recent, nil
}

// method opens a frame in the connection's own buffer.
func (c *connection) method(channel uint16, m codec.Method) *codec.Writer {
	c.out.B = c.out.B[:0]
	return c.out.Method(channel, m)
}

// announceBlock may be called from any goroutine.
func (c *connection) announceBlock(cause error) {
	var w codec.Writer
	if cause == nil {
		w.Method(0, codec.ConnectionUnblocked)
	} else {
		w.Method(0, codec.ConnectionBlocked).ShortString(shortText(cause.Error()))
	}
	c.client.Send(w.End())
}
