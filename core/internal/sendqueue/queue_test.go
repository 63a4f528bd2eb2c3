package sendqueue

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/loader"
	"bridge/core/internal/memory"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// Deliveries and consumers are both only names here.
type (
	queue = Queue[string, string]
	item  = Item[string, string]
)

func newQueue(t testing.TB) *queue {
	rules, err := policy.Compile(policy.Settings{Limits: policy.DefaultLimits()}, new(policy.Declarations), policy.Parsers{})
	if err != nil {
		t.Fatal(err)
	}
	shared := &Shared{Memory: new(memory.Account), Rules: new(atomic.Pointer[policy.Rules])}
	shared.Rules.Store(rules)
	return &queue{Shared: shared}
}

func fromTopic(id uint64) *item { return &item{Consumer: new(""), Entry: entrylist.Entry{ID: id}} }

func frame(t *testing.T, q *queue, text string, seq journal.Seq) {
	t.Helper()
	if _, err := q.AddFrame([]byte(text), seq, false); err != nil {
		t.Fatal(err)
	}
}

// write is a writer. It returns each run of frames, and each message's id.
func write(q *queue) string {
	var out []string
	if _, start := q.Start(); !start {
		return ""
	}
	for b, _ := q.Next(); b != nil; b, _ = q.Next() {
		for _, it := range b.Rest() {
			if it.IsFrame() {
				frames, _ := b.TakeFrames()
				out = append(out, string(frames))
			} else {
				out = append(out, strconv.FormatUint(it.Entry.ID, 10))
			}
			b.Advance()
		}
		q.Leave(b)
	}
	return strings.Join(out, " ")
}

func expect(t *testing.T, q *queue, want string) {
	t.Helper()
	if got := write(q); got != want {
		t.Errorf("it wrote %q, want %q", got, want)
	}
}

func TestItemsKeepTheirOrderAndOnlyTheFirstAsksForAWriter(t *testing.T) {
	q := newQueue(t)
	if first, second := q.Add(fromTopic(1), nil), q.Add(fromTopic(2), nil); !first || second {
		t.Errorf("the first asks: %t, and the second: %t", first, second)
	}
	frame(t, q, "a", 0)
	frame(t, q, "b", 0)
	frame(t, q, "c", 7)
	expect(t, q, "1 2 ab c")
	if !q.Add(fromTopic(3), nil) {
		t.Error("nobody asks for the next writer")
	}
}

func TestWriterThatLeavesABatchGetsItsRestFirst(t *testing.T) {
	q := newQueue(t)
	q.Add(fromTopic(1), nil)
	frame(t, q, "confirmation", 7)
	q.Start()
	b, _ := q.Next()
	b.Advance()
	waits, unfinished := q.Leave(b)
	asks := q.Add(fromTopic(2), nil)
	if again, _ := q.Next(); !unfinished || waits != (Work{Seq: 7, Frame: true}) || asks || len(again.Rest()) != 1 || !again.Rest()[0].IsFrame() {
		t.Errorf("it waits for %+v, and goes on with %+v", waits, again.Rest())
	}
}

func TestHoldLetsFramesGoAhead(t *testing.T) {
	q := newQueue(t)
	q.Hold()
	q.Hold()
	q.Add(fromTopic(1), nil)
	frame(t, q, "suback", 0)
	if q.Release() || !q.Release() {
		t.Error("only the last release should let the message go")
	}
	expect(t, q, "suback 1")
}

func TestGateWithholdsLaterMessagesInOrder(t *testing.T) {
	q, g := newQueue(t), new(Gate[string, string])
	q.MoveGate(g, 10)
	for _, id := range []uint64{9, 11, 8, 21} {
		q.Add(fromTopic(id), g)
	}
	expect(t, q, "9")
	q.MoveGate(g, 20)
	expect(t, q, "11 8")
	q.MoveGate(g, 0)
	q.Add(fromTopic(22), g)
	expect(t, q, "21 22")
}

func TestClientThatNeverReadsFailsOnce(t *testing.T) {
	q := newQueue(t)
	var failures int
	for range 64 {
		if _, err := q.AddFrame(make([]byte, 1<<20), 0, false); errors.Is(err, fault.ErrSlow) {
			failures++
		}
	}
	if reserved, starves := q.Reserve(nil, nil, 1, false); failures != 1 || reserved || starves {
		t.Errorf("it failed %d times, and then reserved: %t", failures, reserved)
	}
}

func TestStarvedConsumerIsResumedByTheRoomThatItLacked(t *testing.T) {
	q, shared := newQueue(t), new(Window[string])
	q.SetWindow(nil, 2)
	q.SetWindow(shared, 1)
	starves := func(name string, w *Window[string], size uint32, needsAck bool) bool {
		_, starves := q.Reserve(&name, w, size, needsAck)
		return starves
	}
	got := []bool{
		starves("", shared, 1, true), starves("shared", shared, 1, true),
		starves("", nil, 1<<30, true), starves("window", nil, 1, true), starves("bytes", nil, 1, false),
	}
	if want := []bool{false, true, false, true, true}; !slices.Equal(got, want) || q.NextStarved() != nil || q.Tightest(5, shared) != 1 {
		t.Fatalf("they starve: %v, want %v", got, want)
	}
	if !q.Written(Bytes{Offered: OfferedBytes(1 << 30)}) || *q.NextStarved() != "bytes" || q.NextStarved() != nil {
		t.Error("a write should resume only the one that lacked bytes")
	}
	if !q.ReturnCredit(shared) || *q.NextStarved() != "window" || *q.NextStarved() != "shared" {
		t.Error("an ack should resume the others")
	}
}

func BenchmarkAddAndTake(b *testing.B) {
	q, it := newQueue(b), fromTopic(1)
	for n := 1; b.Loop(); n++ {
		q.Add(it, nil)
		if n%256 == 0 {
			batch, _ := q.Next()
			for range batch.Rest() {
				batch.Advance()
			}
			q.Leave(batch)
		}
	}
}

func TestPageEndsAtItsBytesAndBeforeALargeMessage(t *testing.T) {
	onDisk := func(size uint32) item {
		return item{Delivery: new(""), Entry: entrylist.Entry{Size: size, Flags: entrylist.Stored}}
	}
	small, large, inMemory := onDisk(1000), onDisk(loader.LargeBytes), onDisk(1000)
	inMemory.Entry.Message = new(message.Message)
	for want, items := range map[int][]item{1: {large, small}, 2: {small, {}, inMemory, small, large, small}, 4: slices.Repeat([]item{small}, 9)} {
		var p Page
		Select(&p, items, 4000)
		if len(p.entries) != want {
			t.Errorf("a page has %d messages, want %d", len(p.entries), want)
		}
	}
}
