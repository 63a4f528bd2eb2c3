package bench

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	// A connection's buffer starts small, for the sake of idle ones, and grows while reads fill it.
	firstBuffer  = 1 << 10
	busyBuffer   = 256 << 10
	largestFrame = 256 << 20

	openTimeout = 30 * time.Second
)

// A protocolClient is what differs between the protocols. One serves one connection.
type protocolClient interface {
	// open logs in, and subscribes if the connection is a subscriber's.
	open(c *conn) error
	// appendMessage appends the frame that publishes the connection's nth message.
	appendMessage(b []byte, n int64, payload []byte) []byte
	// cut returns the length of the first frame in data, or 0 if it is not all there.
	cut(data []byte) (int, error)
	// read says what a frame is, and appends any answer that it needs to c.answers.
	read(c *conn, frame []byte) (event, error)
	// close removes from the server what open has left there, as far as it can, and says goodbye.
	close(ctx context.Context, c *conn)
}

// An event is a frame from the server. The zero event is one of no interest.
type event struct {
	confirms int    // how many publishes
	payload  []byte // a delivery's
}

// confirmation returns the event of a frame that confirms one publish, or none.
func confirmation(confirms bool) event {
	if confirms {
		return event{confirms: 1}
	}
	return event{}
}

// A conn is one publisher's or subscriber's connection.
type conn struct {
	net.Conn
	protocolClient
	load       *Load
	target     Target
	name       string // unique among all runs
	mark       []byte // starts every payload of this run
	subscriber bool
	first      bool // its stream's first, which creates the destination and removes it

	buffer  []byte
	unread  []byte // the end of what has been read into buffer
	filled  bool   // the last read filled buffer
	answers []byte
}

func (c *conn) dial(ctx context.Context) (err error) {
	dialer := net.Dialer{Timeout: openTimeout}
	if c.Conn, err = dialer.DialContext(ctx, "tcp", c.target.address(c.load.TLS != nil)); err != nil {
		return err
	}
	c.unread = nil
	return c.SetDeadline(time.Now().Add(openTimeout))
}

// connect dials and opens c. After an error it is closed.
func (c *conn) connect(ctx context.Context) error {
	c.protocolClient = c.target.scheme.newClient()
	if err := c.dial(ctx); err != nil {
		return err
	}
	socket := c.Conn
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	if err := c.open(c); err != nil {
		c.Conn = nil
		return errors.Join(fmt.Errorf("%s: %w", socket.RemoteAddr(), err), socket.Close())
	}
	return c.SetDeadline(time.Time{})
}

// secure puts TLS on the connection, if the load asks for it.
func (c *conn) secure(serverName string) {
	if c.load.TLS != nil {
		config := c.load.TLS.Clone()
		config.ServerName = serverName
		c.Conn, c.unread = tls.Client(c.Conn, config), nil
	}
}

// fill reads more into c.unread.
func (c *conn) fill() error {
	kept := len(c.unread)
	switch {
	case kept >= largestFrame:
		return fmt.Errorf("the server sent a frame of over %d bytes", largestFrame)
	case kept == len(c.buffer), c.filled && len(c.buffer) < busyBuffer:
		c.buffer = make([]byte, max(2*len(c.buffer), firstBuffer))
		copy(c.buffer, c.unread)
	case kept > 0 && &c.unread[0] != &c.buffer[0]:
		copy(c.buffer, c.unread)
	}
	n, err := c.Read(c.buffer[kept:])
	c.unread, c.filled = c.buffer[:kept+n], kept+n == len(c.buffer)
	if n > 0 {
		return nil
	}
	return err
}

// buffered returns the next frame that has been read, or nil. It is valid until the next fill.
func (c *conn) buffered() ([]byte, error) {
	n, err := c.cut(c.unread)
	if n == 0 {
		return nil, err
	}
	frame := c.unread[:n]
	c.unread = c.unread[n:]
	return frame, nil
}

// events calls handle for each frame that has been read.
func (c *conn) events(handle func(event)) error {
	for {
		frame, err := c.buffered()
		if frame == nil {
			return err
		}
		e, err := c.read(c, frame)
		if err != nil {
			return err
		}
		handle(e)
	}
}

// exchange reads once, has handle take the frames, and writes the answers that they need.
func (c *conn) exchange(handle func() error) error {
	if err := c.fill(); err != nil {
		return err
	}
	if err := handle(); err != nil || len(c.answers) == 0 {
		return err
	}
	_, err := c.Write(c.answers)
	c.answers = c.answers[:0]
	return err
}

// request writes a frame, and returns the first from the server that wanted accepts.
func (c *conn) request(frame []byte, wanted func([]byte) bool) ([]byte, error) {
	if _, err := c.Write(frame); err != nil {
		return nil, err
	}
	for {
		reply, err := c.buffered()
		switch {
		case err == nil && reply == nil:
			err = c.fill()
		case err == nil && wanted(reply):
			return reply, nil
		case err == nil:
			_, err = c.read(c, reply)
		}
		if err != nil {
			return nil, err
		}
	}
}
