package xmlstream_test

import (
	"encoding/xml"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
)

const header = "<?xml version='1.0'?>\n<stream:stream xmlns='jabber:client' xmlns:stream='" + xmlstream.StreamSpace + "' xmlns:x='urn:x'>"

// A playback is a connection that reads from a fixed source.
type playback struct {
	net.Conn
	source io.Reader
}

func (p playback) Read(b []byte) (int, error)    { return p.source.Read(b) }
func (playback) SetReadDeadline(time.Time) error { return nil }

func open(t testing.TB, source io.Reader) *xmlstream.Reader {
	t.Helper()
	r := xmlstream.NewReader(playback{source: io.MultiReader(strings.NewReader(header), source)})
	if e, err := r.Header(xmlstream.Limits{}); err != nil || !e.Is(xmlstream.StreamSpace, "stream") {
		t.Fatalf("the header reads as %v: %v", e, err)
	}
	return r
}

func TestStanzaIsReadHoweverItIsCut(t *testing.T) {
	const stanza = `<message a="/>" b = 'x&#10;&amp;'><body>1 &lt; 2<![CDATA[ <&]]]>&#x1F642;` + "\r\n" + `</body><x:é x:c='1'/></message >`
	whole := func(r io.Reader) io.Reader { return r }
	for _, cut := range []func(io.Reader) io.Reader{whole, iotest.OneByteReader} {
		r := open(t, cut(strings.NewReader(" \n"+stanza+"<presence/></stream:stream>")))
		e, err := r.Next(xmlstream.Limits{})
		if err != nil {
			t.Fatal(err)
		}
		if got := e.Attr("a") + e.Attr("b") + e.Child("body").Text(); got != "/>x\n&1 < 2 <&]🙂\n" {
			t.Errorf("it says %q", got)
		}
		if borrower, err := xmlstream.Parse(string(e.Find("urn:x", "é").XML())); err != nil || !borrower.Is("urn:x", "é") {
			t.Errorf("on its own, the prefixed child reads as %v: %v", borrower, err)
		}
		if e, err := r.Next(xmlstream.Limits{}); err != nil || !e.Is("jabber:client", "presence") {
			t.Errorf("next comes %v: %v", e, err)
		}
		if _, err := r.Next(xmlstream.Limits{}); !errors.Is(err, xmlstream.ErrClosed) {
			t.Errorf("the end is %v", err)
		}
	}
}

func TestFaultsHaveTheirConditions(t *testing.T) {
	for condition, inputs := range map[string][]string{
		"not-well-formed": {
			`<a b='1' b='2'/>`, `<a b='1'c='2'/>`, `<a b=1/>`, `<a b='<'/>`, `<a></ab>`, `<1/>`, `<a:b:c/>`, `<y:a/>`, `<a y:b='1'/>`, `<a>]]></a>`,
			`<a>&</a>`, `<a>&#0;</a>`, `<a>&#xD800;</a>`, "<a>\x00</a>", `<a xmlns:p=''/>`, `<a xmlns:y='urn:x' x:b='1' y:b='2'/>`,
		},
		"restricted-xml":   {`<a>&nbsp;</a>`, `<a><!-- --></a>`, `<a><?b?></a>`, `<!DOCTYPE a>`, `<![CDATA[a]]>`},
		"policy-violation": {strings.Repeat("<a>", 1001) + strings.Repeat("</a>", 1001), "<a>" + strings.Repeat("<b/>", 100_000) + "</a>"},
	} {
		for _, input := range inputs {
			_, err := open(t, strings.NewReader(input)).Next(xmlstream.Limits{})
			if fault, ok := errors.AsType[*xmlstream.StreamError](err); !ok || fault.Condition != condition {
				t.Errorf("%.60q gives %v, want %s", input, err, condition)
			}
		}
	}
}

func TestStanzaOverALimitIsSkippedWithoutBeingHeld(t *testing.T) {
	r := open(t, strings.NewReader("<iq id='1'><a>"+strings.Repeat("x", 128<<10)+"</a></iq><iq id='2'/>"))
	most := 0
	r.BeforeRead = func() { most = max(most, len(r.Buffered())) }
	limits := xmlstream.Limits{Size: 1000}
	if _, err := r.Next(limits); err == nil {
		t.Fatal("it was read")
	}
	skipped, _ := r.Skip()
	next, err := r.Next(limits)
	if skipped.Attr("id") != "1" || next.Attr("id") != "2" || most > 1000 {
		t.Errorf("skipped %v, holding %d bytes, and then read %v: %v", skipped, most, next, err)
	}
}

func TestFormatEscapesTextButNotMarkup(t *testing.T) {
	got := xmlstream.Format("<a b='%s'>%s%d</a>", "'<\x00", xmlstream.XML("<c/>"), 1)
	if want := xmlstream.XML("<a b='&apos;&lt;\uFFFD'><c/>1</a>"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Whatever is accepted may be passed on, so another parser must accept it too.
func FuzzReader(f *testing.F) {
	f.Add(`<message to='a@b'><body>x &amp; <![CDATA[<]]></body><x:y xmlns:z="urn:z" z:a='&#65;'/></message><a/></stream:stream>`)
	f.Fuzz(func(t *testing.T, input string) {
		whole, cut := open(t, strings.NewReader(input)), open(t, iotest.OneByteReader(strings.NewReader(input)))
		for {
			e, err := whole.Next(xmlstream.Limits{})
			same, cutErr := cut.Next(xmlstream.Limits{})
			if (err == nil) != (cutErr == nil) || err == nil && e.XML() != same.XML() {
				t.Fatalf("whole it gives %v, %v; in pieces %v, %v", e, err, same, cutErr)
			}
			if err != nil {
				_, _ = whole.Skip()
				return
			}
			var other struct {
				Text string `xml:",chardata"`
			}
			if err := xml.Unmarshal([]byte(e.XML()), &other); err != nil || len(e.Children) == 0 && other.Text != e.Text() {
				t.Fatalf("%q has the text %q, but encoding/xml finds %q: %v", e.XML(), e.Text(), other.Text, err)
			}
		}
	})
}

func FuzzAnyPayloadIsSafeInAStream(f *testing.F) {
	for _, body := range []string{"text", `{"a":1}`, `<a xmlns:p='urn:p' p:b="&#65;"><![CDATA[x]]><p:c/></a>`, "\x00"} {
		f.Add([]byte(body), "")
	}
	f.Fuzz(func(t *testing.T, body []byte, contentType string) {
		payload := mapping.AppendPayload(nil, &core.Message{Body: body, ContentType: contentType})
		element, err := xmlstream.Parse(string(payload))
		if err != nil {
			t.Fatalf("%q: %v", payload, err)
		}
		back, _, _ := mapping.ParsePayload(element)
		if string(back) != string(body) && !strings.Contains(string(body), "<") {
			t.Fatalf("%q comes back as %q", body, back)
		}
	})
}
