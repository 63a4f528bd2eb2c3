// Package codec reads the packets that an MQTT client sends and writes those of a server.
//
// It decodes in place, and strictly: an error wraps the packets.Code that the
// specification names for the fault. The decoders are ours because those of package
// packets let many faults through, and PUBLISH and its acks because of their speed.
package codec

import (
	"fmt"

	"github.com/mochi-mqtt/server/v2/packets"
)

// A Version is a protocol level.
type Version byte

// The versions of MQTT.
const (
	V31  Version = 3
	V311 Version = 4
	V5   Version = 5
)

const (
	// MaxPacketSize is the size of the largest packet that can be written.
	MaxPacketSize = 1 + maxVarintBytes + maxVarint

	maxVarint      = 1<<28 - 1
	maxVarintBytes = 4
	maxFieldBytes  = 1<<16 - 1

	flagRetain = 0x01
	flagQoS1   = 0x02
	flagDup    = 0x08
)

// A Header is a packet's fixed header.
type Header struct {
	First byte // type and flags
	Body  int  // where the body starts
	Size  int  // of the whole packet; 0 if the header is not complete yet
}

// Type returns the packet's type.
func (h Header) Type() byte { return h.First >> 4 }

// ReadHeader reads the header at the start of b.
func ReadHeader(b []byte, v Version) (Header, error) {
	if len(b) < 2 {
		return Header{}, nil
	}
	if b[1] < 0x80 {
		return Header{b[0], 2, 2 + int(b[1])}, nil
	}
	length, n, err := readVarint(b[1:], v)
	if n == 0 {
		return Header{}, err
	}
	return Header{b[0], 1 + n, 1 + n + length}, nil
}

// CheckFlags reports reserved flags that are wrong. Those of PUBLISH are not reserved.
func (h Header) CheckFlags(v Version) error {
	flags, want := h.First&0x0f, byte(0)
	if t := h.Type(); t == packets.Pubrel || t == packets.Subscribe || t == packets.Unsubscribe {
		want = flagQoS1
		if v == V31 {
			flags &^= flagDup // it marks a repeated packet
		}
	}
	if flags != want {
		return malformed("a reserved flag of the fixed header is wrong")
	}
	return nil
}

// readVarint returns a variable byte integer and its size, which is 0 if b ends before it does.
func readVarint(b []byte, v Version) (value, size int, err error) {
	for i, digit := range b {
		value |= int(digit&0x7f) << (7 * i)
		switch {
		case digit == 0 && i > 0 && v == V5:
			return 0, 0, malformed("a variable byte integer is longer than it needs to be")
		case digit < 0x80:
			return value, i + 1, nil
		case i == maxVarintBytes-1:
			return 0, 0, malformed("a variable byte integer is longer than four bytes")
		}
	}
	return 0, 0, nil
}

func malformed(what string) error { return fmt.Errorf("%w: %s", packets.ErrMalformedPacket, what) }

func violation(what string) error { return fmt.Errorf("%w: %s", packets.ErrProtocolViolation, what) }
