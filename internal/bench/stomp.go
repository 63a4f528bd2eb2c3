package bench

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
)

// stompPrefetch is ActiveMQ's default, asked of every server in both spellings.
const stompPrefetch = "activemq.prefetchSize:1000\nprefetch-count:1000\n"

var stompEscapes = strings.NewReplacer(`\`, `\\`, ":", `\c`)

// A stompClient speaks STOMP 1.2. No payload of a load holds a NUL, so each NUL ends a frame.
type stompClient struct {
	confirmed bool   // sends ask for a receipt, and deliveries for an ack
	header    []byte // of a SEND, without its receipt
}

func (d *stompClient) open(c *conn) error {
	c.secure(c.target.host)
	d.confirmed = c.load.Window > 0
	connect := "CONNECT\naccept-version:1.2\nhost:/\nheart-beat:0,0\n"
	if c.target.user != "" {
		connect += fmt.Sprintf("login:%s\npasscode:%s\n", c.target.user, c.target.password)
	}
	if _, err := c.request([]byte(connect+"\n\x00"), isCommand("CONNECTED")); err != nil {
		return err
	}
	destination := "destination:/" + stompEscapes.Replace(c.target.path) + "\n"
	if !c.subscriber {
		d.header = fmt.Appendf(nil, "SEND\n%spersistent:%t\ncontent-length:%d\n", destination, c.load.Durable, c.load.Size)
		return nil
	}
	mode := "ack:auto\n"
	if d.confirmed {
		mode = "ack:client-individual\n" + stompPrefetch
	}
	_, err := c.request([]byte("SUBSCRIBE\nid:1\nreceipt:subscribed\n"+destination+mode+"\n\x00"), isCommand("RECEIPT"))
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
	frame = trimHeartbeats(frame[:len(frame)-1])
	switch {
	case bytes.HasPrefix(frame, []byte("RECEIPT")):
		return event{confirms: true}, nil
	case bytes.HasPrefix(frame, []byte("ERROR")):
		return event{}, fmt.Errorf("the server sent the error %.300q", stompHeader(frame, "\nmessage:"))
	case !bytes.HasPrefix(frame, []byte("MESSAGE")):
		return event{}, nil
	}
	if d.confirmed {
		c.answers = append(append(append(c.answers, "ACK\nid:"...), stompHeader(frame, "\nack:")...), "\n\n\x00"...)
	}
	// Nor does a payload hold a line end, so a whole one is found without reading the headers.
	if start := len(frame) - c.load.Size; start > 0 && frame[start-1] == '\n' {
		return event{payload: frame[start:]}, nil
	}
	return event{payload: frame[bytes.LastIndexByte(frame, '\n')+1:]}, nil
}

// close waits for its receipt, which tells that the server has taken every ack.
func (d *stompClient) close(_ context.Context, c *conn) {
	_, _ = c.request([]byte("DISCONNECT\nreceipt:goodbye\n\n\x00"), func(frame []byte) bool {
		return string(stompHeader(frame, "\nreceipt-id:")) == "goodbye"
	})
}

// stompHeader returns what follows prefix on its line, still escaped.
func stompHeader(frame []byte, prefix string) []byte {
	_, rest, _ := bytes.Cut(frame, []byte(prefix))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return bytes.TrimSuffix(value, []byte("\r"))
}

func trimHeartbeats(frame []byte) []byte {
	for len(frame) > 0 && (frame[0] == '\n' || frame[0] == '\r') {
		frame = frame[1:]
	}
	return frame
}

func isCommand(command string) func([]byte) bool {
	return func(frame []byte) bool { return bytes.HasPrefix(trimHeartbeats(frame), []byte(command)) }
}
