package xmlstream

import (
	"bytes"
	"math"
	"net"

	"bridge/internal/transport"
)

// Limits bound one stanza. Zero means no limit.
type Limits struct{ Size, Depth int64 }

// A Reader reads the elements of a stream.
type Reader struct {
	*transport.Reader

	scope *binding // what the stream's header declares
	scan  scanner
}

// NewReader returns a reader of conn.
func NewReader(conn net.Conn) *Reader { return &Reader{Reader: transport.NewReader(conn)} }

// Header reads the start tag that opens a stream, or opens it again.
func (r *Reader) Header(limits Limits) (*Element, error) {
	n, err := r.frame(limits, true)
	if err == nil && r.Buffered()[1] == '?' {
		if !bytes.HasPrefix(r.Buffered(), []byte("<?xml ")) {
			return nil, restricted("a processing instruction")
		}
		r.Discard(n)
		n, err = r.frame(limits, true)
	}
	if err != nil {
		return nil, err
	}
	header, err := parseStart(string(r.Buffered()[:n]), nil, 0)
	if err != nil {
		return nil, err
	}
	r.Discard(n)
	r.scope = header.scope
	return header, nil
}

// Next reads one element of the stream. What is wrong with the input is a *StreamError.
func (r *Reader) Next(limits Limits) (*Element, error) {
	n, err := r.frame(limits, false)
	if err != nil {
		return nil, err
	}
	if err := r.Reserve(3 * n); err != nil { // for its bytes, its text, and the message in it
		return nil, err
	}
	e, err := parse(string(r.Buffered()[:n]), r.scope)
	if err == nil {
		r.Discard(n)
	}
	return e, err
}

// Skip reads past the element that Next refused, without holding it in memory.
// It returns the element's start tag, or nil if that is at fault.
func (r *Reader) Skip() (*Element, error) {
	var start *Element
	r.scan = scanner{oneTag: true}
	if done, _ := r.scan.advance(r.Buffered()); done {
		if e, err := parseStart(string(r.Buffered()[:r.scan.at]), r.scope, 1); err == nil {
			start = e
		}
	}
	for r.scan = (scanner{}); ; r.scan.at = 0 {
		done, err := r.scan.advance(r.Buffered())
		r.Discard(r.scan.at)
		if done || err != nil {
			return start, err
		}
		if err := r.Fill(); err != nil {
			return nil, err
		}
	}
}

// frame waits until a whole element, or one tag, is buffered, and returns its length.
func (r *Reader) frame(limits Limits, oneTag bool) (int, error) {
	if err := r.skipSpace(); err != nil {
		return 0, err
	}
	r.scan = scanner{oneTag: oneTag, maxDepth: limits.Depth}
	for {
		done, err := r.scan.advance(r.Buffered())
		switch {
		case err != nil:
			return 0, err
		case limits.Size > 0 && int64(r.scan.at) > limits.Size:
			return 0, overLimit("the stanza is larger than %d bytes", limits.Size)
		case done:
			return r.scan.at, nil
		}
		if err := r.FillFrame(int(min(limits.Size, math.MaxInt32-1)) + 1); err != nil {
			return 0, err
		}
	}
}

// skipSpace drops the whitespace that keeps a stream alive.
func (r *Reader) skipSpace() error {
	for {
		rest := bytes.TrimLeft(r.Buffered(), whitespace)
		r.Discard(len(r.Buffered()) - len(rest))
		if len(rest) > 0 {
			if rest[0] != '<' {
				return malformed("text stands outside any stanza")
			}
			return nil
		}
		if err := r.Fill(); err != nil {
			return err
		}
	}
}

// A scanner finds the end of an element. It goes on where it stopped, so an
// element that arrives in many pieces is still read only once.
type scanner struct {
	oneTag   bool
	maxDepth int64

	at    int
	depth int64
	state scanState
	quote byte
}

type scanState uint8

const (
	inText scanState = iota
	inStartTag
	inEndTag
	inValue
	inCDATA
)

// advance scans on, and reports whether the element ends at s.at.
func (s *scanner) advance(data []byte) (done bool, err error) {
	for more := true; more && !done && err == nil; {
		switch s.state {
		case inText:
			more = s.find(data, '<')
			if more {
				more, err = s.open(data[s.at:])
			}
		case inStartTag:
			more, done = s.startTag(data)
		case inEndTag:
			more = s.find(data, '>')
			if more {
				s.at, s.depth, s.state = s.at+1, s.depth-1, inText
				done = s.depth == 0
			}
		case inValue:
			more = s.find(data, s.quote)
			if more {
				s.at, s.state = s.at+1, inStartTag
			}
		case inCDATA:
			i := bytes.Index(data[s.at:], []byte(cdataEnd))
			more = i >= 0
			if more {
				s.at, s.state = s.at+i+len(cdataEnd), inText
			} else {
				s.at = max(s.at, len(data)-len(cdataEnd))
			}
		}
	}
	return done, err
}

// find moves to the next b, or else to the end.
func (s *scanner) find(data []byte, b byte) bool {
	i := bytes.IndexByte(data[s.at:], b)
	s.at += i
	if i < 0 {
		s.at = len(data)
	}
	return i >= 0
}

// open enters the markup that rest starts with, once enough of it has arrived.
func (s *scanner) open(rest []byte) (entered bool, err error) {
	switch {
	case len(rest) < 2:
		return false, nil
	case rest[1] == '/' && s.depth == 0:
		return false, ErrClosed
	case rest[1] == '/':
		s.state = inEndTag
	case rest[1] == '?' && !s.oneTag:
		return false, restricted("a processing instruction")
	case rest[1] != '!':
		s.depth++
		if s.maxDepth > 0 && s.depth > s.maxDepth {
			return false, overLimit("elements nest more than %d deep", s.maxDepth)
		}
		s.state = inStartTag
	case s.depth == 0 || !bytes.HasPrefix([]byte(cdataStart), rest[:min(len(rest), len(cdataStart))]):
		return false, restricted("a comment or a DTD")
	case len(rest) < len(cdataStart):
		return false, nil
	default:
		s.state = inCDATA
	}
	return true, nil
}

func (s *scanner) startTag(data []byte) (more, done bool) {
	for ; s.at < len(data); s.at++ {
		switch b := data[s.at]; {
		case b == '\'' || b == '"':
			s.at, s.state, s.quote = s.at+1, inValue, b
			return true, false
		case b == '/' && s.at+1 == len(data):
			return false, false // it may be the start of />
		case b == '/' && data[s.at+1] == '>':
			s.depth--
		case b == '>':
			s.at, s.state = s.at+1, inText
			return true, s.depth == 0 || s.oneTag
		}
	}
	return false, false
}
