package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strconv"

	"bridge/internal/stompframe"
)

// stompPrefetch is ActiveMQ's default, asked of every server in both spellings.
const stompPrefetch = "1000"

// A stompClient speaks STOMP 1.2, in the frames of the broker and its links. No payload of a load holds a NUL, so
// each NUL ends a frame. A MESSAGE or a RECEIPT of the load is only skimmed; see BenchmarkReadDelivery.
type stompClient struct {
	confirmed bool   // sends ask for a receipt, and deliveries for an ack
	header    []byte // of a SEND, without its receipt
}

func (d *stompClient) open(c *conn) error {
	c.secure(c.target.host)
	d.confirmed = c.load.Window > 0
	connect := stompframe.Encode(stompframe.Opening, stompframe.Connect,
		"accept-version", "1.2", "host", "/", "heart-beat", "0,0", "login", c.target.user, "passcode", c.target.password)
	if _, err := c.request(connect, isReply(stompframe.Connected, "")); err != nil {
		return err
	}
	destination := "/" + c.target.path
	if !c.subscriber {
		d.header = stompframe.AppendHeader(stompframe.Start(nil, stompframe.Send), stompframe.V12, "destination", destination)
		d.header = stompframe.AppendHeader(d.header, stompframe.V12, "persistent", strconv.FormatBool(c.load.Durable))
		d.header = stompframe.AppendNumber(d.header, "content-length", int64(c.load.Size))
		return nil
	}
	mode, prefetch := "auto", ""
	if d.confirmed {
		mode, prefetch = "client-individual", stompPrefetch
	}
	subscribe := stompframe.Encode(stompframe.V12, stompframe.Subscribe, "id", "1", "receipt", "subscribed",
		"destination", destination, "ack", mode, "activemq.prefetchSize", prefetch, "prefetch-count", prefetch)
	_, err := c.request(subscribe, isReply(stompframe.Receipt, "subscribed"))
	return err
}

func (d *stompClient) appendMessage(b []byte, n int64, payload []byte) []byte {
	b = append(b, d.header...)
	if d.confirmed {
		b = append(strconv.AppendInt(append(b, "receipt:"...), n, 10), '\n')
	}
	return append(append(append(b, '\n'), payload...), 0)
}

func (d *stompClient) cut(data []byte) (int, error) { return bytes.IndexByte(data, 0) + 1, nil }

func (d *stompClient) read(c *conn, frame []byte) (event, error) {
	frame = bytes.TrimLeft(frame, "\r\n") // heart-beats
	switch {
	case bytes.HasPrefix(frame, []byte("RECEIPT")):
		return event{confirms: 1}, nil
	case bytes.HasPrefix(frame, []byte("ERROR")):
		return event{}, fmt.Errorf("the server sent the error %.300q", decodeSTOMP(frame).Get("message"))
	case !bytes.HasPrefix(frame, []byte("MESSAGE")):
		return event{}, nil
	}
	frame = frame[:len(frame)-1]
	if d.confirmed {
		_, rest, _ := bytes.Cut(frame, []byte("\nack:"))
		id, _, _ := bytes.Cut(rest, []byte("\n")) // still escaped
		c.answers = append(append(append(c.answers, "ACK\nid:"...), id...), "\n\n\x00"...)
	}
	// Nor does a payload hold a line end, so a whole one is found without reading the headers.
	if start := len(frame) - c.load.Size; start > 0 && frame[start-1] == '\n' {
		return event{payload: frame[start:]}, nil
	}
	return event{payload: frame[bytes.LastIndexByte(frame, '\n')+1:]}, nil
}

// close waits for its receipt, which tells that the server has taken every ack.
func (d *stompClient) close(_ context.Context, c *conn) {
	_, _ = c.request(stompframe.Encode(stompframe.V12, stompframe.Disconnect, "receipt", "last"), isReply(stompframe.Receipt, "last"))
}

func isReply(command stompframe.Command, receipt string) func([]byte) bool {
	return func(frame []byte) bool {
		f := decodeSTOMP(bytes.Clone(frame)) // the decoder unescapes in place
		return f.Command == command && f.Get("receipt-id") == receipt
	}
}

// decodeSTOMP returns as much of a frame as can be read.
func decodeSTOMP(frame []byte) *stompframe.Frame {
	decoder := stompframe.Decoder{Version: stompframe.V12}
	f, _ := decoder.Read((*frameSource)(&frame))
	return f
}

// A frameSource is a stompframe.Source with nothing more to come.
type frameSource []byte

func (s *frameSource) Buffered() []byte  { return *s }
func (s *frameSource) Discard(n int)     { *s = (*s)[n:] }
func (s *frameSource) AwaitFrame() error { return s.FillFrame(0) }

func (*frameSource) FillFrame(int) error { return io.ErrUnexpectedEOF }
func (*frameSource) Keep([]byte) bool    { return false }
