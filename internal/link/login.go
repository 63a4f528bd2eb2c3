package link

import (
	"context"
	"errors"
	"fmt"
	"time"

	"bridge/core"
	"bridge/internal/transport"
)

const loginTimeout = 20 * time.Second

// A login is all that a codec needs to present the link to the remote.
type login struct {
	*settings
	endpoint endpoint
	clientID string
	limits   func() *core.Limits // this broker's
	dialect  *dialect
}

// persistent reports whether the remote is to keep the subscriptions, and their messages, while the link is away.
func (l login) persistent() bool { return len(l.in) > 0 }

// A dialect is what the link has learned of the CONNECT that one address takes.
// Each attempt makes one connection, because the clouds allow a client one a second.
type dialect struct {
	noVersion5   bool
	noBridgeBit  bool
	noWillQoS    bool
	noWillRetain bool

	// Some brokers close the connection on the bridge bit, but so does a line that is down.
	closedOnBit bool // in the last attempt, so the next goes without
	bitStrikes  int  // times in a row that the attempt without then worked
}

// errRetryLogin says that the next attempt will be made in another way, and need not wait.
var errRetryLogin = errors.New("trying again in another way")

// The ways in which a remote may refuse a CONNECT for its form.
var (
	errLevel      = errors.New("the remote does not speak this version of MQTT")
	errWillQoS    = errors.New("the remote takes no will with QoS 1")
	errWillRetain = errors.New("the remote takes no retained will")
)

// level returns the protocol level for the next attempt.
func (d *dialect) level(version string) byte {
	switch {
	case version != "3.1.1" && !d.noVersion5:
		return level5
	case d.noBridgeBit || d.closedOnBit:
		return level311
	}
	return level311Bridge
}

// learn takes the outcome of an attempt at a level. It reports whether another should follow
// at once, which after a success means that the bridge bit deserves a second chance.
func (d *dialect) learn(version string, level byte, err error) (again bool) {
	afterClose := d.closedOnBit
	d.closedOnBit = level == level311Bridge && isClosed(err)
	switch {
	case errors.Is(err, errLevel) && level == level5 && version == "":
		d.noVersion5 = true
	case errors.Is(err, errLevel) && level == level311Bridge:
		d.noBridgeBit = true
	case errors.Is(err, errWillQoS) && !d.noWillQoS:
		d.noWillQoS = true
	case errors.Is(err, errWillRetain) && !d.noWillRetain:
		d.noWillRetain = true
	case err == nil && afterClose:
		d.bitStrikes++
		d.noBridgeBit = d.bitStrikes >= 2
		return !d.noBridgeBit
	case err == nil:
		d.bitStrikes = 0
		return false
	case errors.Is(err, errLevel):
		*d = dialect{} // nothing is left to try, so the remote may have been replaced
		return false
	default:
		return false
	}
	return true
}

// connect opens a connection and logs in. With errRetryLogin it may return a connection too, which the caller must close.
func (l login) connect(ctx context.Context) (*connection, error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	conn, err := dial(ctx, l.endpoint, l.tls)
	if err != nil {
		return nil, fmt.Errorf("connecting: %w", inTime(ctx, err))
	}
	c := &connection{Conn: conn, reader: transport.NewReader(conn)}
	c.input = socketInput{c.reader}
	disarm := context.AfterFunc(ctx, func() { _ = conn.Close() })
	again := false
	switch {
	case l.endpoint.stomp:
		err = loginSTOMP(c, l)
	case l.endpoint.amqp:
		err = loginAMQP(c, l)
	default:
		level := l.dialect.level(l.Version)
		err = loginMQTT(c, l, level)
		again = l.dialect.learn(l.Version, level, err)
	}
	if !disarm() {
		err = inTime(ctx, ctx.Err())
	}
	if err != nil {
		_ = conn.Close()
		c, err = nil, fmt.Errorf("logging in: %w", err)
	}
	if again {
		return c, errRetryLogin
	}
	return c, err
}

// inTime returns err, unless that only follows from the end of loginTimeout.
func inTime(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("the remote did not answer in %v", loginTimeout)
	}
	return err
}

// exchange sends a CONNECT, and waits for the start of the answer.
func (l login) exchange(c *connection, connect []byte, hint string) error {
	_, writeErr := c.Write(connect)
	first, err := c.reader.Peek(2) // the remote's last words say more than a failed write
	switch {
	case err == nil && writeErr == nil:
		return checkProtocol(first)
	case err == nil:
		return explain(writeErr)
	case !isClosed(err):
		return explain(err)
	case !l.endpoint.secure:
		hint = "expect TLS, or " + hint
	}
	return fmt.Errorf("%w without an answer; it may %s", errClosed, hint)
}
