package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"

	"bridge/amqp"
	"bridge/core"
	"bridge/internal/transport"
	"bridge/mapping"
)

const amqpPrefetch = 1000

// What an amqpClient must know of frames to skim them.
const (
	amqpPrefixBytes = 7 // the type, the channel and the size; one more byte ends a frame
	amqpMethodFrame = 1
	amqpBodyFrame   = 3

	amqpConnectionClose   = 10<<16 | 50
	amqpConnectionCloseOK = 10<<16 | 51
	amqpChannelClose      = 20<<16 | 40
	amqpDeleteOK          = 50<<16 | 41
	amqpReturn            = 60<<16 | 50
	amqpDeliver           = 60<<16 | 60
	amqpAck               = 60<<16 | 80
	amqpNack              = 60<<16 | 120
)

// An amqpClient speaks AMQP 0-9-1. A delivery or a confirm is only skimmed.
type amqpClient struct {
	remote *amqp.Remote
	to     core.Address
	head   []byte // a publish without its body

	settled uint64          // all publishes up to this one are confirmed,
	early   map[uint64]bool // and these too

	tag  uint64 // of the delivery that is arriving
	body []byte // what has come of it, if it has several frames
}

func (d *amqpClient) open(c *conn) (err error) {
	c.secure(c.target.host)
	if d.to, err = mapping.ParseDestination("/" + c.target.path); err != nil {
		return err
	}
	if _, err := io.WriteString(c, amqp.ProtocolHeader); err != nil {
		return err
	}
	reader := transport.NewReader(c.Conn)
	if d.remote, err = amqp.LogIn(c.Conn, reader, amqp.RemoteLogin{User: c.target.user, Password: c.target.password, Name: c.name}); err != nil {
		return err
	}
	if d.to.Queue {
		if err := d.remote.EnsureQueue(d.to.Name); err != nil {
			return err
		}
	}
	if err := d.remote.Prepare(!c.subscriber && c.load.Window > 0, amqpPrefetch); err != nil {
		return err
	}
	if !c.subscriber {
		return d.prepareHead(c)
	}
	if err := d.remote.Consume(d.to, c.name, c.load.Window == 0); err != nil {
		return err
	}
	c.buffer = bytes.Clone(reader.Buffered())
	c.unread = c.buffer
	return nil
}

func (d *amqpClient) prepareHead(c *conn) error {
	m := &core.Message{To: d.to, Body: make([]byte, c.load.Size)}
	if c.load.Durable {
		m.Guarantee = core.AtLeastOnce
	}
	frames, err := d.remote.Publish(m)
	d.head = bytes.Clone(bytes.TrimSuffix(frames, d.remote.AppendBody(nil, m.Body)))
	return err
}

func (d *amqpClient) appendMessage(b []byte, _ int64, payload []byte) []byte {
	return d.remote.AppendBody(append(b, d.head...), payload)
}

func (d *amqpClient) cut(data []byte) (int, error) {
	if len(data) < amqpPrefixBytes {
		return 0, nil
	}
	if size := uint64(binary.BigEndian.Uint32(data[3:])) + amqpPrefixBytes + 1; size <= uint64(len(data)) {
		return int(size), nil
	}
	return 0, nil
}

// amqpMethodOf returns 0 for a frame that is no method.
func amqpMethodOf(frame []byte) (method uint32, arguments []byte) {
	if frame[0] != amqpMethodFrame || len(frame) < amqpPrefixBytes+5 {
		return 0, nil
	}
	return binary.BigEndian.Uint32(frame[amqpPrefixBytes:]), frame[amqpPrefixBytes+4 : len(frame)-1]
}

func (d *amqpClient) read(c *conn, frame []byte) (event, error) {
	if frame[0] == amqpBodyFrame {
		return d.readBody(c, frame[amqpPrefixBytes:len(frame)-1]), nil
	}
	switch method, arguments := amqpMethodOf(frame); {
	case method == amqpDeliver && len(arguments) > 0 && len(arguments) > int(arguments[0])+8:
		d.tag = binary.BigEndian.Uint64(arguments[1+int(arguments[0]):])
	case method == amqpAck && len(arguments) == 9:
		return event{confirms: d.confirm(binary.BigEndian.Uint64(arguments), arguments[8] != 0)}, nil
	case method == amqpNack || method == amqpReturn:
		return event{}, errors.New("the server refused a message")
	case method == amqpChannelClose || method == amqpConnectionClose:
		return event{}, fmt.Errorf("the server sent the error %.300q", strings.TrimRight(string(arguments[min(3, len(arguments)):]), "\x00"))
	}
	return event{}, nil
}

// confirm returns how many publishes an ack is the first to confirm.
func (d *amqpClient) confirm(tag uint64, multiple bool) (n int) {
	if !multiple && tag > d.settled+1 {
		if d.early == nil {
			d.early = make(map[uint64]bool)
		}
		d.early[tag] = true
		return 1
	}
	for d.settled < tag || d.early[d.settled+1] {
		d.settled++
		if !d.early[d.settled] {
			n++
		}
		delete(d.early, d.settled)
	}
	return n
}

func (d *amqpClient) readBody(c *conn, piece []byte) event {
	if len(d.body) > 0 || len(piece) < c.load.Size {
		d.body = append(d.body, piece...)
		if len(d.body) < c.load.Size {
			return event{}
		}
		piece, d.body = d.body, d.body[:0]
	}
	if c.load.Window > 0 {
		c.answers = d.remote.AppendAck(c.answers, d.tag)
	}
	return event{payload: piece}
}

// close waits for its answer, which tells that the server has taken every ack.
func (d *amqpClient) close(_ context.Context, c *conn) {
	is := func(want uint32) func([]byte) bool {
		return func(frame []byte) bool {
			method, _ := amqpMethodOf(frame)
			return method == want
		}
	}
	if c.first && c.target.fresh && d.to.Queue {
		_, _ = c.request(d.remote.Delete(d.to.Name), is(amqpDeleteOK))
	}
	_, _ = c.request(d.remote.Close(), is(amqpConnectionCloseOK))
}
