package message

import (
	"bytes"
	"reflect"
	"testing"

	"bridge/internal/binenc"
)

func full() *Message {
	m := New(TopicAddress("a/b"), []byte("body"))
	m.ContentType, m.CorrelationID, m.Group, m.Key, m.Origin = "text/plain", "\x00id", "g", "k", "mqtt:c"
	m.Headers, m.ReplyTo = []Header{{"h", "1"}, {"h", ""}}, QueueAddress("replies")
	m.Time, m.Deadline, m.Due = 1, 2, 3
	m.SentTo = new(TopicAddress("old/b"))
	m.Guarantee, m.Priority, m.Retain, m.UTF8 = ExactlyOnce, -4, true, true
	m.Death = &Death{Origin: QueueAddress("q"), To: TopicAddress("t"), Trail: []Address{QueueAddress("q")}, Kept: true}
	return m
}

func encode(m *Message) []byte {
	var w binenc.Writer
	Write(&w, m)
	return w.B
}

func TestEveryFieldSurvivesTheEncodingAndACopy(t *testing.T) {
	for blanks := range BlankCorrelationID << 1 {
		for _, m := range []*Message{full(), New(QueueAddress("q"), nil)} {
			m.Blanks = blanks
			r := binenc.NewReader(encode(m.Copy()))
			Seal(m)
			if got := Read(r); !reflect.DeepEqual(got, m) || r.Err() != nil || r.More() {
				t.Fatalf("%+v became %+v (%v)", m, got, r.Err())
			}
		}
	}
}

func TestEncodingOfStoredMessagesNeverChanges(t *testing.T) {
	m := New(QueueAddress("q"), nil)
	m.Guarantee, m.Time, m.Headers = AtLeastOnce, 1, []Header{{"k", "v"}}
	if got, want := string(AppendEnvelope(nil, m)), "\x01\x00\x02\x01\x01q\x00\x00\x01\x01k\x01v"; got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestLetterInAnOutboxOfFormat1IsRead(t *testing.T) {
	const record = "\x01\x04dead" + "\x02hi" + "\x06\x01\x03" + "\x02\x04\x00" + "\x01t\x00\x01g\x00\x00" + "\x00\x00" +
		"\x01\x01k\x01v" + "\x01\x01q\x00\x01a\x00"
	want := New(QueueAddress("dead"), []byte("hi"))
	want.UTF8, want.Guarantee, want.Priority, want.Time, want.Deadline = true, AtLeastOnce, 3, 1, 2
	want.ContentType, want.Group, want.Headers = "t", "g", []Header{{"k", "v"}}
	want.Death = &Death{Origin: QueueAddress("q"), To: TopicAddress("a")}
	Seal(want)
	r := binenc.NewReader([]byte(record))
	if got := ReadFormat1(r); !reflect.DeepEqual(got, want) || r.Err() != nil || r.More() {
		t.Fatalf("got %+v (%v)", got, r.Err())
	}
}

func FuzzWhatIsReadEncodesToItself(f *testing.F) {
	f.Add(encode(full()))
	f.Add(encode(full())[:20])
	f.Fuzz(func(t *testing.T, data []byte) {
		ReadFormat1(binenc.NewReader(data))
		once := encode(Read(binenc.NewReader(data)))
		if twice := encode(Read(binenc.NewReader(once))); !bytes.Equal(once, twice) {
			t.Fatalf("%x became %x", once, twice)
		}
	})
}

func BenchmarkAppendEnvelope(b *testing.B) {
	m := New(TopicAddress("site/a/temp"), make([]byte, 256))
	var out []byte
	for b.Loop() {
		out = AppendEnvelope(out[:0], m)
	}
}

func TestStreamRepeatsNoEnvelopeAndLosesNoField(t *testing.T) {
	plain, other := New(TopicAddress("a/b"), []byte("one")), New(TopicAddress("a/b"), []byte("two"))
	messages := []*Message{full(), full(), plain, other, full()}
	var out StreamWriter
	var w binenc.Writer
	for i, m := range messages {
		before := len(w.B)
		out.Write(&w, m)
		if bare := len(w.B)-before == len(m.Body)+2; bare != (i%2 == 1) {
			t.Errorf("message %d took %d bytes", i, len(w.B)-before)
		}
	}
	var in StreamReader
	r := binenc.NewReader(w.B)
	for _, m := range messages {
		Seal(m)
		if got := in.Read(r); !reflect.DeepEqual(got, m) || r.Err() != nil {
			t.Fatalf("%+v became %+v (%v)", m, got, r.Err())
		}
	}
}
