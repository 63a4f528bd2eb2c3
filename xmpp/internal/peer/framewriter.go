package peer

import (
	"bytes"
	"fmt"
	"iter"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// The core decides the order of a client's frames and gathers them into one write.
// Stream management must count stanzas in that order, and WebSocket must part them
// again. So each frame travels as its kind, its XML, and a NUL, which XML never holds.
type frameKind byte

const (
	stanzaFrame    frameKind = 's'
	forwardedFrame frameKind = 'f' // a stanza whose sender is told if it is never acked
	deliveryFrame  frameKind = 'd' // a stanza from an Encoder
	heldFrame      frameKind = 'h' // likewise, and its delivery waits for an ack
	skippedFrame   frameKind = 'k' // no XML, but a delivery that waits for an ack
	streamFrame    frameKind = 'n' // no stanza
	enabledFrame   frameKind = 'e' // stream management counts from here
	resumedFrame   frameKind = 'r' // the next connection begins here
	activeFrame    frameKind = 'a' // no XML
	inactiveFrame  frameKind = 'i' // likewise
	lastFrame      frameKind = 'z'

	frameEnd = 0
)

func frame(kind frameKind, element xmlstream.XML) []byte {
	f := make([]byte, 0, len(element)+2)
	return append(append(append(f, byte(kind)), element...), frameEnd)
}

// splitFrames returns the kind and the XML of each of some whole frames.
func splitFrames(frames []byte) iter.Seq2[frameKind, []byte] {
	return func(yield func(frameKind, []byte) bool) {
		for rest := frames; len(rest) > 0; {
			end := bytes.IndexByte(rest, frameEnd)
			if !yield(frameKind(rest[0]), rest[1:end]) {
				return
			}
			rest = rest[end+1:]
		}
	}
}

var errOverflow = fmt.Errorf("%w: %w", core.ErrSlow, ErrGap)

// A frameWriter is what a peer's client writes to.
type frameWriter struct {
	peer *Peer

	// The mutex of the peer's acks guards these.
	connection *Connection // nil while the peer is detached
	enabling   *management // takes effect at the enabledFrame

	// Only the client's writer uses these, and Peer.Close after it.
	partial  []byte // the start of a frame whose end is in the next write
	batch    []byte // the XML of the write in progress
	unasked  int    // the deliveries in it since the last request for an ack
	inactive bool
	deferred []byte // the frames that wait while the client is inactive
	ended    bool
}

const largestPooled = 1 << 20

var batches = sync.Pool{New: func() any { return new([]byte) }}

// SetWriteDeadline is how the core ends a stalled write.
func (w *frameWriter) SetWriteDeadline(t time.Time) error {
	w.peer.acks.mu.Lock()
	c := w.connection
	w.peer.acks.mu.Unlock()
	if c == nil {
		return nil
	}
	return c.SetWriteDeadline(t)
}

func (w *frameWriter) Write(frames []byte) (n int, err error) {
	n = len(frames)
	if w.partial != nil {
		frames, w.partial = append(w.partial, frames...), nil
	}
	whole := bytes.LastIndexByte(frames, frameEnd) + 1
	w.partial = append(w.partial, frames[whole:]...)

	pooled := batches.Get().(*[]byte)
	w.batch = (*pooled)[:0]
	a := &w.peer.acks
	a.mu.Lock()
	w.unwrapLocked(frames[:whole])
	c, managed, overflowed := w.connection, a.managed != nil, w.limitKeptLocked()
	a.mu.Unlock()
	if overflowed {
		w.peer.Client.Evict(errOverflow)
	}
	if c != nil {
		err = c.send(w.batch)
	}
	*pooled, w.batch = w.batch, nil
	if cap(*pooled) <= largestPooled {
		batches.Put(pooled)
	}
	if err != nil && managed {
		w.lose(c, err) // the core must go on writing, so that the rest is kept
		return n, nil
	}
	return n, err
}

func (w *frameWriter) lose(c *Connection, reason error) {
	w.peer.acks.mu.Lock()
	if w.connection == c {
		w.connection = nil
	}
	w.peer.acks.mu.Unlock()
	c.Interrupt(reason)
}

// limitKeptLocked applies the bounds on what is kept. A connected client only loses the chance
// to resume until its acks catch up. For a detached one it reports that the session must end.
func (w *frameWriter) limitKeptLocked() (fatal bool) {
	m := w.peer.acks.managed
	if m == nil || !m.kept.overflows() {
		return false
	}
	if w.connection == nil {
		return true
	}
	m.kept.keepLast(0)
	return false
}

// unwrapLocked fills the batch with the XML of frames, and with requests to acknowledge them.
func (w *frameWriter) unwrapLocked(frames []byte) {
	a := &w.peer.acks
	for kind, element := range splitFrames(frames) {
		if w.ended {
			return
		}
		if kind != deliveryFrame && kind != heldFrame {
			w.peer.waiting.Add(-int64(len(element)))
		}
		if w.inactive && (kind == stanzaFrame || kind == deliveryFrame) && len(w.deferred)+len(element) < maxDeferredBytes && canWait(element) {
			w.setDeferred(append(append(append(w.deferred, byte(kind)), element...), frameEnd))
			continue
		}
		if w.deferred != nil {
			w.releaseDeferredLocked()
		}
		w.passLocked(kind, element)
	}
	if !w.ended && (w.unasked > 0 || a.owesRequestLocked()) {
		w.askLocked()
	}
}

func (w *frameWriter) releaseDeferredLocked() {
	for kind, element := range splitFrames(w.deferred) {
		w.passLocked(kind, element)
	}
	w.setDeferred(nil)
}

func (w *frameWriter) setDeferred(frames []byte) {
	w.peer.broker.CountMemory(int64(cap(frames) - cap(w.deferred)))
	w.deferred = frames
}

// passLocked puts one frame on the wire.
func (w *frameWriter) passLocked(kind frameKind, element []byte) {
	a := &w.peer.acks
	switch kind {
	case stanzaFrame, forwardedFrame, deliveryFrame, heldFrame:
		a.sent++
		if a.managed != nil {
			a.managed.kept.add(kind, element)
		}
	case enabledFrame:
		a.managed, w.enabling = w.enabling, nil
		a.managed.base, a.managed.acked = a.sent, a.sent
	case resumedFrame:
		w.resumeLocked(element)
		return
	case activeFrame, inactiveFrame:
		w.inactive = kind == inactiveFrame
	case lastFrame:
		w.ended = true
	case streamFrame, skippedFrame:
	}
	w.appendLocked(element)
	if kind == heldFrame || kind == skippedFrame {
		a.placeLocked()
		w.unasked++
		if w.unasked == deliveriesPerPing && a.managed == nil {
			w.askLocked()
		}
	}
}

// resumeLocked switches to the next connection, unless that has been lost or replaced meanwhile.
func (w *frameWriter) resumeLocked(answer []byte) {
	m := w.peer.acks.managed
	m.resuming--
	if m.resuming > 0 || m.next == nil {
		return
	}
	w.connection, m.next, w.inactive = m.next, nil, false
	w.appendLocked(answer)
	for _, element := range m.kept.all() {
		w.appendLocked(element)
	}
	w.askLocked()
}

func (w *frameWriter) askLocked() {
	w.unasked = 0
	if w.connection != nil {
		w.appendLocked([]byte(w.peer.acks.requestLocked()))
	}
}

func (w *frameWriter) appendLocked(element []byte) {
	// The services shorten what they can. Anything still too large would end the stream of all.
	if limit := w.peer.StanzaSize; w.connection == nil || len(element) == 0 || limit != 0 && len(element) > limit {
		return
	}
	if c := w.peer.Client; c.Traced() {
		c.Trace(core.ToClient, xmlstream.XML(element).Describe())
	}
	if !w.connection.WebSocket {
		w.batch = append(w.batch, element...)
		return
	}
	name := element[:bytes.IndexAny(element, " />")]
	w.batch = append(w.batch, name...)
	if kind := string(name[1:]); kind == stanza.IQ || kind == stanza.Message || kind == stanza.Presence {
		w.batch = append(w.batch, " xmlns='"+stanza.ClientSpace+"'"...)
	}
	w.batch = append(append(w.batch, element[len(name):]...), frameEnd)
}

// send writes a batch. On a WebSocket, a NUL ends each of its elements.
func (c *Connection) send(batch []byte) error {
	for len(batch) > 0 {
		part := batch
		batch = nil
		if c.WebSocket {
			part, batch, _ = bytes.Cut(part, []byte{frameEnd})
		}
		if _, err := c.Write(part); err != nil {
			return err
		}
	}
	return nil
}
