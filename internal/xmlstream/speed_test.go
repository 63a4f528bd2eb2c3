package xmlstream_test

import (
	"encoding/xml"
	"io"
	"strings"
	"testing"

	"bridge/internal/xmlstream"
)

// endless repeats a text.
type endless struct{ text, rest string }

func (e *endless) Read(p []byte) (int, error) {
	if e.rest == "" {
		e.rest = e.text
	}
	n := copy(p, e.rest)
	e.rest = e.rest[n:]
	return n, nil
}

// BenchmarkReadPublish reads a stream of pubsub requests. encoding/xml only yields its tokens, and builds no tree.
func BenchmarkReadPublish(b *testing.B) {
	for name, size := range map[string]int{"256B": 256, "64KB": 64 << 10} {
		stanza := "<iq type='set' id='p1' to='pubsub.localhost'><pubsub xmlns='http://jabber.org/protocol/pubsub'>" +
			"<publish node='sensors/kitchen'><item><entry xmlns='http://www.w3.org/2005/Atom'><content type='text'>" +
			strings.Repeat("x", size) + "</content></entry></item></publish></pubsub></iq>"
		b.Run(name+"/xmlstream", func(b *testing.B) {
			r := open(b, &endless{text: stanza})
			b.ReportAllocs()
			for b.Loop() {
				if _, err := r.Next(xmlstream.Limits{}); err != nil {
					b.Fatal(err)
				}
			}
		})
		b.Run(name+"/encoding-xml", func(b *testing.B) {
			d := xml.NewDecoder(io.MultiReader(strings.NewReader("<stream>"), &endless{text: stanza}))
			if _, err := d.Token(); err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for b.Loop() {
				if _, err := d.Token(); err != nil {
					b.Fatal(err)
				}
				if err := d.Skip(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
