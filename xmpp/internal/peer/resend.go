package peer

import (
	"bytes"
	"iter"
	"sync/atomic"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/stanza"
)

const (
	// maxResendBytes bounds what is kept for one stream.
	maxResendBytes = ReplyBytes + congestedBytes

	// All streams together keep at most this part of limits.memory.
	resendShare = 8

	// A stream that keeps less than this is not held to the shared bound, so that large streams cannot cost the small ones their resumption.
	assuredResendBytes = 8 << 10
)

// A ResendBudget bounds what all streams together keep of the stanzas that their clients have yet to ack.
// Those count as memory in use.
type ResendBudget struct {
	broker *core.Broker
	used   atomic.Int64
}

// NewResendBudget returns a budget that follows the broker's limits.
func NewResendBudget(b *core.Broker) *ResendBudget { return &ResendBudget{broker: b} }

func (b *ResendBudget) exceeded() bool {
	limit := b.broker.Limits().Memory
	return limit > 0 && b.used.Load() > limit/resendShare
}

// A resendBuffer holds the frames of the last stanzas that were sent.
type resendBuffer struct {
	budget   *ResendBudget
	keepsAll bool // or else only the forwardedFrames have their XML, and the others are there to be counted
	frames   []byte
	acked    int // the bytes at the start of frames that are no longer needed
	count    int // of the frames after those
	charged  int // what the budget has been told
}

func (r *resendBuffer) add(kind frameKind, element []byte) {
	if !r.keepsAll && kind != forwardedFrame {
		if r.count == 0 {
			return
		}
		element = nil
	}
	r.frames = append(append(append(r.frames, byte(kind)), element...), frameEnd)
	r.count++
}

// keepLast drops all but the last n stanzas.
func (r *resendBuffer) keepLast(n int) {
	for ; r.count > n; r.count-- {
		r.acked += bytes.IndexByte(r.frames[r.acked:], frameEnd) + 1
	}
	if r.acked > len(r.frames)/2 {
		r.frames, r.acked = append([]byte(nil), r.frames[r.acked:]...), 0
	}
	r.charge()
}

func (r *resendBuffer) charge() {
	if change := cap(r.frames) - r.charged; change != 0 {
		r.budget.used.Add(int64(change))
		r.budget.broker.CountMemory(int64(change))
		r.charged += change
	}
}

// overflows reports whether the buffer is past a bound.
func (r *resendBuffer) overflows() bool {
	r.charge()
	size := len(r.frames) - r.acked
	return size > maxResendBytes || size > assuredResendBytes && r.budget.exceeded()
}

func (r *resendBuffer) all() iter.Seq2[frameKind, []byte] { return splitFrames(r.frames[r.acked:]) }

// forwarded returns the envelopes of the forwardedFrames.
func (r *resendBuffer) forwarded() (envelopes []stanza.Envelope) {
	for kind, element := range r.all() {
		if kind != forwardedFrame {
			continue
		}
		// Envelope.Wrap has made the tag, so it parses, and so do its addresses.
		e, _ := xmlstream.Parse(string(startTag(element)) + "/>")
		from, _ := stanza.ParseJID(e.Attr("from"))
		to, _ := stanza.ParseJID(e.Attr("to"))
		envelopes = append(envelopes, stanza.Envelope{Name: e.Name, ID: e.Attr("id"), From: from, To: to})
	}
	return envelopes
}
