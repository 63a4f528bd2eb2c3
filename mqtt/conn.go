package mqtt

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/internal/prefetch"
	"bridge/internal/transport"
	"bridge/mqtt/internal/codec"
)

const closingWriteTimeout = time.Second

var pingresp = []byte{packets.Pingresp << 4, 0}

// A conn is one connection. Its fields belong to the goroutine that reads it,
// unless they say otherwise or never change after the handshake.
type conn struct {
	reader  *transport.Reader
	client  *core.Client // nil until the login has succeeded
	peer    codec.Peer
	name    string      // mqtt:CLIENT: the origin of its messages, and its backlog
	backlog *core.Queue // nil unless the session is stored

	maxPacket    int32  // from the client
	expiry       uint32 // the session's, in seconds
	keepAlive    uint16
	bridge       bool
	holdsSession bool // it holds its client id's session
	accepted     bool // CONNACK has said so

	in  inbound
	out outbound

	server  *Server
	socket  net.Conn
	claimed *core.Identity    // who it says it is, until it has a client
	topics  *core.Consumer    // of the backlog, or else nil until the first subscription
	shares  map[string]*share // by filter
}

// user returns who the client is or, before its login has succeeded, claims to be.
func (c *conn) user() core.Identity {
	switch {
	case c.client != nil:
		return c.client.Identity()
	case c.claimed != nil:
		return *c.claimed
	}
	return core.Identity{}
}

func (c *conn) clientID() string { return c.name[len(sessionPrefix):] }

// Serve handles packets until there are no more for now, or the connection must end, and returns why.
func (c *conn) Serve() error {
	for {
		if err := c.reader.AwaitFrame(); err != nil {
			return c.readFailed(err)
		}
		b := c.reader.Buffered()
		h, err := codec.ReadHeader(b, c.peer.Version)
		switch {
		case err != nil:
		case h.Size > int(c.maxPacket):
			err = packetTooLarge(h.Size, int(c.maxPacket))
		case h.Size == 0 || h.Size > len(b):
			if err = c.reader.FillFrame(h.Size); err != nil {
				err = c.readFailed(err)
			}
		default:
			if c.client.Traced() {
				c.client.Trace(core.FromClient, c.peer.Version.Describe(h, b[h.Body:h.Size]))
			}
			c.reader.Discard(h.Size)
			err = c.handle(h, b[h.Body:h.Size])
		}
		if err != nil {
			return err
		}
	}
}

// Prefetch asks for what Serve is likely to need.
func (c *conn) Prefetch(level int) {
	if level == 0 {
		prefetch.Value(c)
		return
	}
	prefetch.Value(c.client)
	prefetch.Value(c.topics)
	prefetch.Text(c.in.last.name)
}

func packetTooLarge(size, most int) error {
	return fmt.Errorf("%w: it has %d bytes, and limits.message_size leaves room for %d", packets.ErrPacketTooLarge, size, most)
}

func (c *conn) readFailed(err error) error {
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("%w: nothing came for one and a half times %d s", packets.ErrKeepAliveTimeout, c.keepAlive)
	}
	return err
}

func (c *conn) handle(h codec.Header, body []byte) error {
	kind := h.Type()
	if kind == packets.Publish {
		return c.onPublish(h.First, body)
	}
	if err := h.CheckFlags(c.peer.Version); err != nil {
		return err
	}
	switch kind {
	case packets.Puback, packets.Pubrec, packets.Pubrel, packets.Pubcomp:
		return c.onAck(kind, body)
	case packets.Pingreq:
		return c.onPing(body)
	}
	c.reader.Yield() // The rest are rare, and can take long.
	switch kind {
	case packets.Subscribe:
		return c.onSubscribe(body)
	case packets.Unsubscribe:
		return c.onUnsubscribe(body)
	case packets.Disconnect:
		return c.onDisconnect(body)
	default:
		return unexpected(kind)
	}
}

func unexpected(kind byte) error {
	switch kind {
	case packets.Reserved:
		return fmt.Errorf("%w: its type is 0", packets.ErrMalformedPacket)
	case packets.Connect:
		return violation("a second CONNECT")
	case packets.Auth:
		return violation("AUTH, but CONNECT named no authentication method")
	default:
		return violation("only a server sends " + packets.PacketNames[kind])
	}
}

func (c *conn) onAck(kind byte, body []byte) error {
	id, failure, err := codec.ParseAck(kind, body, c.peer.Version)
	switch {
	case err != nil:
		return err
	case kind == packets.Puback:
		return c.onPuback(id, failure)
	case kind == packets.Pubrec:
		return c.onPubrec(id, failure)
	case kind == packets.Pubcomp:
		return c.onPubcomp(id)
	default:
		c.onPubrel(id)
		return nil
	}
}

func (c *conn) onPing(body []byte) error {
	err := codec.ParsePing(body)
	if err == nil {
		c.client.Send(pingresp)
	}
	return err
}

func (c *conn) onDisconnect(body []byte) error {
	p, err := codec.ParseDisconnect(body, c.peer.Version)
	if err != nil {
		return err
	}
	if expiry := p.Properties.Number(packets.PropSessionExpiryInterval, c.expiry); expiry != c.expiry {
		if c.expiry == 0 {
			return violation("DISCONNECT cannot give an expiry to a session that had none")
		}
		lease{Expiry: expiry}.save(c.backlog)
	}
	if p.Reason == packets.CodeDisconnect.Code {
		c.server.wills.discard(c.clientID())
	}
	_ = c.client.Drain() // The connection ends as the client has asked, even if it is evicted meanwhile.
	if p.Reason >= packets.ErrUnspecifiedError.Code {
		return fmt.Errorf("%w, with reason code %#02x", errClientDisconnect, p.Reason)
	}
	return errClientDisconnect
}

// evicted is the core's call to end the connection. After a failed write the reader
// runs on by itself to the end of its input, where a DISCONNECT may call off the will.
func (c *conn) evicted(reason error) {
	if op, network := errors.AsType[*net.OpError](reason); !network || op.Timeout() {
		c.reader.Interrupt(reason)
	}
}

// End tells the client why, and gives up the session.
func (c *conn) End(reason error) {
	silent := errors.Is(reason, errClientDisconnect) || connectionLost(reason)
	var closing []byte
	if !silent {
		closing = c.closing(reason)
	}
	if c.client != nil {
		c.leave(reason, closing)
	} else if !silent {
		c.server.log.Info("connection refused", "protocol", protocol,
			"client", transport.Excerpt(strings.TrimPrefix(c.name, sessionPrefix)), "user", transport.Excerpt(c.user().Name), "remote", c.socket.RemoteAddr().String(), "reason", reason)
		c.traceLogin(core.ToClient, c.peer.Version.DescribeAll(closing)...)
		_ = c.socket.SetWriteDeadline(time.Now().Add(closingWriteTimeout))
		if closing != nil {
			_, _ = c.socket.Write(closing) // the connection ends either way
		}
	}
	if !c.accepted && !silent {
		c.server.broker.Reporter().LoginRefused(c.info(), reason)
	}
	if !silent {
		transport.Linger(c.socket)
	}
}

// closing returns the packet that tells the client of reason, or nil if it takes none.
func (c *conn) closing(reason error) (frame []byte) {
	if c.accepted {
		frame = c.peer.Disconnect(reasonCode(reason), explain(reason))
	} else {
		frame = c.peer.Refusal(connackCode(reason), explain(reason))
	}
	if len(frame) > c.peer.MaxPacket {
		return nil
	}
	return frame
}

func (c *conn) leave(reason error, closing []byte) {
	if c.holdsSession {
		defer c.server.sessions.release(c.clientID())
	}
	// No packet may follow the closing one.
	c.in.ending.Store(true)
	c.stopConsumers()
	if c.backlog == nil {
		c.abandonExchanges()
		defer c.leaveGroups()
	}
	if closing != nil {
		c.client.Send(closing)
	}
	if reason == errClientDisconnect { //nolint:errorlint // a DISCONNECT that reports an error is not orderly
		reason = nil
	}
	c.client.Close(reason)
}
