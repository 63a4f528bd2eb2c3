package amqp

import (
	"crypto/rand"
	"fmt"
	"strconv"

	"github.com/rabbitmq/amqp091-go"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

// LinkFrameMax is the frame_max that the reader of a Screen must ask for.
const LinkFrameMax = frameMax

// A Screen is what amqp091-go reads another broker through. The library would hold a body of any
// size, and would end every connection at the same message if it could not read that one's headers.
// So such a message reaches it as an empty stand-in, which the link can refuse by itself.
type Screen struct {
	c      *connection // It has no server, and only reads.
	limits func() *core.Limits
	mark   string // the app_id of a stand-in, which no sender can guess

	frame    []byte // what the library has yet to read
	consumed int    // the size that it had in the reader
	skipping bool   // the body frames that come are a stand-in's
}

// NewScreen returns a screen for a link with one channel that consumes.
func NewScreen(reader *transport.Reader, limits func() *core.Limits) *Screen {
	return &Screen{c: &connection{reader: reader, frameMax: frameMax}, limits: limits, mark: rand.Text()}
}

// Read implements io.Reader.
func (s *Screen) Read(p []byte) (int, error) {
	for len(s.frame) == 0 {
		if err := s.nextFrame(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.frame)
	s.frame = s.frame[n:]
	return n, nil
}

func (s *Screen) nextFrame() error {
	s.c.reader.Discard(s.consumed)
	s.consumed = 0
	prefix, err := s.c.readPrefix()
	if err != nil {
		return err
	}
	payload, err := s.c.peekPayload(prefix)
	if err != nil {
		return err
	}
	s.consumed = codec.FrameOverhead + len(payload)
	switch {
	case prefix.Type == codec.HeaderFrame:
		s.frame, err = s.screenHeader(prefix.Channel, payload)
	case prefix.Type != codec.BodyFrame || !s.skipping:
		s.frame = s.c.reader.Buffered()[:s.consumed]
	}
	return err
}

func (s *Screen) screenHeader(channel uint16, payload []byte) ([]byte, error) {
	size, encoded, err := codec.SplitHeader(payload)
	if err != nil {
		return nil, err
	}
	var p codec.Properties
	tooLarge := size > uint64(largestBody(s.limits()))
	s.skipping = tooLarge || p.Parse(string(encoded)) != nil
	if s.skipping {
		p = codec.Properties{AppID: s.mark}
		if tooLarge {
			p.MessageID = strconv.FormatUint(size, 10)
		}
		p.MarkPresent()
		size = 0
	}
	p.Headers = p.Headers.Respelled() // The library does not know py-amqp's tag for a large number.
	return new(codec.Writer).Header(channel, int(size)).Properties(&p).End(), nil
}

// Message returns a delivery's message, with its routing key for its topic. With an
// error, it has only that address. Unlike Read, it may be called from any goroutine.
func (s *Screen) Message(d *amqp091.Delivery) (*core.Message, error) {
	m, err := messageOf(d)
	switch {
	case d.AppId != s.mark:
		return m, err
	case d.MessageId == "":
		err = fmt.Errorf("%w properties: %w", core.ErrInvalid, codec.ErrMalformed)
	default:
		err = fmt.Errorf("%w: the message's size is %s, and limits.message_size is %d", core.ErrTooLarge, d.MessageId, largestBody(s.limits()))
	}
	return &core.Message{To: m.To}, err
}
