package stompframe_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"bridge/core"
	"bridge/internal/stompframe"
)

// A trickle hands out a stream in pieces. It moves its buffer at each step and
// spoils the old one, so that a frame which points there shows.
type trickle struct {
	buffered []byte
	rest     string
	piece    int
}

func (s *trickle) Buffered() []byte { return s.buffered }

func (s *trickle) Discard(n int) { s.buffered = s.buffered[n:] }

func (s *trickle) Keep([]byte) bool { return false }

func (s *trickle) AwaitFrame() error { return s.FillFrame(0) }

func (s *trickle) FillFrame(int) error {
	if s.rest == "" {
		return io.EOF
	}
	n, old := min(s.piece, len(s.rest)), s.buffered
	s.buffered, s.rest = append(slices.Clone(old), s.rest[:n]...), s.rest[n:]
	clear(old)
	return nil
}

var small = &core.Limits{MessageSize: 100, Headers: 10, HeaderSize: 100}

// decode describes each frame of stream, and returns the error that ended it.
func decode(v stompframe.Version, stream string, piece int) (string, error) {
	d := stompframe.Decoder{Version: v, Limits: small}
	src := &trickle{rest: stream, piece: piece}
	var frames []string
	for {
		f, err := d.Read(src)
		if err != nil {
			return strings.Join(frames, "; "), err
		}
		frames = append(frames, fmt.Sprintf("%v %q %q", f.Command, f.Headers, f.Body))
	}
}

var streams = []struct {
	name         string
	version      stompframe.Version
	stream, want string
}{
	{"body up to the NUL", stompframe.V12, "SEND\na:b\n\nhi\n\x00", `SEND [{"a" "b"}] "hi\n"`},
	{"first content-length", stompframe.V12, "SEND\ncontent-length:3\ncontent-length:1\n\na\x00b\x00", `SEND [{"content-length" "3"} {"content-length" "1"}] "a\x00b"`},
	{"heart-beats", stompframe.V12, "\n\r\nBEGIN\n\n\x00\n\n\r\nSTOMP\n\n\x00\n", `BEGIN [] ""; CONNECT [] ""`},
	{"CR LF", stompframe.V12, "UNSUBSCRIBE\r\nid:b\r\n\r\n\x00", `UNSUBSCRIBE [{"id" "b"}] ""`},
	{"no blank line", stompframe.V12, "DISCONNECT\nreceipt:77\n\x00", `DISCONNECT [{"receipt" "77"}] ""`},
	{"1.2 escapes", stompframe.V12, "SEND\na\\cb: \\r\\n\\\\n:\ne:\n\n\\t\x00", `SEND [{"a:b" " \r\n\\n:"} {"e" ""}] "\\t"`},
	{"1.1 keeps a CR", stompframe.V11, "SEND\na:\\c\r\n\n\x00", `SEND [{"a" ":\r"}] ""`},
	{"1.0 trims and has no escapes", stompframe.V10, "SEND\na: c:\\temp \n\n\x00", `SEND [{"a" "c:\\temp"}] ""`},
	{"CONNECT has no escapes", stompframe.V12, "CONNECT\npasscode:pa:s\\s \n\n\x00", `CONNECT [{"passcode" "pa:s\\s "}] ""`},
	{"ACK with a stray length", stompframe.V10, "ACK\ncontent-length:5\n\n\x00SEND\n\nx\x00", `ACK [{"content-length" "5"}] ""; SEND [] "x"`},
}

func TestFramesReadTheSameHoweverTheyAreCut(t *testing.T) {
	for _, c := range streams {
		for piece := 1; piece <= len(c.stream); piece++ {
			if got, err := decode(c.version, c.stream, piece); got != c.want || !errors.Is(err, io.EOF) {
				t.Fatalf("%s, in pieces of %d: got %s, %v; want %s", c.name, piece, got, err, c.want)
			}
		}
	}
}

var faults = map[string]string{
	"send\n":                                         `"send" is not a STOMP command`,
	"GET / HTTP/1.1 and no line end":                 "is not a STOMP command",
	"SEND\nsecret\n\n\x00":                           "header line 1 is not NAME:VALUE",
	"SEND\n:x\n\n\x00":                               "header line 1 is not NAME:VALUE",
	"SEND\na:b\x00":                                  "a NUL comes before",
	"SEND\na:\\t\n\n\x00":                            "has no escape",
	"SEND\na:\\r\n\n\x00":                            "STOMP 1.1 has no escape",
	"SEND\na:b\\\n\n\x00":                            "has no escape",
	"SEND\ncontent-length:-1\n\n":                    "write a number of bytes",
	"SEND\ncontent-length:18446744073709551617\n\n":  "write a number of bytes",
	"SEND\ncontent-length:1\n\nab":                   "no NUL follows",
	"SEND\ncontent-length:101\n\n":                   "limits.message_size is 100",
	"SEND\n\n" + strings.Repeat("x", 101):            "limits.message_size is 100",
	"SEND\n" + strings.Repeat("a:b\n", 50) + "\n":    "limits.headers is 10",
	"SEND\nendless:" + strings.Repeat("value", 1000): "limits.header_size is 100",
}

func TestBadFramesAreRefusedWithoutWaitingForMore(t *testing.T) {
	for stream, want := range faults {
		for _, piece := range []int{1, 7, len(stream)} {
			_, err := decode(stompframe.V11, stream, piece)
			if !errors.Is(err, core.ErrInvalid) && !errors.Is(err, core.ErrTooLarge) || !strings.Contains(err.Error(), want) {
				t.Errorf("%.40q in pieces of %d: got %v, want %s", stream, piece, err, want)
			}
		}
	}
}

func FuzzDecoder(f *testing.F) {
	for _, c := range streams {
		f.Add(c.stream, uint8(c.version), uint8(3))
	}
	for stream := range faults {
		f.Add(stream, uint8(stompframe.V11), uint8(0))
	}
	f.Fuzz(func(t *testing.T, stream string, version, piece uint8) {
		v := stompframe.Version(version % 4)
		whole, _ := decode(v, stream, len(stream))
		if cut, _ := decode(v, stream, int(piece)+1); cut != whole {
			t.Fatalf("whole it is %s, in pieces %s", whole, cut)
		}
	})
}

func FuzzHeaderCannotBreakItsFrame(f *testing.F) {
	f.Add("a:b", "x\n\nSEND\r\n\\n", uint8(stompframe.V10))
	f.Add("a\\", "\x00", uint8(stompframe.V11))
	f.Add("\r", " :\r", uint8(stompframe.V12))
	f.Fuzz(func(t *testing.T, name, value string, version uint8) {
		d := stompframe.Decoder{Version: stompframe.Version(version % 4)}
		b := stompframe.AppendNumber(stompframe.Start(nil, stompframe.Message), "content-length", 4)
		b = stompframe.Finish(stompframe.AppendHeader(b, d.Version, name, value), []byte("body"))
		frame, err := d.Read(&trickle{buffered: b})
		if err != nil || len(frame.Headers) > 2 || string(frame.Body) != "body" {
			t.Fatalf("got %+v, %v", frame, err)
		}
		if d.Version >= stompframe.V11 && name != "" && !strings.Contains(name+value, "\x00") {
			if h := frame.Headers[1]; string(h.Name) != name || string(h.Value) != value {
				t.Fatalf("got %q", h)
			}
		}
	})
}
