package mqtt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/mqtt/internal/codec"
)

const (
	maxConnectBytes  = 512 << 10 // five fields of 64 KB, and properties
	maxClientIDBytes = 1000
	maxAliases       = 256      // each way
	packetOverhead   = 65 << 10 // the longest topic, and the fixed fields
)

var (
	errNotMQTT      = errors.New("the first packet is not CONNECT")
	errLoginTimeout = errors.New("no CONNECT came within limits.login_timeout")
)

// LogIn takes the connection from its first byte to a CONNACK that accepts it.
func (c *conn) LogIn() error {
	options, limits := c.server.options.Load(), c.server.broker.Limits()
	if limits.LoginTimeout > 0 {
		c.reader.SetDeadline(time.Now().Add(limits.LoginTimeout))
	}
	first, body, err := c.readConnect()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errLoginTimeout
	} else if err != nil {
		return err
	}
	p, err := codec.ParseConnect(first, body)
	c.peer, c.claimed = p.Peer(), &core.Identity{Name: p.User}
	if p.ClientID != "" {
		c.name = sessionPrefix + p.ClientID
	}
	if c.server.broker.Reporter().Tracing() {
		c.traceLogin(core.FromClient, p.Describe())
	}
	if err != nil {
		return err
	}
	if err := c.identify(&p); err != nil {
		return err
	}
	if err := c.login(&p, options.Auth); err != nil {
		return err
	}
	if p.Will != nil {
		if err := c.checkWill(p.Will); err != nil {
			return fmt.Errorf("the will is refused: %w", err)
		}
	}
	granted := c.negotiate(&p, options, limits)
	resumed, err := c.openSession(&p)
	if err != nil {
		return err
	}
	c.client.HoldDeliveries(func() {
		if err = c.accept(&p, resumed, granted); err != nil {
			c.stopConsumers()
		}
	})
	c.in.done = c.published
	c.reader.BeforeRead, c.reader.Memory = c.client.Flush, c.client
	c.reader.SetIdleTimeout(time.Duration(c.keepAlive) * 1500 * time.Millisecond)
	return err
}

func (c *conn) readConnect() (first byte, body []byte, err error) {
	for {
		b := c.reader.Buffered()
		h, whole, err := connectHeader(b)
		if whole {
			c.reader.Discard(h.Size)
			return b[0], b[h.Body:h.Size], nil
		}
		if err == nil {
			err = c.reader.FillFrame(h.Size)
		}
		if err != nil {
			return 0, nil, err
		}
	}
}

// connectHeader reports whether a connection's first bytes hold a whole CONNECT, or why they never will.
func connectHeader(b []byte) (h codec.Header, whole bool, err error) {
	h, err = codec.ReadHeader(b, codec.V311)
	switch {
	case len(b) > 0 && b[0]>>4 != packets.Connect:
		err = errNotMQTT
	case err == nil && h.Size > maxConnectBytes:
		err = fmt.Errorf("CONNECT has %d bytes, and may have %d", h.Size, maxConnectBytes)
	}
	return h, err == nil && h.Size > 0 && h.Size <= len(b), err
}

// Session returns the backlog that a connection with these first bytes would have. In a cluster, the
// Server of that backlog's core.Home must get the connection. If the name is empty, any may. If known is false, read more.
func Session(first []byte) (backlog string, known bool) {
	h, whole, err := connectHeader(first)
	if !whole {
		return "", err != nil
	}
	if p, err := codec.ParseConnect(first[0], first[h.Body:h.Size]); err == nil && p.ClientID != "" {
		backlog = sessionPrefix + p.ClientID
	}
	return backlog, true
}

func (c *conn) identify(p *codec.Connect) error {
	id := p.ClientID
	switch {
	case len(id) > maxClientIDBytes:
		return fmt.Errorf("%w: it is longer than %d bytes", packets.ErrClientIdentifierNotValid, maxClientIDBytes)
	case id == "" && (p.Version == codec.V31 || p.Version == codec.V311 && !p.CleanStart):
		return fmt.Errorf("%w: it is empty", packets.ErrClientIdentifierNotValid)
	case id == "":
		for id == "" || !c.server.broker.IsHome(sessionPrefix+id) {
			id = "auto-" + rand.Text()[:18] // 23 bytes, which every client takes
		}
	case !c.server.broker.IsHome(sessionPrefix + id):
		return fmt.Errorf("%w: this client id is served by another partition", packets.ErrUseAnotherServer)
	}
	c.name = sessionPrefix + id
	return nil
}

func (c *conn) login(p *codec.Connect, auth core.Authenticator) (err error) {
	if p.Properties.Has(packets.PropAuthenticationMethod) {
		return fmt.Errorf("%w: log in with a password or a certificate", packets.ErrBadAuthenticationMethod)
	}
	var user core.Identity
	if auth != nil {
		credentials := transport.Credentials(protocol, c.socket)
		credentials.User, credentials.Password, credentials.Client = p.User, p.Password, c.clientID()
		if user, err = auth.Login(credentials); err != nil {
			if errors.Is(err, core.ErrDenied) && p.User+p.Password != "" {
				return codedError{err, packets.ErrBadUsernameOrPassword}
			}
			return err
		}
	}
	*c.claimed = user
	info := c.info()
	info.Scheduler = c.reader.Scheduler()
	if p.ClientID != "" {
		info.StableName = c.clientID() // The same text, but a part of c.name, so that it is kept only once.
	}
	if c.client, err = c.server.broker.Connect(info, c.socket, c.evicted); err == nil {
		c.claimed = nil
	}
	return err
}

// info describes the client. Before its login, the names are those that it claims.
func (c *conn) info() core.ClientInfo {
	return core.ClientInfo{
		Protocol: protocol, Name: strings.TrimPrefix(c.name, sessionPrefix), Identity: c.user(), Remote: c.socket.RemoteAddr().String(),
		Replaces: true, SharesBodies: true, CannotRefuse: c.peer.Version != codec.V5, Describe: c.peer.Version.DescribeAll,
	}
}

// traceLogin traces packets of a connection that has no client.
func (c *conn) traceLogin(d core.Direction, texts ...string) {
	for _, text := range texts {
		c.server.broker.Reporter().Trace(c.info(), d, text)
	}
}

// negotiate settles the connection's limits, and returns what CONNACK says of them.
func (c *conn) negotiate(p *codec.Connect, options *Options, limits *core.Limits) packets.Properties {
	c.bridge, c.keepAlive = p.Bridge, p.KeepAlive
	c.maxPacket = codec.MaxPacketSize
	if limits.MessageSize > 0 {
		c.maxPacket = int32(min(limits.MessageSize+limits.HeaderSize+packetOverhead, codec.MaxPacketSize))
	}
	c.client.SetWindow(int(min(p.Properties.Number(packets.PropReceiveMaximum, math.MaxUint16), uint32(options.MaxInflight))))

	granted := packets.Properties{ReceiveMaximum: options.ReceiveMaximum, TopicAliasMaximum: maxAliases}
	if p.Version != codec.V5 {
		if !p.CleanStart {
			c.expiry = forever
		}
		return granted
	}
	c.out.outbound5 = &outbound5{maxAliases: uint16(min(p.Properties.Number(packets.PropTopicAliasMaximum, 0), maxAliases))}
	c.in.most = int(options.ReceiveMaximum)
	c.expiry = p.Properties.Number(packets.PropSessionExpiryInterval, 0)
	if expiry := options.expiry(c.expiry); expiry != c.expiry {
		granted.SessionExpiryInterval, granted.SessionExpiryIntervalFlag = expiry, true
	}
	c.keepAlive = options.keepAlive(p.KeepAlive)
	if c.keepAlive != p.KeepAlive {
		granted.ServerKeepAlive, granted.ServerKeepAliveFlag = c.keepAlive, true
	}
	if c.maxPacket < codec.MaxPacketSize {
		granted.MaximumPacketSize = uint32(c.maxPacket)
	}
	if p.ClientID == "" {
		granted.AssignedClientID = c.clientID()
	}
	if p.Properties.Number(packets.PropRequestResponseInfo, 0) == 1 {
		if topic, err := c.client.Temporary(false); err == nil { // a server is free to give none
			granted.ResponseInfo = topic.Name
		}
	}
	return granted
}

// openSession takes over the client id, and resumes or replaces its session.
// What it changes of a stored one is on disk when it returns.
func (c *conn) openSession(p *codec.Connect) (resumed bool, err error) {
	s, id := c.server, c.clientID()
	// Asked before the claim too, or a stranger would keep the owner out while being refused.
	if _, err := c.storedSession(); err != nil {
		return false, err
	}
	if err := s.sessions.claim(c); err != nil {
		return false, err
	}
	c.holdsSession = true
	s.sessions.runDue(id) // its timer may be late
	old, err := c.storedSession()
	if err != nil {
		return false, err
	}
	resumed = old != nil && !p.CleanStart
	if !resumed {
		s.sessions.finish(id, old)
	}
	if s.wills.overdue(id, !resumed) {
		s.sessions.deferWill(id)
	}
	s.wills.discard(id)
	if resumed || c.expiry > 0 {
		if c.backlog, resumed, err = c.client.OpenBacklog(c.name, core.BacklogOptions{Durable: true, SkipAbsent: true}); err != nil {
			return false, err
		}
		lease{Expiry: c.expiry}.save(c.backlog)
	}
	if old != nil || c.backlog != nil {
		err = s.broker.Sync(context.Background())
	}
	return resumed, err
}

// storedSession returns the backlog under the client's id, if there is one and it may have it.
func (c *conn) storedSession() (*core.Queue, error) {
	q := c.server.broker.Queue(c.name)
	if q != nil && !c.server.broker.MayTakeOver(c.user(), q.Owner()) {
		return nil, errForeignSession
	}
	return q, nil
}

// accept starts the session's deliveries and sends CONNACK, which must be ahead of them.
func (c *conn) accept(p *codec.Connect, resumed bool, granted packets.Properties) error {
	connack := c.peer.Connack(resumed, granted)
	if len(connack) > c.peer.MaxPacket {
		return fmt.Errorf("%w: CONNACK does not fit the client's Maximum Packet Size", packets.ErrPacketTooLarge)
	}
	if c.backlog != nil {
		if err := c.resume(); err != nil {
			return err
		}
	}
	if p.Will != nil {
		if err := c.server.wills.register(c.clientID(), newWill(c.user(), p.Will)); err != nil {
			return err
		}
	}
	c.client.Announce()
	c.client.Send(connack)
	c.accepted = true
	return nil
}

// resume takes up what the stored session holds, which for a new one is nothing.
func (c *conn) resume() (err error) {
	state := readState(c.backlog)
	c.in.resume(state.received)
	for _, id := range c.out.packetIDs.resume(c.backlog.Pins(), state) {
		c.backlog.Table().Delete(packetKey(releasedPrefix, id))
	}
	c.out.noteSubscriptions(slices.ContainsFunc(c.backlog.Subscriptions(), func(s core.Subscription) bool { return s.Tag != 0 }))
	if c.topics, err = c.client.Attach(c.backlog, core.ConsumerOptions{Encoder: c, Guarantee: core.ExactlyOnce}); err != nil {
		return err
	}
	for i, err := range c.openShares(state.shares) {
		if f := state.shares[i]; errors.Is(err, core.ErrDenied) {
			c.server.log.Warn("a stored subscription is dropped", "client", c.clientID(), "filter", f.Text, "reason", err)
			c.forgetShare(f.Text)
			c.server.groups.leave(c.clientID(), f.Text)
		} else if err != nil {
			return err
		}
	}
	return nil
}
