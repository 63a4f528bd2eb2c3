package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"bridge/internal/transport"
)

// drainTimeout is how long a client may take to read what the owner wrote before it closed.
const drainTimeout = 10 * time.Second

// Proxy copies between a client and c until either ends, and closes both.
func (c *Conn) Proxy(client net.Conn) {
	defer context.AfterFunc(c.gone, func() { _ = client.SetWriteDeadline(time.Now().Add(drainTimeout)) })()
	reader := transport.NewReader(client)
	var uploading sync.WaitGroup
	uploading.Go(func() { c.upload(reader) })
	for err := error(nil); err == nil; {
		err = c.download(client)
	}
	_ = c.Close()
	reader.Interrupt(net.ErrClosed)
	uploading.Wait()
	transport.Linger(client)
}

func (c *Conn) upload(client *transport.Reader) {
	for {
		if err := client.Fill(); errors.Is(err, io.EOF) {
			_ = c.CloseWrite() // the client may still be reading
			return
		} else if err != nil {
			_ = c.Close()
			return
		}
		n, err := c.Write(client.Buffered())
		client.Discard(n)
		if err != nil {
			return // the download has yet to deliver the reason
		}
	}
}

// download writes all that has arrived in one call, with no buffer of its own.
func (c *Conn) download(client net.Conn) error {
	unlock := c.lock()
	err := c.awaitDataLocked()
	arrived := net.Buffers(c.unread)
	c.unread = nil
	unlock()
	if err != nil {
		return err
	}
	n, err := arrived.WriteTo(client)
	defer c.lock()()
	c.consumedLocked(int(n))
	return err
}
