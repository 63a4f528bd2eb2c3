package stompframe

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// mostDescribedHeaders bounds the description of one frame.
const mostDescribedHeaders = 30

// plainHeaders are those whose values a trace shows. Any other may hold a password or a token.
var plainHeaders = []string{
	"accept-version", "ack", "client-id", "content-length", "content-type", "destination", "heart-beat", "id", "login", "message",
	"message-id", "persistent", "prefetch-count", "receipt", "receipt-id", "redelivered", "subscription", "transaction", "version",
}

// Describe returns a line about f for a trace. It gives the other headers by name only, and no body.
func (f *Frame) Describe() string {
	var text strings.Builder
	text.WriteString(f.Command.String())
	for _, h := range f.Headers[:min(len(f.Headers), mostDescribedHeaders)] {
		if slices.Contains(plainHeaders, string(h.Name)) {
			fmt.Fprintf(&text, " %s=%.200q", h.Name, h.Value)
		} else {
			fmt.Fprintf(&text, " %.40s=…", h.Name)
		}
	}
	if len(f.Body) > 0 {
		fmt.Fprint(&text, " bytes=", len(f.Body))
	}
	return text.String()
}

// DescribeAll is Describe for the frames in b, which it may change. The last may lack its body.
func (v Version) DescribeAll(b []byte) (texts []string) {
	d, src := Decoder{Version: v}, written(b)
	for {
		f, err := d.Read(&src)
		if err != nil {
			_, _ = d.parseHead(src) // Read has let go of the headers to wait for the body
		}
		if f.Command != 0 {
			texts = append(texts, f.Describe())
		}
		if err != nil {
			return texts
		}
	}
}

// written is a Source to which no more bytes come.
type written []byte

func (w *written) Buffered() []byte  { return *w }
func (w *written) Discard(n int)     { *w = (*w)[n:] }
func (w *written) AwaitFrame() error { return w.FillFrame(0) }

func (*written) FillFrame(int) error { return io.EOF }
func (*written) Keep([]byte) bool    { return false }
