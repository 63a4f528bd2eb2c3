package message

import (
	"bytes"

	"bridge/internal/binenc"
)

// The messages that a publisher sends in a burst mostly differ only in their bodies. So in a stream
// of messages, one whose envelope is that of the last has none. Nothing stores this encoding.

// A StreamWriter is Write for a StreamReader, which must be given all that it writes. The zero value begins a stream.
type StreamWriter struct{ envelope []byte }

// Write appends m without its id.
func (s *StreamWriter) Write(w *binenc.Writer, m *Message) {
	w.Bytes(m.Body)
	w.Flags(false)
	start := len(w.B)
	w.B = AppendEnvelope(w.B, m)
	if !bytes.Equal(w.B[start:], s.envelope) {
		s.envelope = append(s.envelope[:0], w.B[start:]...)
		return
	}
	w.B = w.B[:start-1]
	w.Flags(true)
}

// A StreamReader is Read for a StreamWriter.
type StreamReader struct{ envelope Message }

// Read returns the next message, sealed.
func (s *StreamReader) Read(r *binenc.Reader) *Message {
	m := readBody(r)
	var repeated bool
	r.Flags(&repeated)
	if !repeated {
		s.envelope = Message{}
		ReadEnvelope(r, &s.envelope)
	}
	s.envelope.copyTo(m, m.Body)
	m.routed = s.envelope.routed
	Seal(m)
	return m
}
