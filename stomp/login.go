package stomp

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/internal/transport"
)

const (
	supportedVersions = "1.0,1.1,1.2"
	errorWriteTimeout = time.Second
)

var errNoVersion = errors.New("no version in common: this server speaks STOMP " + supportedVersions)

// preLoginLimits bound what a client can make the server hold before it has logged in.
var preLoginLimits = core.Limits{MessageSize: 4 << 10, Headers: 100, HeaderSize: 60 << 10}

func (c *connection) handshake() error {
	f, err := c.readConnect()
	if err != nil {
		return err
	}
	if c.version, err = negotiate(f); err != nil {
		return err
	}
	header := func(name string) string {
		if c.version == stompframe.V10 {
			return strings.Trim(f.Get(name), " \t")
		}
		return f.Get(name)
	}
	c.user.Name, c.clientID = header("login"), header("client-id")
	if c.server.broker.Reporter().Tracing() {
		c.server.broker.Reporter().Trace(c.info(), core.FromClient, f.Describe())
	}
	var beats heartBeats
	if c.version > stompframe.V10 {
		if beats, err = agreeHeartBeats(f); err != nil {
			return err
		}
	}
	if err := c.identify(header("login"), header("passcode"), header("client-id")); err != nil {
		return err
	}
	if err := c.join(header("host")); err != nil {
		return err
	}
	c.client.Announce()
	c.decoder.Version = c.version
	c.reader.SetIdleTimeout(beats.readTimeout())
	c.client.Send(c.connected(beats))
	c.heartBeats.Start(c.client, []byte{'\n'}, beats.sendInterval())
	return nil
}

func (c *connection) readConnect() (*stompframe.Frame, error) {
	timeout := c.server.broker.Limits().LoginTimeout
	if timeout > 0 {
		deadline := time.Now().Add(timeout)
		c.reader.SetDeadline(deadline)
		_ = c.conn.SetWriteDeadline(deadline) // for the TLS handshake; on a closed connection the read fails
		defer func() { _ = c.conn.SetWriteDeadline(time.Time{}) }()
	}
	c.decoder.Limits = &preLoginLimits
	f, err := c.decoder.Read(c.reader)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("no CONNECT came in time: limits.login_timeout is %v", timeout)
	case f.Command != 0 && f.Command != stompframe.Connect:
		return nil, c.withReceipt(f, fmt.Errorf("%w %v: the first frame must be CONNECT or STOMP", core.ErrInvalid, f.Command))
	case errors.Is(err, core.ErrTooLarge):
		return nil, fmt.Errorf("%w: CONNECT may have %d headers and %d bytes", core.ErrTooLarge, preLoginLimits.Headers, preLoginLimits.HeaderSize)
	}
	return f, err
}

// negotiate returns the highest version that both sides speak.
func negotiate(f *stompframe.Frame) (stompframe.Version, error) {
	offer := f.Get("accept-version")
	if offer == "" {
		return stompframe.V10, nil
	}
	best := stompframe.Opening
	for text := range strings.SplitSeq(offer, ",") {
		if v, ok := stompframe.ParseVersion(strings.TrimSpace(text)); ok {
			best = max(best, v)
		}
	}
	if best == stompframe.Opening {
		return best, errNoVersion
	}
	return best, nil
}

func (c *connection) identify(login, passcode, clientID string) (err error) {
	c.user, c.clientID, c.session = core.Identity{Name: login}, clientID, rand.Text()
	if clientID != "" {
		if err := checkName("client-id", clientID); err != nil {
			return err
		}
		c.origin = "stomp:" + clientID
	}
	if auth := c.server.options.Load().Auth; auth != nil {
		credentials := transport.Credentials("stomp", c.conn)
		credentials.User, credentials.Password, credentials.Client = login, passcode, clientID
		if c.user, err = auth.Login(credentials); err != nil {
			c.user.Name = login // for the log
		}
	}
	return err
}

// info describes the client. Before its login, the names are those that it claims.
func (c *connection) info() core.ClientInfo {
	return core.ClientInfo{
		Protocol: "stomp", Name: cmp.Or(c.clientID, c.session), Identity: c.user, Remote: c.conn.RemoteAddr().String(),
		SharesBodies: true, StableName: cmp.Or(c.clientID, c.user.Name), Describe: c.version.DescribeAll,
	}
}

func (c *connection) join(host string) error {
	// Held throughout, so that Configure either sees this client or is seen by it.
	c.loginMu.Lock()
	defer c.loginMu.Unlock()
	c.chooseHost(host)
	info := c.info()
	info.Scheduler = c.reader.Scheduler()
	client, err := c.server.broker.Connect(info, c.conn, c.evicted)
	if err != nil {
		return err
	}
	c.client = client
	return nil
}

func (c *connection) connected(beats heartBeats) []byte {
	server := "Bridge"
	if version := c.server.options.Load().Version; version != "" {
		server += "/" + version
	}
	b := stompframe.Start(nil, stompframe.Connected)
	b = stompframe.AppendHeader(b, stompframe.Opening, "version", c.version.String())
	b = stompframe.AppendHeader(b, stompframe.Opening, "session", c.session)
	b = stompframe.AppendHeader(b, stompframe.Opening, "server", server)
	b = stompframe.AppendHeader(b, stompframe.Opening, "heart-beat", beats.String())
	return stompframe.Finish(b, nil)
}

// refuseLogin ends a connection that has no client, and so no writer.
func (c *connection) refuseLogin(reason error) {
	if transport.PeerLeft(reason) {
		return // a port check
	}
	c.server.options.Load().Log.Info("client refused", "protocol", "stomp",
		"client", transport.Excerpt(c.clientID), "user", transport.Excerpt(c.user.Name), "remote", c.conn.RemoteAddr().String(), "reason", reason)
	_ = c.conn.SetWriteDeadline(time.Now().Add(errorWriteTimeout))
	c.writeError(reason)
	c.server.broker.Reporter().LoginRefused(c.info(), reason)
}
