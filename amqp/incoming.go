package amqp

import (
	"context"
	"fmt"
	"sync"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

// This file puts a message together from its method, its header and the frames of its body.

// largestPeek is the largest payload that is parsed in the reader's own buffer. A larger one counts in limits.memory.
const largestPeek = transport.LargeBytes - codec.FrameOverhead

// headerMemory is enough for the largest header frame, with all that is made of it.
const headerMemory = 32 * frameMax

// An incoming is the message that a channel is receiving. Most channels
// send the same method and properties again and again, so it keeps the last ones.
type incoming struct {
	expects codec.FrameType // 0 between messages

	arguments string
	publish   codec.Publish
	template  template
	size      int
	body      []byte // what has come of it, unless all comes at once
	held      int    // what it counts for in the connection's assembly
}

func (ch *channel) handlePublish(arguments []byte) (err error) {
	in := &ch.incoming
	if string(arguments) != in.arguments || in.arguments == "" {
		in.arguments, in.template = string(arguments), template{}
		if in.publish, err = codec.ParsePublish(in.arguments); err != nil {
			return err
		}
	}
	if in.publish.Immediate {
		return raise(notImplemented, "immediate=true")
	}
	in.expects = codec.HeaderFrame
	return nil
}

func (ch *channel) handleHeader(payload []byte) error {
	in := &ch.incoming
	if ch.closed.Load() {
		return nil
	}
	if in.expects != codec.HeaderFrame {
		return raise(unexpectedFrame, "a content header follows no basic.publish")
	}
	size, properties, err := codec.SplitHeader(payload)
	if err != nil {
		return err
	}
	if err := checkSize(size, ch.server.broker.Limits()); err != nil {
		return err
	}
	if in.template.via == nil || string(properties) != in.template.via.Properties || in.template.rewritten {
		if in.template, err = ch.readProperties(string(properties)); err != nil {
			return err
		}
	}
	in.size, in.expects = int(size), codec.BodyFrame
	if size == 0 {
		return ch.publish(core.NewMessage(core.Address{}, nil))
	}
	if len(properties) > keptPropertyBytes {
		return ch.hold(in.template.size())
	}
	return nil
}

func checkSize(body uint64, limits *core.Limits) error {
	if limit := largestBody(limits); body > uint64(limit) {
		return fmt.Errorf("%w: the message's size is %d, and limits.message_size is %d", core.ErrTooLarge, body, limit)
	}
	return nil
}

// largestBody returns limits.message_size, or what can be stored if that is no limit.
func largestBody(limits *core.Limits) int64 {
	const storable = 1 << 30
	if limit := limits.MessageSize; limit > 0 {
		return min(limit, storable)
	}
	return storable
}

var errLongBody = raise(frameError, "a message's body is longer than its header says")

func (c *connection) readBody(prefix codec.Prefix) error {
	ch, err := c.channel(prefix.Channel)
	if err != nil {
		return err
	}
	in, size := &ch.incoming, int(prefix.Size)
	switch {
	case ch.closed.Load():
		return c.readPieces(size, func([]byte) error { return nil })
	case in.expects != codec.BodyFrame:
		return raise(unexpectedFrame, "a content body follows no content header")
	case size > in.size-len(in.body):
		return errLongBody
	case size == in.size && size <= largestPeek:
		body, err := c.peekPayload(prefix)
		if err != nil {
			return err
		}
		m := core.NewMessage(core.Address{}, body)
		c.reader.Discard(codec.FrameOverhead + size)
		return ch.conclude(codec.BasicPublish, ch.publish(m))
	}
	if err := c.readPieces(size, ch.appendBody); err != nil || len(in.body) < in.size {
		return err
	}
	return ch.conclude(codec.BasicPublish, ch.publish(&core.Message{Body: in.body}))
}

// readLargeFrame reads and handles a method or a header, once there is memory for it.
func (c *connection) readLargeFrame(prefix codec.Prefix) error {
	size := int(prefix.Size)
	defer c.assembly.shrink(size)
	if err := c.reserve(size); err != nil {
		return err
	}
	payload := make([]byte, 0, size)
	err := c.readPieces(size, func(piece []byte) error {
		payload = append(payload, piece...)
		return nil
	})
	if err != nil {
		return err
	}
	return c.handleFrame(prefix, payload)
}

// readPieces passes a frame's payload on as it arrives, so that the reader needs no large buffer besides the body.
func (c *connection) readPieces(size int, take func([]byte) error) error {
	c.reader.Discard(codec.PrefixBytes)
	for {
		if err := c.assembly.await(c.reader); err != nil {
			return err
		}
		piece := c.reader.Buffered()
		if size == 0 {
			if piece[0] != codec.FrameEnd {
				return errNoFrameEnd
			}
			c.reader.Discard(1)
			return nil
		}
		piece = piece[:min(len(piece), size)]
		if err := take(piece); err != nil {
			return err
		}
		c.reader.Discard(len(piece))
		size -= len(piece)
	}
}

// appendBody lets the body grow only as its bytes arrive, so that a claimed size takes little. It ends at exactly that size.
func (ch *channel) appendBody(piece []byte) error {
	const growth = 8
	in := &ch.incoming
	if needed := len(in.body) + len(piece); needed > cap(in.body) {
		size := in.size
		for size > max(growth*needed, transport.LargeBytes) {
			size = (size + growth - 1) / growth
		}
		if err := ch.hold(size - cap(in.body)); err != nil {
			return err
		}
		in.body = append(make([]byte, 0, size), in.body...)
	}
	in.body = append(in.body, piece...)
	return nil
}

// hold waits for the memory of more of the incoming message.
func (ch *channel) hold(bytes int) error {
	ch.incoming.held += bytes
	return ch.reserve(bytes)
}

// reserve waits until the assembly has that many more bytes.
func (c *connection) reserve(bytes int) error {
	c.assembly.bytes += int64(bytes)
	limits := c.server.broker.Limits()
	most := max(largestBody(limits)+headerMemory, limits.Memory/2)
	if c.assembly.bytes > most {
		return raise(resourceError, "the messages that its channels are in the middle of take more than %d bytes", most)
	}
	if err := c.assembly.grow(c); err != nil {
		return raise(resourceError, "%v", err)
	}
	return nil
}

// dropIncoming readies the channel for its next message.
func (ch *channel) dropIncoming() {
	in := &ch.incoming
	in.expects, in.body = 0, nil
	if in.held > 0 {
		ch.assembly.shrink(in.held)
		in.held = 0
	}
}

// An assembly is the memory of the messages that a connection's channels are in the middle of. They share one
// allowance, because the one goroutine that reads them must not wait for memory that only it could give back.
type assembly struct {
	bytes     int64
	granted   int64
	allowance *core.Allowance // nil while they are small

	mu          sync.Mutex
	interrupted error
	endWait     context.CancelCauseFunc
}

func (a *assembly) grow(c *connection) error {
	if a.bytes <= max(a.granted, transport.LargeBytes) {
		return nil
	}
	if a.allowance == nil {
		a.allowance = c.client.NewAllowance(c.evicted)
	}
	c.client.Flush()
	c.reader.Yield()
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	a.mu.Lock()
	a.endWait = cancel
	if a.interrupted != nil {
		cancel(a.interrupted)
	}
	a.mu.Unlock()
	a.granted = a.bytes
	return a.allowance.Grow(ctx, a.bytes)
}

func (a *assembly) shrink(bytes int) {
	a.bytes -= int64(bytes)
	if a.bytes == 0 {
		a.release()
	}
}

// interrupt ends the wait for memory, and every later one. It may be called from any goroutine.
func (a *assembly) interrupt(reason error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.interrupted = reason
	if a.endWait != nil {
		a.endWait(reason)
	}
}

// await returns once r has a byte buffered, and notes the sender's progress.
func (a *assembly) await(r *transport.Reader) error {
	switch {
	case len(r.Buffered()) > 0:
		return nil
	case a.allowance == nil:
		return r.Fill()
	}
	_, err := a.allowance.Receive(func() (int, error) {
		err := r.Fill()
		return len(r.Buffered()), err
	})
	return err
}

// handOver says that the last of the messages is about to be published, and counted by the core.
func (a *assembly) handOver(held int) {
	if a.allowance != nil && a.bytes == int64(held) {
		a.allowance.HandOver()
	}
}

func (a *assembly) release() {
	if a.allowance != nil {
		a.allowance.Release()
		a.allowance, a.granted = nil, 0
	}
}
