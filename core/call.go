package core

import "bridge/internal/binenc"

// A call is a frame whose reply is yet to come.
type call struct {
	trunk  *trunk
	number uint64
	reply  chan *binenc.Reader
}

func (t *trunk) newCall() call {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.numbers++
	c := call{t, t.numbers, make(chan *binenc.Reader, 1)}
	t.calls[c.number] = c.reply
	return c
}

func (t *trunk) call(kind byte, fill func(*binenc.Writer)) call {
	c := t.newCall()
	t.send(kind, c.number, fill)
	return c
}

// await returns the rest of the reply. Only the trunk's end cuts it short, so
// that the caller either knows what became of the call or has lost the trunk.
func (c call) await() (*binenc.Reader, error) {
	select {
	case r := <-c.reply:
		return r, readError(r)
	case <-c.trunk.ctx.Done():
	}
	select {
	case r := <-c.reply:
		return r, readError(r)
	default:
		return nil, c.trunk.lost()
	}
}

func (t *trunk) onReply(number uint64, r *binenc.Reader) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if reply := t.calls[number]; reply != nil {
		reply <- r
		delete(t.calls, number)
	}
}

// answerAside answers a call with what answer writes, or else with its error.
func (t *trunk) answerAside(f binenc.Frame, answer func(*binenc.Reader, *binenc.Writer) error) {
	t.broker.catchUp(&t.errands) // earlier acks make room first
	t.busy.Add(1)
	bytes := int64(len(f.Payload))
	t.broker.memory.Add(bytes)
	t.tasks.Go(func() {
		defer t.broker.memory.Free(bytes)
		defer t.busy.Add(-1)
		var result binenc.Writer
		err := answer(binenc.NewReader(f.Payload), &result)
		t.send(frameReply, f.Number, func(w *binenc.Writer) {
			writeError(w, err)
			w.B = append(w.B, result.B...)
		})
	})
}
