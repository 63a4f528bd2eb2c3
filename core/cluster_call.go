package core

import "bridge/internal/binenc"

// A call is a frame whose reply is yet to come.
type call struct {
	conn   *peerConn
	number uint64
	reply  chan *binenc.Reader
}

func (conn *peerConn) newCall() call {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	conn.numbers++
	c := call{conn, conn.numbers, make(chan *binenc.Reader, 1)}
	conn.calls[c.number] = c.reply
	return c
}

func (conn *peerConn) call(kind byte, fill func(*binenc.Writer)) call {
	c := conn.newCall()
	conn.send(kind, c.number, fill)
	return c
}

// await returns the rest of the reply. Only the connection's end cuts it short, so
// that the caller either knows what became of the call or has lost the connection.
func (c call) await() (*binenc.Reader, error) {
	select {
	case r := <-c.reply:
		return r, readError(r)
	case <-c.conn.ctx.Done():
	}
	select {
	case r := <-c.reply:
		return r, readError(r)
	default:
		return nil, c.conn.lost()
	}
}

func (conn *peerConn) onReply(number uint64, r *binenc.Reader) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	if reply := conn.calls[number]; reply != nil {
		reply <- r
		delete(conn.calls, number)
	}
}

// answerAside answers a call with what answer writes, or else with its error.
func (conn *peerConn) answerAside(f binenc.Frame, answer func(*binenc.Reader, *binenc.Writer) error) {
	conn.broker.runDeferred(&conn.later) // earlier acks make room first
	conn.busy.Add(1)
	bytes := int64(len(f.Payload))
	conn.broker.memory.Add(bytes)
	conn.tasks.Go(func() {
		defer conn.broker.memory.Free(bytes)
		defer conn.busy.Add(-1)
		var result binenc.Writer
		err := answer(binenc.NewReader(f.Payload), &result)
		conn.send(frameReply, f.Number, func(w *binenc.Writer) {
			writeError(w, err)
			w.B = append(w.B, result.B...)
		})
	})
}
