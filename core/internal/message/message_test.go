package message

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"bridge/core/internal/fault"
)

func init() { RegisterBacklogKind(BacklogKind{Prefix: "mqtt:"}) }

func TestClientsCannotPublishToEveryName(t *testing.T) {
	for _, a := range []Address{
		{}, TopicAddress("a/+"), TopicAddress("$queue/a"), TopicAddress("$share/g/a"), TopicAddress("a\x00"), TopicAddress("\xff"),
		QueueAddress("a#"), QueueAddress("mqtt:a"), QueueAddress(strings.Repeat("q", maxQueueBytes+1)),
	} {
		if err := a.Check(); !errors.Is(err, fault.ErrInvalid) {
			t.Errorf("%.40q: got %v", a, err)
		}
	}
	for _, a := range []Address{TopicAddress("/"), TopicAddress("$SYS/a"), QueueAddress("amqp:a"), QueueAddress("a/b c")} {
		if err := a.Check(); err != nil {
			t.Errorf("%q: got %v", a, err)
		}
	}
}

func TestWildcardsMustFillTheirLevels(t *testing.T) {
	for filter, valid := range map[string]bool{"#": true, "+/+/#": true, "a//b": true, "a#": false, "#/a": false, "a/b+": false, "$temp/#": false} {
		if err := CheckFilter(filter); (err == nil) != valid {
			t.Errorf("%q: got %v", filter, err)
		}
	}
}

func FuzzAddressReadsWhatItWrites(f *testing.F) {
	for _, text := range []string{"queue:a", "TOPIC:a/#", "none", "queue:", "a"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var a, again Address
		if a.UnmarshalText([]byte(text)) != nil {
			return
		}
		if a.Check() == nil && CheckPattern(a) != nil && !a.IsTemporary() {
			t.Fatalf("%q is a name, but no pattern", a)
		}
		if err := again.UnmarshalText([]byte(a.String())); err != nil || again != a {
			t.Fatalf("%q became %q (%v)", a, again, err)
		}
	})
}

func TestMemoryCountsAMessageOnceWhileAnybodyHoldsIt(t *testing.T) {
	var mem Memory
	m := New(QueueAddress("q"), make([]byte, 99))
	Seal(m)
	mem.Hold(m)
	mem.Hold(m)
	mem.Release(m)
	if got := mem.Used(); got != 100+Overhead || mem.Fits(1, got) || !mem.Fits(1, 0) {
		t.Fatalf("%d bytes count as used", got)
	}
	mem.Release(m)
	if got := mem.Used(); got != 0 {
		t.Fatalf("%d bytes are left", got)
	}
}

func TestSmallMessageTakesOneAllocation(t *testing.T) {
	body := make([]byte, 256)
	var m *Message
	if n := testing.AllocsPerRun(100, func() { m = New(Address{}, body) }); n != 1 || len(m.Body) != len(body) {
		t.Fatalf("it takes %v", n)
	}
}

func TestInstantFarAheadDoesNotWrapAround(t *testing.T) {
	if got := Instant(math.MaxInt64 - 1).Add(time.Hour); got.Passed(Now()) {
		t.Fatalf("%d has passed", got)
	}
}
