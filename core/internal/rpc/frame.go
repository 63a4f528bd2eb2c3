package rpc

import (
	"bufio"
	"encoding/binary"
	"io"

	"bridge/internal/binenc"
)

// A frame is the length of its payload, its kind and a number, and then the payload.
const headerBytes = 4 + 1 + 8

// A Frame is one thing that is said. What Number counts depends on Kind.
type Frame struct {
	Kind    byte
	Number  uint64
	Payload []byte
}

// AppendFrame appends a frame whose payload is what fill appends, if fill is not nil.
func AppendFrame(w *binenc.Writer, kind byte, number uint64, fill func(*binenc.Writer)) {
	start := len(w.B)
	w.B = binary.BigEndian.AppendUint64(append(w.B, 0, 0, 0, 0, kind), number)
	if fill != nil {
		fill(w)
	}
	sealFrame(w.B[start:])
}

// sealFrame writes the length of a frame's payload.
func sealFrame(frame []byte) { binary.BigEndian.PutUint32(frame, uint32(len(frame)-headerBytes)) }

func hasHeader(frame []byte, kind byte, number uint64) bool {
	return frame[4] == kind && binary.BigEndian.Uint64(frame[5:]) == number
}

// readFrame returns the next frame, with a payload of its own.
func readFrame(in *bufio.Reader) (Frame, error) {
	header, err := in.Peek(headerBytes)
	if err != nil {
		return Frame{}, err
	}
	f := Frame{Kind: header[4], Number: binary.BigEndian.Uint64(header[5:]), Payload: make([]byte, binary.BigEndian.Uint32(header))}
	_, _ = in.Discard(headerBytes) // it is buffered
	_, err = io.ReadFull(in, f.Payload)
	return f, err
}

// arrived reports whether readFrame would not have to wait.
func arrived(in *bufio.Reader) bool {
	if in.Buffered() < headerBytes {
		return false
	}
	header, _ := in.Peek(headerBytes) // it is buffered
	return int64(in.Buffered()-headerBytes) >= int64(binary.BigEndian.Uint32(header))
}
