package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/core/publisher"
	"bridge/internal/transport"
)

// What the server proposes is what RabbitMQ does.
const (
	channelMax       = 2047
	frameMax         = 128 << 10
	heartbeatSeconds = 60
)

const (
	smallestFrameMax = 4096

	// loginFrameMax bounds what a client can make the server hold before it has logged in. It leaves room for a token.
	loginFrameMax = 32 << 10

	errorWriteTimeout = time.Second
)

// capabilities are RabbitMQ's extensions, all of which Bridge has.
var capabilities = []string{
	"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
	"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
}

// traits are what a client says of itself.
type traits struct {
	cancelNotices bool
	blockNotices  bool

	// channelPrefetch is for Celery. It sets the global flag of basic.qos only for
	// a server that is named RabbitMQ, and expects the same meaning of any other without it.
	channelPrefetch bool
}

var errProtocolHeader = errors.New("the client does not speak AMQP 0-9-1")

func (c *connection) handshake() error {
	timeout := c.server.broker.Limits().LoginTimeout
	if timeout > 0 {
		deadline := time.Now().Add(timeout)
		c.reader.SetDeadline(deadline)
		_ = c.conn.SetWriteDeadline(deadline) // On a closed connection the read fails.
	}
	heartbeat, err := c.negotiate()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("the connection was not opened in time: limits.login_timeout is %v", timeout)
	}
	if err != nil {
		return err
	}
	_ = c.conn.SetWriteDeadline(time.Time{})
	c.reader.SetIdleTimeout(2 * heartbeat)
	c.client.Announce()
	c.client.Send(c.method(0, codec.ConnectionOpenOK).ShortString("").End())
	c.heartbeat.Start(c.client, codec.Heartbeat(), heartbeat/2)
	return nil
}

// negotiate goes through the handshake up to the last answer.
func (c *connection) negotiate() (heartbeat time.Duration, err error) {
	header, err := c.reader.Peek(len(codec.ProtocolHeader))
	if err != nil {
		return 0, err
	}
	if string(header) != codec.ProtocolHeader {
		return 0, errProtocolHeader
	}
	c.reader.Discard(len(header))
	start, err := exchangeMethods[codec.StartOK](c, c.start())
	if err != nil {
		return 0, err
	}
	if err := c.identify(start); err != nil {
		return 0, err
	}
	tuned, err := exchangeMethods[codec.TuneOK](c, c.method(0, codec.ConnectionTune).Short(channelMax).Long(frameMax).Short(heartbeatSeconds).End())
	if err != nil {
		return 0, err
	}
	if err := c.tune(tuned); err != nil {
		return 0, exceptionOf(err, codec.ConnectionTuneOK)
	}
	open, err := exchangeMethods[codec.Open](c, nil)
	if err != nil {
		return 0, err
	}
	if err := c.join(open.VirtualHost); err != nil {
		return 0, exceptionOf(err, codec.ConnectionOpen)
	}
	return time.Duration(tuned.Heartbeat) * time.Second, nil
}

// exchangeMethods writes a frame, if there is one, and reads the next method of the handshake.
func exchangeMethods[T any](c *connection, frame []byte) (next T, err error) {
	if frame != nil {
		if err := c.writeDirectly(frame); err != nil {
			return next, err
		}
	}
	payload, err := c.readLoginFrame()
	if err != nil {
		return next, err
	}
	c.traceLogin(payload)
	m, arguments, err := codec.SplitMethod(payload)
	if err != nil {
		return next, err
	}
	if m == codec.ConnectionClose {
		return next, errGoodbye
	}
	request, err := codec.ParseRequest(m, string(arguments))
	next, expected := request.(T)
	if !expected {
		return next, exceptionOf(raise(commandInvalid, "the connection is not open yet"), m)
	}
	return next, err
}

// readLoginFrame returns a copy of the next method frame's payload.
func (c *connection) readLoginFrame() ([]byte, error) {
	for {
		prefix, err := c.readPrefix()
		if err != nil {
			return nil, err
		}
		if prefix.Channel != 0 || prefix.Type != codec.MethodFrame && prefix.Type != codec.HeartbeatFrame {
			return nil, raise(commandInvalid, "the connection is not open yet")
		}
		payload, err := c.peekPayload(prefix)
		if err != nil {
			return nil, err
		}
		payload = append([]byte(nil), payload...)
		c.reader.Discard(codec.FrameOverhead + len(payload))
		if prefix.Type == codec.MethodFrame {
			return payload, nil
		}
	}
}

func (c *connection) start() []byte {
	w := c.method(0, codec.ConnectionStart).Octet(0).Octet(9)
	writePeerProperties(w, "version", c.server.options.Load().Version)
	mechanisms := "PLAIN AMQPLAIN"
	if transport.Certificate(c.conn) != nil {
		mechanisms += " EXTERNAL"
	}
	return w.LongString(mechanisms).LongString("en_US").End()
}

// writePeerProperties writes what Bridge says of itself, as a server or as a client, with one further field.
func writePeerProperties(w *codec.Writer, name, value string) {
	properties := w.BeginLong()
	w.Text("product", "Bridge")
	w.Text(name, value)
	list := w.Field("capabilities", codec.Nested).BeginLong()
	for _, capability := range capabilities {
		w.Field(capability, codec.Boolean).Bit(true)
	}
	w.EndLong(list)
	w.EndLong(properties)
}

func (c *connection) identify(start codec.StartOK) error {
	c.readTraits(start.Properties)
	credentials := transport.Credentials("amqp", c.conn)
	credentials.Client = c.name
	switch {
	case start.Mechanism == "PLAIN":
		parts := strings.SplitN(start.Response, "\x00", 3)
		if len(parts) != 3 {
			return raise(syntaxError, "the response of PLAIN lacks a user or a password")
		}
		credentials.User, credentials.Password = parts[1], parts[2]
	case start.Mechanism == "AMQPLAIN":
		user, _ := codec.Table(start.Response).Get("LOGIN")
		password, _ := codec.Table(start.Response).Get("PASSWORD")
		credentials.User, credentials.Password = user.Data, password.Data
	case start.Mechanism != "EXTERNAL":
		return raise(commandInvalid, "unknown authentication mechanism %.40q", start.Mechanism)
	case credentials.Certificate == nil:
		return raise(accessRefused, "EXTERNAL needs a client certificate")
	}
	credentials.User = strings.Clone(credentials.User) // or it would keep the password in memory
	c.loginName, c.user.Name = credentials.User, credentials.User
	// Only now does a trace know whose frame that was.
	c.server.broker.Reporter().Trace(c.info(), core.FromClient, fmt.Sprintf("connection.start-ok mechanism=%q user=%.200q", start.Mechanism, c.user.Name))
	auth := c.server.options.Load().Auth
	if auth == nil {
		return nil
	}
	user, err := auth.Login(credentials)
	if err == nil {
		c.user = user
	}
	return err
}

// updateSecret lets the connection outlive its token, by a new one for the same user.
func (c *connection) updateSecret(arguments string) error {
	c.reader.Yield()
	secret, err := codec.ParseSecret(arguments)
	if auth := c.server.options.Load().Auth; err == nil && auth != nil {
		credentials := transport.Credentials("amqp", c.conn)
		credentials.Client, credentials.User, credentials.Password = c.name, c.loginName, secret
		var user core.Identity
		if user, err = auth.Login(credentials); err == nil {
			err = c.client.RenewLogin(user)
		}
	}
	if err != nil {
		return exceptionOf(raise(notAllowed, "the new secret is refused: %v", err), codec.ConnectionUpdateSecret)
	}
	c.client.Send(c.method(0, codec.ConnectionUpdateSecretOK).End())
	return nil
}

// maxNameBytes bounds the name that a client gives its connection.
const maxNameBytes = 255

func (c *connection) readTraits(properties codec.Table) {
	has, _ := properties.Get("capabilities")
	cancelNotices, _ := has.Table().Get("consumer_cancel_notify")
	blockNotices, _ := has.Table().Get("connection.blocked")
	product, _ := properties.Get("product")
	c.traits = traits{cancelNotices: cancelNotices.True(), blockNotices: blockNotices.True(), channelPrefetch: product.Data == "py-amqp"}
	if name, _ := properties.Get("connection_name"); name.Type == codec.String && len(name.Data) <= maxNameBytes {
		c.name = strings.Clone(name.Text())
	}
}

// tune takes a client's 0, which asks for no limit, for the server's.
func (c *connection) tune(t codec.TuneOK) error {
	switch {
	case t.ChannelMax > channelMax:
		return raise(notAllowed, "channel_max is %d, and may be %d at most", t.ChannelMax, channelMax)
	case t.FrameMax > frameMax || t.FrameMax != 0 && t.FrameMax < smallestFrameMax:
		return raise(notAllowed, "frame_max is %d, and must be from %d to %d", t.FrameMax, smallestFrameMax, frameMax)
	}
	c.channelMax, c.frameMax = cmp.Or(t.ChannelMax, channelMax), int(cmp.Or(t.FrameMax, frameMax))
	return nil
}

func (c *connection) join(host string) error {
	// Held throughout, so that Configure either sees this client or is seen by it.
	c.loginMu.Lock()
	defer c.loginMu.Unlock()
	if err := c.server.checkHost(host); err != nil {
		return err
	}
	if host != defaultHost {
		c.namespace = core.NamespaceOf(host)
	}
	info := c.info()
	info.Scheduler = c.reader.Scheduler()
	client, err := c.server.broker.Connect(info, c.conn, c.evicted)
	if errors.Is(err, core.ErrFull) {
		return raise(notAllowed, "%v", err)
	}
	if err != nil {
		return err
	}
	if c.traits.blockNotices {
		client.WatchBlocks(c.announceBlock)
	}
	c.client, c.host, c.publisher = client, host, publisher.New(client)
	return nil
}

// refuseLogin ends a connection that has no client, and so no writer.
func (c *connection) refuseLogin(reason error) {
	if transport.PeerLeft(reason) {
		return // a port check
	}
	c.server.options.Load().Log.Info("client refused", "protocol", "amqp",
		"client", transport.Excerpt(c.name), "user", transport.Excerpt(c.user.Name), "remote", c.conn.RemoteAddr().String(), "reason", reason)
	defer c.server.broker.Reporter().LoginRefused(c.info(), reason)
	_ = c.conn.SetWriteDeadline(time.Now().Add(errorWriteTimeout))
	if errors.Is(reason, errProtocolHeader) {
		_, _ = c.conn.Write([]byte(codec.ProtocolHeader)) // This says which version the server speaks.
		return
	}
	c.writeFarewell(reason)
}
