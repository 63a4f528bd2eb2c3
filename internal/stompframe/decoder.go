package stompframe

import (
	"bytes"
	"fmt"
	"math"

	"bridge/core"
)

const (
	longestCommand = len("UNSUBSCRIBE\r")
	// A frame has headers that are not its message's, so the limits on a message leave room for these.
	spareHeaders     = 32
	spareHeaderBytes = 4 << 10
	usualHeaders     = 32 // an idle decoder keeps room for no more
)

// A Source is a connection's bytes, as transport.Reader holds them.
type Source interface {
	Buffered() []byte
	Discard(n int)
	AwaitFrame() error
	FillFrame(size int) error
	Keep(body []byte) bool
}

// A Decoder parses frames in place. However they are cut up on the way, it
// looks at each byte a fixed number of times. The zero Decoder is ready.
type Decoder struct {
	Version Version
	Limits  *core.Limits // nil means none

	frame Frame
}

// Read waits for the next frame, and skips heart-beats. The frame is valid until
// the next call. A bad one gives an error that wraps core.ErrInvalid or
// core.ErrTooLarge; the frame then holds the headers that could be read.
func (d *Decoder) Read(src Source) (*Frame, error) {
	err := d.read(src)
	return &d.frame, err
}

func (d *Decoder) read(src Source) error {
	if err := d.skipHeartBeats(src); err != nil {
		return err
	}
	head, err := d.parseHead(src.Buffered())
	if head == 0 && err == nil {
		if err = d.awaitHead(src); err == nil {
			head, err = d.parseHead(src.Buffered())
		}
	}
	if err != nil {
		return err
	}
	end, waited, err := d.awaitBody(src, head)
	if waited {
		_, _ = d.parseHead(src.Buffered()) // the bytes may have moved; they were found good before
	}
	if err != nil {
		return err
	}
	return d.take(src, head, end, end+1)
}

// UntilNUL stands for the length of a body that ends with its first NUL.
const UntilNUL = -1

// ReadStart follows a Read that has failed with core.ErrTooLarge. If only the body was too large, it returns the frame
// with as much of that as has arrived, and how much is left, or UntilNUL. The caller reads that before the next frame.
func (d *Decoder) ReadStart(src Source) (f *Frame, left int, err error) {
	b := src.Buffered()
	head, err := d.parseHead(b)
	if err != nil {
		return nil, 0, err
	}
	length, counted, _ := d.contentLength() // Read has found it good
	end, left := len(b), UntilNUL
	if counted {
		end = min(end, head+length)
		left = head + length - end
	} else if n := bytes.IndexByte(b[head:], 0); n >= 0 {
		end, left = head+n, 0
	}
	return &d.frame, left, d.take(src, head, end, end)
}

// take gives the frame its body, which lies between two offsets, and discards all before a third.
func (d *Decoder) take(src Source, head, end, next int) error {
	b := src.Buffered()
	d.frame.Body = b[head:end]
	src.Discard(next)
	d.frame.ownsBody = src.Keep(d.frame.Body)
	if d.Version >= V11 && bytes.IndexByte(b[:head], '\\') >= 0 {
		return d.unescapeHeaders()
	}
	return nil
}

// fill waits for more bytes. The frame has at most size bytes, or 0 if that is not known.
func (d *Decoder) fill(src Source, size int) error {
	d.forgetFrame()
	return src.FillFrame(size)
}

// forgetFrame lets go of the source's buffer before a wait.
func (d *Decoder) forgetFrame() {
	headers := d.frame.Headers[:0]
	if cap(headers) > usualHeaders {
		headers = nil
	}
	clear(headers[:cap(headers)])
	d.frame = Frame{Headers: headers}
}

func (d *Decoder) skipHeartBeats(src Source) error {
	for {
		b, n := src.Buffered(), 0
		for n < len(b) && (b[n] == '\n' || b[n] == '\r' || b[n] == 0) { // some clients end a frame with two NULs
			n++
		}
		if n > 0 {
			src.Discard(n)
		}
		if n < len(b) {
			return nil
		}
		d.forgetFrame()
		if err := src.AwaitFrame(); err != nil {
			return err
		}
	}
}

// parseHead reads the command and the headers, and returns where the body starts, or 0 if more must arrive.
func (d *Decoder) parseHead(b []byte) (int, error) {
	f := &d.frame
	f.Command, f.Headers, f.Body = 0, f.Headers[:0], nil
	at, crlf, err := d.parseCommandLine(b)
	if at == 0 {
		return 0, err
	}
	for at < len(b) {
		if b[at] == 0 { // examples in the specifications leave the blank line out
			return at, d.checkHead(b[:at])
		}
		n := bytes.IndexByte(b[at:], '\n')
		if n < 0 {
			break
		}
		line := b[at : at+n]
		at += n + 1
		if n > 0 && line[n-1] == '\r' && (crlf || n == 1 || d.Version != V11) {
			line = line[:n-1]
		}
		if len(line) == 0 {
			return at, d.checkHead(b[:at])
		}
		if err := d.addHeader(line); err != nil {
			return 0, err
		}
	}
	return 0, d.checkHead(b)
}

func (d *Decoder) parseCommandLine(b []byte) (next int, crlf bool, err error) {
	line, _, whole := bytes.Cut(b[:min(len(b), longestCommand+1)], []byte{'\n'})
	if !whole && len(line) <= longestCommand {
		return 0, false, nil
	}
	name, crlf := bytes.CutSuffix(line, []byte{'\r'})
	command, ok := parseCommand(name)
	if !ok {
		return 0, false, fmt.Errorf("%w frame: %q is not a STOMP command", core.ErrInvalid, name)
	}
	d.frame.Command = command
	return len(line) + 1, crlf, nil
}

func (d *Decoder) addHeader(line []byte) error {
	colon := bytes.IndexByte(line, ':')
	if colon <= 0 {
		// The line is not quoted, because it may hold a password.
		return fmt.Errorf("%w frame: header line %d is not NAME:VALUE", core.ErrInvalid, len(d.frame.Headers)+1)
	}
	if l := d.Limits; l != nil && l.Headers > 0 && int64(len(d.frame.Headers)) >= l.Headers+spareHeaders {
		return fmt.Errorf("%w: the frame has too many headers, and limits.headers is %d", core.ErrTooLarge, l.Headers)
	}
	name, value := line[:colon], line[colon+1:]
	if d.Version == V10 {
		name, value = bytes.Trim(name, " \t"), bytes.Trim(value, " \t")
	}
	d.frame.Headers = append(d.frame.Headers, Header{name, value})
	return nil
}

func (d *Decoder) checkHead(head []byte) error {
	if bytes.IndexByte(head, 0) >= 0 {
		return fmt.Errorf("%w frame: a NUL comes before the blank line that ends the headers", core.ErrInvalid)
	}
	return d.checkHeadSize(len(head))
}

func (d *Decoder) checkHeadSize(size int) error {
	if l := d.Limits; l != nil && l.HeaderSize > 0 && int64(size) > l.HeaderSize+l.SelectorSize+spareHeaderBytes {
		return fmt.Errorf("%w: the frame's headers are too long, and limits.header_size is %d", core.ErrTooLarge, l.HeaderSize)
	}
	return nil
}

// awaitHead returns once parseHead can give an answer.
func (d *Decoder) awaitHead(src Source) error {
	for {
		seen := len(src.Buffered())
		if err := d.fill(src, 0); err != nil {
			return err
		}
		b := src.Buffered()
		if seen <= longestCommand {
			if head, err := d.parseHead(b); head > 0 || err != nil {
				return err
			}
			continue
		}
		fresh := b[seen-len("\n\r"):]
		if bytes.Contains(fresh, []byte("\n\n")) || bytes.Contains(fresh, []byte("\n\r\n")) || bytes.IndexByte(fresh, 0) >= 0 {
			return nil
		}
		if err := d.checkHeadSize(len(b)); err != nil {
			return err
		}
	}
}

// awaitBody returns where the frame's NUL is, and whether it had to wait for it.
func (d *Decoder) awaitBody(src Source, head int) (end int, waited bool, err error) {
	length, counted, err := d.contentLength()
	if err != nil {
		return 0, false, err
	}
	size := 0
	if counted {
		size = head + length + 1
	} else if l := d.Limits; l != nil && l.MessageSize > 0 {
		size = head + int(min(l.MessageSize, math.MaxInt/2)) + 1
	}
	for end = head + length; ; waited = true {
		b := src.Buffered()
		if end < len(b) && b[end] != 0 {
			if counted {
				return 0, waited, fmt.Errorf("%w frame: no NUL follows the %d bytes of content-length", core.ErrInvalid, length)
			}
			if n := bytes.IndexByte(b[end:], 0); n >= 0 {
				end += n
			} else {
				end = len(b)
			}
		}
		if l := d.Limits; l != nil && l.MessageSize > 0 && int64(end-head) > l.MessageSize {
			return 0, waited, fmt.Errorf("%w: the body has %d bytes or more, and limits.message_size is %d", core.ErrTooLarge, end-head, l.MessageSize)
		}
		if end < len(b) {
			return end, waited, nil
		}
		if err := d.fill(src, size); err != nil {
			return 0, false, err
		}
	}
}

// contentLength ignores the header on a frame that has no body, because
// php-stomp copies all of a MESSAGE's headers into its ACK.
func (d *Decoder) contentLength() (length int, counted bool, err error) {
	if !d.frame.Command.hasBody() {
		return 0, false, nil
	}
	text, ok := d.frame.Lookup("content-length")
	if !ok {
		return 0, false, nil
	}
	n, ok := ParseNumber(text)
	if !ok || n > math.MaxInt/2 {
		return 0, false, fmt.Errorf("%w content-length %.40q: write a number of bytes", core.ErrInvalid, text)
	}
	return int(n), true, nil
}

func (d *Decoder) unescapeHeaders() (err error) {
	if d.frame.Command == Connect || d.frame.Command == Connected {
		return nil
	}
	for i := range d.frame.Headers {
		h := &d.frame.Headers[i]
		if h.Name, err = d.Version.unescape(h.Name); err != nil {
			return err
		}
		if h.Value, err = d.Version.unescape(h.Value); err != nil {
			return err
		}
	}
	return nil
}

// unescape works in place.
func (v Version) unescape(text []byte) ([]byte, error) {
	out := text[:0]
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '\\' {
			switch escape := text[i:min(i+2, len(text))]; {
			case string(escape) == `\n`:
				c = '\n'
			case string(escape) == `\c`:
				c = ':'
			case string(escape) == `\r` && v >= V12:
				c = '\r'
			case string(escape) != `\\`:
				return nil, fmt.Errorf("%w frame: STOMP %v has no escape %q; write a backslash twice", core.ErrInvalid, v, escape)
			}
			i++
		}
		out = append(out, c)
	}
	return out, nil
}

// ParseNumber reads a decimal number that is not negative and fits an int64. Spaces may pad it.
func ParseNumber(text []byte) (n int64, ok bool) {
	text = bytes.TrimSpace(text)
	var sum uint64
	for _, c := range text {
		digit := uint64(c - '0')
		if digit > 9 || sum > math.MaxInt64/10 {
			return 0, false
		}
		sum = sum*10 + digit
	}
	if sum > math.MaxInt64 {
		return 0, false
	}
	return int64(sum), len(text) > 0
}
