package feed

import (
	"context"
	"encoding/base64"
	"iter"
	"net/http"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"bridge/core"
)

// An output writes the body of an answer to a client that may be slow, but must not stall.
type output struct {
	broker    *core.Broker
	w         http.ResponseWriter
	pending   []byte
	gone      bool            // a write has failed
	allowance *core.Allowance // set while it has reserved memory

	mu    sync.Mutex // abort may be called from any goroutine, even after the handler has returned
	ended bool
}

func (o *output) text(s string) { o.pending = append(o.pending, s...) }

// message writes a message as JSON. A large body is encoded piece by piece, so that all its readers share one copy.
func (o *output) message(shown message) {
	body := shown.source.Body
	isText := utf8.Valid(body)
	if len(body) > writeStep {
		o.largeMessage(shown, isText)
		return
	}
	if isText {
		shown.Body = new(string(body))
	} else {
		shown.BodyBase64 = body
	}
	o.pending = appendJSON(o.pending, shown)
	o.flushIfFull()
}

func (o *output) largeMessage(shown message, isText bool) {
	o.broker.HoldMessage(shown.source)
	defer o.broker.ReleaseMessage(shown.source)
	key, appendPiece := `,"body_base64":"`, appendBase64Piece
	if isText {
		key, appendPiece = `,"body":"`, appendTextPiece
	}
	o.pending = appendJSON(o.pending, shown)
	o.pending = append(o.pending[:len(o.pending)-len("}")], key...)
	for rest := shown.source.Body; len(rest) > 0 && !o.gone; {
		o.pending, rest = appendPiece(o.pending, rest)
		o.flushIfFull()
	}
	o.text(`"}`)
}

// list writes messages with commas between them.
func (o *output) list(messages iter.Seq[message]) (count int) {
	for m := range messages {
		if count > 0 {
			o.text(",")
		}
		o.message(m)
		count++
	}
	return count
}

// pieceBytes is a multiple of 3, so that base64 pads only the last piece.
const pieceBytes = 12 << 10

func appendBase64Piece(dst, body []byte) (_, rest []byte) {
	n := min(len(body), pieceBytes)
	return base64.StdEncoding.AppendEncode(dst, body[:n]), body[n:]
}

func appendTextPiece(dst, body []byte) (_, rest []byte) {
	n := min(len(body), pieceBytes)
	for n < len(body) && !utf8.RuneStart(body[n]) {
		n++
	}
	quoted := appendJSON(nil, string(body[:n]))
	return append(dst, quoted[1:len(quoted)-1]...), body[n:]
}

// reserve waits until the answer may take that much memory. The client loses it if it stalls while others wait.
func (o *output) reserve(ctx context.Context, bytes int) error {
	if o.allowance == nil {
		o.allowance = o.broker.NewAllowance(func(error) { o.abort() })
	}
	return o.allowance.Grow(ctx, int64(bytes))
}

// release reverses reserve.
func (o *output) release() {
	if o.allowance != nil {
		o.allowance.Release()
		o.allowance = nil
	}
}

func (o *output) flushIfFull() {
	if len(o.pending) >= writeStep {
		o.gone = o.gone || o.write(o.pending) != nil
		o.pending = o.pending[:0]
	}
}

// flush gives the buffer up, so that an idle stream holds none.
func (o *output) flush() {
	o.gone = o.gone || o.write(o.pending) != nil
	o.pending = nil
}

func (o *output) write(p []byte) error {
	for part := range slices.Chunk(p, writeStep) {
		o.setDeadline(time.Now().Add(stallTimeout))
		if err := o.writePart(part); err != nil {
			return err
		}
	}
	err := http.NewResponseController(o.w).Flush()
	o.setDeadline(time.Time{}) // A stream may be silent for longer.
	return err
}

func (o *output) writePart(part []byte) (err error) {
	if o.allowance == nil {
		_, err = o.w.Write(part)
	} else {
		_, err = o.allowance.Receive(func() (int, error) { return o.w.Write(part) })
	}
	return err
}

func (o *output) setDeadline(t time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setDeadlineLocked(t)
}

func (o *output) setDeadlineLocked(t time.Time) {
	if !o.ended {
		_ = http.NewResponseController(o.w).SetWriteDeadline(t) // On a closed connection the write fails.
	}
}

// abort makes the write that is under way fail, and all later ones.
func (o *output) abort() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.setDeadlineLocked(time.Unix(1, 0))
	o.ended = true
}

func (o *output) close() {
	o.release()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.ended = true
}
