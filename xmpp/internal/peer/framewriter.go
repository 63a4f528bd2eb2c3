package peer

import (
	"bytes"
	"sync"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

// The core decides the order of a client's frames and gathers them into one write.
// Stream management must count stanzas in that order, and WebSocket must part them
// again. So each frame travels as its kind, its XML, and a NUL, which XML never holds.
type frameKind byte

const (
	stanzaFrame   frameKind = 's'
	deliveryFrame frameKind = 'd' // a stanza from an Encoder
	heldFrame     frameKind = 'h' // likewise, and its delivery is in the ledger
	streamFrame   frameKind = 'n' // no stanza
	enabledFrame  frameKind = 'e' // stream management counts from here
	lastFrame     frameKind = 'z'

	frameEnd = 0
)

func frame(kind frameKind, element xmlstream.XML) []byte {
	f := make([]byte, 0, len(element)+2)
	return append(append(append(f, byte(kind)), element...), frameEnd)
}

// A frameWriter is what a peer's client writes to. Only the client's writer uses it.
type frameWriter struct {
	Conn
	peer    *Peer
	partial []byte // the start of a frame whose end is in the next write
	ended   bool
}

const largestPooled = 1 << 20

var batches = sync.Pool{New: func() any { return new([]byte) }}

func (o *frameWriter) Write(frames []byte) (n int, err error) {
	n = len(frames)
	if o.partial != nil {
		frames, o.partial = append(o.partial, frames...), nil
	}
	whole := bytes.LastIndexByte(frames, frameEnd) + 1
	o.partial = append(o.partial, frames[whole:]...)

	batch := batches.Get().(*[]byte)
	*batch = o.unwrap((*batch)[:0], frames[:whole])
	err = o.flush(*batch)
	if cap(*batch) <= largestPooled {
		batches.Put(batch)
	}
	return n, err
}

// unwrap appends the XML of frames, and requests to acknowledge the deliveries among them.
func (o *frameWriter) unwrap(batch, frames []byte) []byte {
	l := &o.peer.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	unasked := 0 // deliveries since the last request
	for len(frames) > 0 && !o.ended {
		end := bytes.IndexByte(frames, frameEnd)
		kind, element := frameKind(frames[0]), frames[1:end]
		frames = frames[end+1:]
		if kind == stanzaFrame || kind == streamFrame || kind == enabledFrame {
			o.peer.waiting.Add(-int64(len(element)))
		}
		l.passed(kind)
		o.ended = kind == lastFrame
		// The services shorten what they can. Anything still too large would end the stream of all.
		if limit := o.peer.StanzaSize; limit == 0 || len(element) <= limit {
			batch = o.append(batch, element)
		}
		if kind == heldFrame {
			if unasked++; unasked == deliveriesPerPing && !l.managed {
				batch, unasked = o.append(batch, []byte(l.request())), 0
			}
		}
	}
	if unasked > 0 && !o.ended {
		batch = o.append(batch, []byte(l.request()))
	}
	return batch
}

func (o *frameWriter) append(batch, element []byte) []byte {
	if c := o.peer.Client; c.Traced() {
		c.Trace(core.ToClient, xmlstream.XML(element).Describe())
	}
	if !o.peer.WebSocket {
		return append(batch, element...)
	}
	name := element[:bytes.IndexAny(element, " />")]
	batch = append(batch, name...)
	if kind := string(name[1:]); kind == stanza.IQ || kind == stanza.Message || kind == stanza.Presence {
		batch = append(batch, " xmlns='"+stanza.ClientSpace+"'"...)
	}
	return append(append(batch, element[len(name):]...), frameEnd)
}

func (o *frameWriter) flush(batch []byte) error {
	for len(batch) > 0 {
		part := batch
		if batch = nil; o.peer.WebSocket {
			part, batch, _ = bytes.Cut(part, []byte{frameEnd})
		}
		if _, err := o.Conn.Write(part); err != nil {
			return err
		}
	}
	return nil
}
