package stomp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/stompframe"
)

const (
	maxBrowsers      = 100 // at work at once on one connection
	browseBatchBytes = 32 << 10
)

// browsers are the goroutines that copy queues to a connection. The reader
// cannot do that itself: a client may ack what it browses, and wait to be heard.
type browsers struct {
	count   atomic.Int32
	running sync.WaitGroup
	sendMu  sync.Mutex // held until a batch is written, so that only one waits in the client at a time
}

func (b *browsers) send(client *core.Client, batch []byte) error {
	b.sendMu.Lock()
	defer b.sendMu.Unlock()
	client.Send(batch)
	return client.AwaitWritten()
}

func (c *connection) browse(r *request) error {
	if len(r.from) != 1 || !r.from[0].Queue {
		return fmt.Errorf("%w SUBSCRIBE: browser:true takes a single queue", core.ErrInvalid)
	}
	from := r.from[0]
	if c.aliasOf(from) == "" {
		if err := c.server.broker.Authorize(c.user, core.ActionBrowse, from); err != nil {
			return err
		}
	}
	wants, err := c.server.broker.Selector(r.selector)
	if err != nil {
		return err
	}
	if c.browsers.count.Add(1) > maxBrowsers {
		return fmt.Errorf("%w: a connection may browse %d queues at once", core.ErrFull, maxBrowsers)
	}
	c.confirm(r.frame)
	c.client.Flush()
	e := &encoder{subscription: r.subscription, alias: c.aliasOf(from)}
	c.browsers.running.Go(func() {
		defer c.browsers.count.Add(-1)
		if err := e.browse(from, wants); err != nil {
			c.client.Evict(err)
		}
	})
	return nil
}

// browse sends a copy of each waiting message, and then an empty one that says browser:end.
func (e *encoder) browse(from core.Address, wants core.Selector) error {
	c := e.connection
	var b []byte
	for m, err := range c.server.broker.Operator().Browse(context.Background(), from.Name, 0) {
		if errors.Is(err, core.ErrNotFound) {
			break
		}
		if err != nil || e.ended.Load() {
			return err
		}
		if wants != nil && !wants(m) {
			continue
		}
		b = stompframe.AppendMessageHeaders(e.appendCopyStart(b, from, m), c.version, c.shown(m), m.Deadline)
		b = stompframe.Finish(b, m.Body)
		if len(b) >= browseBatchBytes {
			if err := c.browsers.send(c.client, b); err != nil {
				return err
			}
			b = b[:0]
		}
	}
	b = append(e.appendCopyStart(b, from, &core.Message{To: from}), "browser:end\ncontent-length:0\n"...)
	return c.browsers.send(c.client, stompframe.Finish(b, nil))
}

// appendCopyStart gives a client that acks all it reads an id that settles nothing.
func (e *encoder) appendCopyStart(b []byte, from core.Address, m *core.Message) []byte {
	b = e.appendStart(b, from, m)
	if e.mode != ackAuto && e.connection.version >= stompframe.V12 {
		b = append(b, "ack:0\n"...)
	}
	return b
}
