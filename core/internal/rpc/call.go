package rpc

import "bridge/internal/binenc"

// A Call is a frame whose reply is yet to come.
type Call struct {
	conn  *Conn
	reply chan *binenc.Reader
}

// Call sends a frame that the other end must Answer or Reply to.
func (c *Conn) Call(kind byte, fill func(*binenc.Writer)) Call {
	call := Call{c, make(chan *binenc.Reader, 1)}
	c.mu.Lock()
	c.numbers++
	number := c.numbers
	c.calls[number] = call.reply
	c.mu.Unlock()
	c.Send(kind, number, fill)
	return call
}

// Await returns the reply. Only the connection's end cuts it short, so that
// the caller either knows what became of the call or has lost the connection.
func (call Call) Await() (*binenc.Reader, error) {
	o := &call.conn.options
	select {
	case r := <-call.reply:
		return r, o.ReadError(r)
	case <-call.conn.ctx.Done():
	}
	select {
	case r := <-call.reply:
		return r, o.ReadError(r)
	default:
		return nil, o.Lost
	}
}

func (c *Conn) onReply(f Frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if reply := c.calls[f.Number]; reply != nil {
		reply <- binenc.NewReader(f.Payload)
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

// Answer replies to a call with what answer writes. That may wait, so it gets a goroutine of its own.
func (c *Conn) Answer(f Frame, answer func(*binenc.Reader, *binenc.Writer) error) {
	c.busy.Add(1)
	bytes := int64(len(f.Payload))
	c.options.Memory.Add(bytes)
	c.tasks.Go(func() {
		defer c.options.Memory.Free(bytes)
		defer c.busy.Add(-1)
		var result binenc.Writer
		err := answer(binenc.NewReader(f.Payload), &result)
		c.Reply(f.Number, result.B, err)
	})
}
