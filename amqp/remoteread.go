package amqp

import (
	"errors"
	"fmt"
	"io"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// An EventKind says what a remote has sent.
type EventKind uint8

// The kinds.
const (
	Delivered EventKind = iota + 1
	Returned            // a message for a queue that does not exist; its Confirmed follows
	Confirmed
	Nacked
	Done // the answer to Consume or Delete
)

// An Event is something that a remote has sent.
type Event struct {
	Kind     EventKind
	Tag      uint64 // a delivery's, or the number of a publish
	Multiple bool   // all publishes up to Tag are meant
	Consumer string

	// Message has its routing key for its address: as a topic if it was Delivered, and as a queue if it was Returned.
	Message   *core.Message
	Malformed error // why Message lacks its body or its properties
}

// Read waits for the next event. It keeps no body of more than largest bytes, unless that is 0.
func (r *Remote) Read(largest int64) (Event, error) {
	for {
		a, err := r.readAnswer()
		if err != nil {
			return Event{}, err
		}
		e := Event{Tag: a.Tag, Multiple: a.Multiple, Consumer: a.Consumer}
		switch a.Method {
		case codec.BasicDeliver:
			e.Kind = Delivered
			err = r.readContent(&e, a, r.c.namespace.Topic(a.Key), largest)
		case codec.BasicReturn:
			e.Kind = Returned
			err = r.readContent(&e, a, r.c.namespace.Queue(a.Key), largest)
		case codec.BasicAck:
			e.Kind = Confirmed
		case codec.BasicNack:
			e.Kind = Nacked
		case codec.BasicConsumeOK, codec.QueueDeleteOK:
			e.Kind = Done
		case codec.BasicCancel:
			err = errors.New("the remote has deleted a queue that is being consumed")
		case codec.ConnectionCloseOK:
			err = io.EOF
		default:
			continue
		}
		return e, err
	}
}

// readFrame passes over heartbeats, and gives take the payload of the next frame, which must be of that type.
func (r *Remote) readFrame(want codec.FrameType, take func(payload []byte) error) error {
	for {
		prefix, err := r.c.readPrefix()
		if err != nil {
			return err
		}
		payload, err := r.c.peekPayload(prefix)
		switch {
		case err != nil:
			return err
		case prefix.Type == want:
			err = take(payload)
		case prefix.Type != codec.HeartbeatFrame:
			return raise(unexpectedFrame, "the remote sent a frame of type %d, where one of type %d is due", prefix.Type, want)
		}
		r.c.reader.Discard(codec.FrameOverhead + len(payload))
		if prefix.Type == want {
			return err
		}
	}
}

// readAnswer fails with a *RemoteError if the method closes the channel or the connection.
func (r *Remote) readAnswer() (a codec.Answer, err error) {
	err = r.readFrame(codec.MethodFrame, func(payload []byte) (err error) {
		a, err = codec.ParseAnswer(string(payload))
		return err
	})
	if err == nil && (a.Method == codec.ChannelClose || a.Method == codec.ConnectionClose) {
		err = &RemoteError{Code: int(a.Code), Text: codec.TextOf(a.Text), OfChannel: a.Method == codec.ChannelClose}
	}
	return a, err
}

func (r *Remote) readContent(e *Event, a codec.Answer, to core.Address, largest int64) error {
	var left uint64
	var properties string
	err := r.readFrame(codec.HeaderFrame, func(payload []byte) error {
		size, encoded, err := codec.SplitHeader(payload)
		left, properties = size, string(encoded)
		return err
	})
	if largest > 0 && left > uint64(largest) {
		e.Malformed = fmt.Errorf("%w: the message's size is %d, and limits.message_size is %d", core.ErrTooLarge, left, largest)
	}
	e.Message = &core.Message{To: to}
	for err == nil && left > 0 {
		err = r.readFrame(codec.BodyFrame, func(piece []byte) error {
			if uint64(len(piece)) > left {
				return errLongBody
			}
			left -= uint64(len(piece))
			if e.Malformed == nil {
				e.Message.Body = append(e.Message.Body, piece...)
			}
			return nil
		})
	}
	if err != nil || e.Malformed != nil {
		return err
	}
	var p codec.Properties
	t, malformed := newTemplate(&p, &core.Via{Exchange: r.c.namespace.Name(a.Exchange), Key: a.Key, Properties: properties})
	if malformed != nil {
		e.Malformed = fmt.Errorf("%w properties: %w", core.ErrInvalid, malformed)
		return nil
	}
	if to := r.c.replyAddress(p.ReplyTo); to.Check() == nil {
		t.replyTo = to
	}
	t.fill(e.Message)
	return nil
}
