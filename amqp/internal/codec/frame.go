// Package codec reads and writes the frames of AMQP 0-9-1, with the field types and the extensions
// of RabbitMQ. What it reads are parts of the string that it was given, and it writes by appending.
package codec

import (
	"encoding/binary"
	"errors"
)

// ProtocolHeader is what a client sends first.
const ProtocolHeader = "AMQP\x00\x00\x09\x01"

// A FrameType says what a frame holds.
type FrameType byte

// The types of frame.
const (
	MethodFrame    FrameType = 1
	HeaderFrame    FrameType = 2 // a message's size and properties
	BodyFrame      FrameType = 3
	HeartbeatFrame FrameType = 8
)

// A frame is a prefix, a payload and FrameEnd.
const (
	PrefixBytes   = 7
	FrameOverhead = PrefixBytes + 1
	FrameEnd      = 0xCE
)

// ErrMalformed means that a payload does not have the fields that it should.
var ErrMalformed = errors.New("malformed frame")

// A Prefix is the start of a frame.
type Prefix struct {
	Type    FrameType
	Channel uint16
	Size    uint32 // of the payload
}

// ParsePrefix reads the first PrefixBytes of b.
func ParsePrefix(b []byte) Prefix {
	return Prefix{FrameType(b[0]), binary.BigEndian.Uint16(b[1:]), binary.BigEndian.Uint32(b[3:])}
}

// AppendPrefix appends the start of a frame.
func AppendPrefix(b []byte, p Prefix) []byte {
	b = binary.BigEndian.AppendUint16(append(b, byte(p.Type)), p.Channel)
	return binary.BigEndian.AppendUint32(b, p.Size)
}

// Heartbeat returns a heartbeat frame.
func Heartbeat() []byte { return append(AppendPrefix(nil, Prefix{Type: HeartbeatFrame}), FrameEnd) }
