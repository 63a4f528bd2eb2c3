package codec

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	errShort   = malformed("it ends in the middle of a field")
	errSurplus = malformed("bytes follow its last field")
	errText    = malformed("a string is not UTF-8, or holds NUL")
	errZeroID  = violation("the packet identifier is 0")
)

// A decoder takes fields off a packet's body. After its first fault it yields zeros.
type decoder struct {
	rest []byte
	err  error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
	d.rest = nil
}

// end returns the first fault, which may be that something is left.
func (d *decoder) end() error {
	if len(d.rest) > 0 {
		d.fail(errSurplus)
	}
	return d.err
}

func (d *decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.fail(errShort)
		return nil
	}
	field := d.rest[:n]
	d.rest = d.rest[n:]
	return field
}

func (d *decoder) byte() byte {
	if b := d.take(1); b != nil {
		return b[0]
	}
	return 0
}

func (d *decoder) uint16() uint16 {
	if b := d.take(2); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (d *decoder) varint() int {
	value, size, err := readVarint(d.rest, V5)
	switch {
	case err != nil:
		d.fail(err)
	case size == 0:
		d.fail(errShort)
	default:
		d.rest = d.rest[size:]
	}
	return value
}

func (d *decoder) packetID() uint16 {
	id := d.uint16()
	if id == 0 {
		d.fail(errZeroID)
	}
	return id
}

func (d *decoder) data() []byte { return d.take(int(d.uint16())) }

func (d *decoder) text() []byte {
	b := d.data()
	if !isText(b) {
		d.fail(errText)
	}
	return b
}

func isText(b []byte) bool { return utf8.Valid(b) && bytes.IndexByte(b, 0) < 0 }

// Portable reports whether every client takes topic. A receiver may treat a control
// character or a noncharacter as malformed, so one such topic would disconnect them all.
func Portable(topic string) bool {
	for _, r := range topic {
		if r < ' ' || r > '~' && (unicode.IsControl(r) || unicode.Is(unicode.Noncharacter_Code_Point, r)) {
			return false
		}
	}
	return true
}

// asText makes another protocol's string fit for MQTT, except in its length.
func asText(s string) string {
	const replacement = string(utf8.RuneError)
	if utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 {
		return s
	}
	return strings.ReplaceAll(strings.ToValidUTF8(s, replacement), "\x00", replacement)
}

func appendField(b []byte, s string) []byte {
	return append(binary.BigEndian.AppendUint16(b, uint16(len(s))), s...)
}

func appendVarint(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func varintSize(n int) int { return (bits.Len(uint(n)|1) + 6) / 7 }
