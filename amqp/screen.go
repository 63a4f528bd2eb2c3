package amqp

import (
	"fmt"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

// LinkFrameMax is the frame_max that the reader of a Screen must ask for.
const LinkFrameMax = frameMax

// A Screen is what amqp091-go reads another broker through. The library would hold a body of any size,
// and would end every connection at the same message if it could not read that one's properties. So such
// a message reaches it in pieces: each frame of its body is a delivery, and all have the same tag.
type Screen struct {
	c       *connection // It has no server, and only reads.
	limits  func() *core.Limits
	reserve func(bytes int64) *core.Allowance

	frames   []byte // what the library has yet to read
	consumed int    // the size of the frame that is still in the reader

	deliver    []byte     // the last method, if it is basic.deliver
	tag        uint64     // and its delivery's
	left       uint64     // of the body, if that goes in pieces or is large
	large      *largeBody // the one that is being read
	properties []byte
	started    bool // a piece has used up the remote's own basic.deliver

	mu      sync.Mutex
	refused map[uint64]*refusedMessage // by tag, until Message has seen the last piece
	bodies  map[uint64]*largeBody      // likewise
	closed  bool
}

type refusedMessage struct {
	why          error
	size, offset uint64
}

// A Piece says which part of its body a message holds.
type Piece struct {
	Offset int
	Last   bool

	// Allowance is set if the body is large. Release it once the message is on its way into the core.
	Allowance *core.Allowance
}

// NewScreen returns a screen for a connection on which one channel consumes. Read calls reserve
// for the memory of each large body. If that returns nil, the library never hears of the message.
func NewScreen(reader *transport.Reader, limits func() *core.Limits, reserve func(bytes int64) *core.Allowance) *Screen {
	return &Screen{
		c: &connection{reader: reader, frameMax: frameMax}, limits: limits, reserve: reserve,
		refused: map[uint64]*refusedMessage{}, bodies: map[uint64]*largeBody{},
	}
}

// Read implements io.Reader.
func (s *Screen) Read(p []byte) (int, error) {
	for len(s.frames) == 0 {
		next := s.nextFrame
		if s.ReadsLargeBody() {
			next = s.nextFrameOfLargeBody
		}
		if err := next(); err != nil {
			return 0, err
		}
	}
	n := copy(p, s.frames)
	s.frames = s.frames[n:]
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
	s.frames = s.c.reader.Buffered()[:s.consumed]
	switch {
	case prefix.Type == codec.MethodFrame && prefix.Channel != 0:
		s.deliver = s.deliver[:0]
		if tag, ok := codec.DeliveryTag(payload); ok {
			s.deliver, s.tag = append(s.deliver, s.frames...), tag
		}
	case prefix.Type == codec.HeaderFrame && s.left > 0:
		err = raise(unexpectedFrame, "a content header comes in the middle of a body")
	case prefix.Type == codec.HeaderFrame && len(s.deliver) > 0:
		s.frames, err = s.screenHeader(prefix.Channel, payload)
	case prefix.Type == codec.BodyFrame && s.left > 0:
		s.frames, err = s.piece(prefix.Channel, payload)
	}
	return err
}

// screenHeader returns nothing if the message goes in pieces, or is large.
func (s *Screen) screenHeader(channel uint16, payload []byte) ([]byte, error) {
	size, encoded, err := codec.SplitHeader(payload)
	if err != nil {
		return nil, err
	}
	var p codec.Properties
	var why error
	if err := p.Parse(string(encoded)); err != nil {
		p, why = codec.Properties{}, fmt.Errorf("%w properties: %w", core.ErrInvalid, err)
	} else {
		why = checkSize(size, s.limits())
	}
	p.Headers = p.Headers.Respelled() // The library does not know py-amqp's tag for a large number.
	s.properties = (&codec.Writer{B: s.properties[:0]}).Properties(&p).B
	if why != nil {
		s.mu.Lock()
		s.refused[s.tag] = &refusedMessage{why: why, size: size}
		s.mu.Unlock()
		s.left, s.started = size, false
	} else if size > transport.LargeBytes {
		s.beginLargeBody(size)
	}
	if s.left > 0 {
		return nil, nil
	}
	return s.appendHeader(nil, channel, int(size)), nil
}

func (s *Screen) appendHeader(b []byte, channel uint16, size int) []byte {
	w := codec.Writer{B: b}
	w.Header(channel, size)
	w.B = append(w.B, s.properties...)
	return w.End()
}

func (s *Screen) piece(channel uint16, body []byte) (frames []byte, err error) {
	if uint64(len(body)) > s.left {
		return nil, errLongBody
	}
	s.left -= uint64(len(body))
	if s.large != nil {
		return s.gather(channel, body), nil
	}
	if s.started {
		frames = append(frames, s.deliver...)
	}
	s.started = true
	return s.c.appendBodyFrames(s.appendHeader(frames, channel, len(body)), channel, body), nil
}

// Message returns a delivery's message, with its routing key for its topic. With an error,
// this broker can never accept that. Unlike Read, it may be called from any goroutine.
func (s *Screen) Message(d *amqp091.Delivery) (*core.Message, Piece, error) {
	m, err := messageOf(d)
	s.mu.Lock()
	defer s.mu.Unlock()
	if body := s.bodies[d.DeliveryTag]; body != nil {
		delete(s.bodies, d.DeliveryTag)
		m.Body = body.bytes
		return m, Piece{Last: true, Allowance: body.allowance}, err
	}
	r := s.refused[d.DeliveryTag]
	if r == nil {
		return m, Piece{Last: true}, err
	}
	piece := Piece{Offset: int(r.offset)}
	r.offset += uint64(len(d.Body))
	piece.Last = r.offset == r.size
	if piece.Last {
		delete(s.refused, d.DeliveryTag)
	}
	return m, piece, r.why
}
