// Package binenc holds the fields of which the store's records are made, and those that partitions send each other.
package binenc

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed means that a field did not fit in what was left.
var ErrMalformed = errors.New("malformed data")

// A Writer appends fields to B.
type Writer struct{ B []byte }

// Byte appends one byte.
func (w *Writer) Byte(v byte) { w.B = append(w.B, v) }

// Uint appends a varint.
func (w *Writer) Uint(v uint64) { w.B = binary.AppendUvarint(w.B, v) }

// Int appends a signed varint.
func (w *Writer) Int(v int64) { w.B = binary.AppendVarint(w.B, v) }

// Count appends the number of items that follow.
func (w *Writer) Count(n int) { w.Uint(uint64(n)) }

// Text appends any bytes, after their length.
func (w *Writer) Text(s string) {
	w.Count(len(s))
	w.B = append(w.B, s...)
}

// Bytes is Text for a slice.
func (w *Writer) Bytes(b []byte) {
	w.Count(len(b))
	w.B = append(w.B, b...)
}

// Flags appends up to eight flags as one byte, the first in its lowest bit.
func (w *Writer) Flags(flags ...bool) {
	var bits byte
	for i, set := range flags {
		if set {
			bits |= 1 << i
		}
	}
	w.Byte(bits)
}

// A Reader takes what a Writer appended. After the first field that does not fit, it returns zeros.
type Reader struct {
	rest []byte
	err  error
}

// NewReader returns a reader of b.
func NewReader(b []byte) *Reader { return &Reader{rest: b} }

// Err returns ErrMalformed once a field has not fitted.
func (r *Reader) Err() error { return r.err }

// More reports whether anything is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Rest returns all that is left.
func (r *Reader) Rest() []byte { return r.Take(uint64(len(r.rest))) }

// Take returns the next n bytes, as a part of the reader's own slice.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.err = nil, ErrMalformed
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Byte takes one byte.
func (r *Reader) Byte() byte {
	if b := r.Take(1); b != nil {
		return b[0]
	}
	return 0
}

// Uint takes a varint.
func (r *Reader) Uint() uint64 {
	if len(r.rest) > 0 && r.rest[0] < 0x80 { // Most are one byte.
		v := r.rest[0]
		r.rest = r.rest[1:]
		return uint64(v)
	}
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.err = nil, ErrMalformed
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Int takes a signed varint.
func (r *Reader) Int() int64 {
	zigzag := r.Uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Count takes the number of items that follow, each of at least one byte.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.rest, r.err = nil, ErrMalformed
		return 0
	}
	return int(n)
}

// Bytes is Take, after a length.
func (r *Reader) Bytes() []byte { return r.Take(r.Uint()) }

// Text is Bytes as a string.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Flags takes one byte of flags.
func (r *Reader) Flags(flags ...*bool) {
	bits := r.Byte()
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
}
