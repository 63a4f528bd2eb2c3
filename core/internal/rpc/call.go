package rpc

import (
	"context"

	"bridge/internal/binenc"
)

// A Call is a frame whose reply is yet to come.
type Call struct {
	conn  *Conn
	reply *reply
}

type reply struct {
	arrived chan struct{}
	payload []byte
}

// Call sends a frame that the other end must Answer or Reply to.
func (c *Conn) Call(kind byte, fill func(*binenc.Writer)) Call {
	call := Call{c, &reply{arrived: make(chan struct{})}}
	c.mu.Lock()
	c.numbers++
	number := c.numbers
	c.calls[number] = call.reply
	c.mu.Unlock()
	c.Send(kind, number, fill)
	return call
}

// Answered returns a channel that is closed once the reply has come.
func (call Call) Answered() <-chan struct{} { return call.reply.arrived }

// Await returns the reply. Only the connection's end cuts it short, so that
// the caller either knows what became of the call or has lost the connection.
func (call Call) Await() (*binenc.Reader, error) {
	o := &call.conn.options
	select {
	case <-call.Answered():
	case <-call.conn.ctx.Done():
	}
	select {
	case <-call.Answered():
		r := binenc.NewReader(call.reply.payload)
		return r, o.ReadError(r)
	default:
		return nil, o.Lost
	}
}

func (c *Conn) onReply(f Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply := c.calls[f.Number]; reply != nil {
		reply.payload = f.Payload
		close(reply.arrived)
		delete(c.calls, f.Number)
	}
}

// Reply answers the call with that number.
func (c *Conn) Reply(number uint64, result []byte, err error) {
	c.Send(kindReply, number, func(w *binenc.Writer) {
		c.options.WriteError(w, err)
		w.B = append(w.B, result...)
	})
}

// ReplyAfter replies to a call with what answer writes. If wait is not nil, a goroutine of its own runs that first.
func (c *Conn) ReplyAfter(number uint64, wait func(context.Context), answer func(*binenc.Writer) error) {
	if wait == nil {
		c.replyWith(number, answer)
		return
	}
	c.Answer(Frame{Number: number}, func(_ *binenc.Reader, w *binenc.Writer) error {
		wait(c.ctx)
		return answer(w)
	})
}

func (c *Conn) replyWith(number uint64, answer func(*binenc.Writer) error) {
	var result binenc.Writer
	err := answer(&result)
	c.Reply(number, result.B, err)
}

// Answer replies to a call with what answer writes. That may wait, so it gets a goroutine of its own.
func (c *Conn) Answer(f Frame, answer func(*binenc.Reader, *binenc.Writer) error) {
	c.busy.Add(1)
	bytes := int64(len(f.Payload))
	c.options.Memory.Add(bytes)
	c.tasks.Go(func() {
		defer c.options.Memory.Free(bytes)
		defer c.busy.Add(-1)
		c.replyWith(f.Number, func(w *binenc.Writer) error { return answer(binenc.NewReader(f.Payload), w) })
	})
}
