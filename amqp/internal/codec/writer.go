package codec

import (
	"encoding/binary"
	"math"
)

// A Writer appends frames to B.
type Writer struct {
	B []byte
	// TooLong says that a short string had more than 255 bytes, and was cut.
	TooLong bool

	frame int // where the open frame starts
}

// Method opens a method frame.
func (w *Writer) Method(channel uint16, m Method) *Writer {
	return w.open(MethodFrame, channel).Long(uint32(m))
}

func (w *Writer) open(t FrameType, channel uint16) *Writer {
	w.frame = len(w.B)
	w.B = AppendPrefix(w.B, Prefix{Type: t, Channel: channel})
	return w
}

// End closes the open frame, and returns all that has been written.
func (w *Writer) End() []byte {
	w.EndLong(w.frame + PrefixBytes)
	w.B = append(w.B, FrameEnd)
	return w.B
}

// Octet appends 8 bits.
func (w *Writer) Octet(n uint8) *Writer {
	w.B = append(w.B, n)
	return w
}

// Bit appends a flag that has no other beside it.
func (w *Writer) Bit(set bool) *Writer {
	if set {
		return w.Octet(1)
	}
	return w.Octet(0)
}

// Short appends 16 bits.
func (w *Writer) Short(n uint16) *Writer {
	w.B = binary.BigEndian.AppendUint16(w.B, n)
	return w
}

// Long appends 32 bits.
func (w *Writer) Long(n uint32) *Writer {
	w.B = binary.BigEndian.AppendUint32(w.B, n)
	return w
}

// Count is Long for a number that may not fit.
func (w *Writer) Count(n int64) *Writer { return w.Long(uint32(min(n, math.MaxUint32))) }

// LongLong appends 64 bits.
func (w *Writer) LongLong(n uint64) *Writer {
	w.B = binary.BigEndian.AppendUint64(w.B, n)
	return w
}

// ShortString appends up to 255 bytes, after their length.
func (w *Writer) ShortString(s string) *Writer {
	start := w.BeginShort()
	w.B = append(w.B, s...)
	return w.EndShort(start)
}

// BeginShort opens a short string whose bytes the caller appends.
func (w *Writer) BeginShort() (start int) { return len(w.Octet(0).B) }

// EndShort closes what BeginShort opened.
func (w *Writer) EndShort(start int) *Writer {
	if len(w.B)-start > math.MaxUint8 {
		w.B, w.TooLong = w.B[:start+math.MaxUint8], true
	}
	w.B[start-1] = byte(len(w.B) - start)
	return w
}

// LongString appends any bytes, after their length.
func (w *Writer) LongString(s string) *Writer {
	w.Long(uint32(len(s)))
	w.B = append(w.B, s...)
	return w
}

// BeginLong opens a table or an array.
func (w *Writer) BeginLong() (start int) { return len(w.Long(0).B) }

// EndLong closes what BeginLong opened.
func (w *Writer) EndLong(start int) {
	binary.BigEndian.PutUint32(w.B[start-4:], uint32(len(w.B)-start))
}

// Field starts a field of a table. Its value follows.
func (w *Writer) Field(name string, t FieldType) *Writer { return w.ShortString(name).Octet(byte(t)) }

// Text appends a field of a table that is a string.
func (w *Writer) Text(name, value string) { w.Field(name, String).LongString(value) }

// Copy appends a field that was read from another table.
func (w *Writer) Copy(name string, v Value) { w.ShortString(name).Value(v) }

// Value appends a value with its type, as an array has it.
func (w *Writer) Value(v Value) {
	w.Octet(byte(v.Type))
	if v.Type.size() == variable {
		w.LongString(v.Data)
	} else {
		w.B = append(w.B, v.Data...)
	}
}
