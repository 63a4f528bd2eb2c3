package codec_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"bridge/amqp/internal/codec"
)

// everyType has a field of each type, whose name is its text.
const everyType = "\x04truet\x01" + "\x02-1b\xff" + "\x03255B\xff" + "\x02-2s\xff\xfe" + "\x0565534u\xff\xfe" + "\x02-3I\xff\xff\xff\xfd" +
	"\x0a4294967293i\xff\xff\xff\xfd" + "\x02-4l\xff\xff\xff\xff\xff\xff\xff\xfc" + "\x015L\x00\x00\x00\x00\x00\x00\x00\x05" +
	"\x031.5f\x3f\xc0\x00\x00" + "\x040.25d\x3f\xd0\x00\x00\x00\x00\x00\x00" + "\x05-0.07D\x02\xff\xff\xff\xf9" +
	"\x0260T\x00\x00\x00\x00\x00\x00\x00\x3c" + "\x02hiS\x00\x00\x00\x02hi" + "\x0bbase64:AP8=x\x00\x00\x00\x02\x00\xff" + "\x00V" +
	"\x0e[1,null,\"NaN\"]A\x00\x00\x00\x08b\x01Vf\x7f\xc0\x00\x00" + "\x09{\"a\":\"b\"}F\x00\x00\x00\x08\x01aS\x00\x00\x00\x01b"

func withHeaders(table string) string {
	return string(new(codec.Writer).Properties(&codec.Properties{Present: codec.HasHeaders, Headers: codec.Table(table)}).B)
}

func TestEachFieldTypeHasAText(t *testing.T) {
	var p codec.Properties
	if err := p.Parse(withHeaders(everyType)); err != nil {
		t.Fatal(err)
	}
	fields := 0
	for want, v := range p.Headers.All {
		fields++
		if got := v.Text(); got != want {
			t.Errorf("type %c reads as %q, want %q", v.Type, got, want)
		}
	}
	if fields != 18 {
		t.Errorf("there are %d fields, want 18", fields)
	}
}

func TestMalformedPropertiesAreRefused(t *testing.T) {
	deep := ""
	for range 33 {
		deep = string(new(codec.Writer).Field("", codec.Nested).LongString(deep).B)
	}
	for what, encoded := range map[string]string{
		"no flags": "", "a missing property": "\x80\x00", "more flags": "\x00\x01\x00\x00", "bytes after the end": "\x00\x00!",
		"an unknown type": withHeaders("\x01a?"), "a short value": withHeaders("\x01aI\x00"), "deep nesting": withHeaders(deep),
		"a bad item": withHeaders("\x01aA\x00\x00\x00\x01?"), "a long claim": withHeaders("\x01aS\xff\xff\xff\xff"),
	} {
		if err := new(codec.Properties).Parse(encoded); !errors.Is(err, codec.ErrMalformed) {
			t.Errorf("%s: got %v", what, err)
		}
	}
}

func FuzzProperties(f *testing.F) {
	f.Add(withHeaders(everyType))
	f.Add("\xdf\xfc\x01a\x01b\x02\x09\x01c\x01d\x011\x01e12345678\x01f\x01g\x01h\x01i")
	f.Fuzz(func(t *testing.T, encoded string) {
		var p codec.Properties
		if p.Parse(encoded) != nil {
			return
		}
		var copied codec.Writer
		for name, v := range p.Headers.All {
			copied.Copy(name, v)
			text := v.Text()
			if !utf8.ValidString(text) || strings.Contains(text, "\x00") || (v.Type == codec.Array || v.Type == codec.Nested) && !json.Valid([]byte(text)) {
				t.Fatalf("%q reads as %q", v, text)
			}
		}
		p.Headers = codec.Table(copied.B)
		if again := new(codec.Writer).Properties(&p).B; string(again) != encoded {
			t.Fatalf("%q is written as %q", encoded, again)
		}
	})
}

func FuzzMethod(f *testing.F) {
	f.Add([]byte("\x00\x32\x00\x0a\x00\x00\x01q\x02\x00\x00\x00\x04\x01at\x01"))
	f.Add([]byte("\x00\x3c\x00\x28\x00\x00\x01x\x01k\x01"))
	f.Add([]byte("\x00\x0a\x00\x0b\x00\x00\x00\x00\x05PLAIN\x00\x00\x00\x04\x00a\x00b\x02en"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		_, _ = codec.ParseAnswer(string(payload))
		m, arguments, err := codec.SplitMethod(payload)
		if err != nil {
			return
		}
		_, _ = codec.ParseSettlement(m, arguments)
		_, _ = codec.ParsePublish(string(arguments))
		request, err := codec.ParseRequest(m, string(arguments))
		if _, plain := request.(codec.Plain); err != nil || plain {
			return
		}
		if _, err := codec.ParseRequest(m, string(arguments[:len(arguments)-1])); err == nil {
			t.Fatalf("%q passes without its last byte", payload)
		}
	})
}

// A traced client's frames are described before they are checked.
func FuzzDescribeTakesAnyBytes(f *testing.F) {
	f.Add([]byte("\xce\x01\x00\x01\x00\x00\x00\x08\x00\x3c\x00\x28\x00\x00\x09a\xce\x03\x00\x01\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, b []byte) {
		for _, text := range codec.DescribeAll(b) {
			if len(text) > 4<<10 {
				t.Errorf("a description has %d bytes", len(text))
			}
		}
	})
}
