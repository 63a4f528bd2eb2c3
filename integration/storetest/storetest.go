// Package storetest holds the conformance suite that every core.Store must pass.
package storetest

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bridge/core"
)

// Run tests the stores that open returns. Each must be empty.
func Run(t *testing.T, open func(*testing.T) core.Store) {
	t.Helper()
	for name, test := range map[string]func(*testing.T, core.Store){
		"KeepsEveryFieldOfAMessage":     keepsEveryField,
		"KeepsPartitionsApart":          keepsPartitionsApart,
		"AgreesWithAMapAcrossReopening": agreesWithAMap,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func partition(t failer, s core.Store, number int) core.Partition {
	t.Helper()
	p, err := s.Open(number)
	must(t, err)
	return p
}

// FullMessage returns a message with every field that is stored.
func FullMessage(id uint64) *core.Message {
	return &core.Message{
		ID: id, To: core.TopicAddress("a/b"), Body: bytes.Repeat([]byte{0, 0xff, 'x'}, 50), ContentType: "text/plain",
		Headers: []core.Header{{Name: "k", Value: "1"}, {Name: "k"}}, ReplyTo: core.QueueAddress("replies"),
		SentTo: new(core.TopicAddress("a/first")), CorrelationID: "\xff", Group: "g", Key: "item", Origin: "mqtt:a", Time: 1, Deadline: 2, Due: 3,
		Death: &core.Death{Origin: core.QueueAddress("q"), To: core.TopicAddress("t"), Trail: []core.Address{core.QueueAddress("q")}},
		Via: &core.Via{
			Exchange: "x", Key: "k", CC: []string{"cc"}, Priority: 3, Properties: "\x00\xff",
			Deaths: []core.PastDeath{{Queue: "q", Reason: core.Rejected, Count: 2, At: 4, Exchange: "y", Keys: []string{"old"}}},
		},
		Guarantee: core.ExactlyOnce, Priority: -4, Retain: true, UTF8: true,
		Blanks: core.BlankUTF8 | core.BlankContentType | core.BlankCorrelationID,
	}
}

func keepsEveryField(t *testing.T, s core.Store) {
	want := FullMessage(7)
	fields := reflect.ValueOf(want).Elem()
	for field, value := range fields.Fields() {
		stored := field.IsExported() && field.Name != "AsSent" // That one only spares an encoder some work.
		if stored && value.IsZero() {
			t.Fatalf("FullMessage lacks %s", field.Name)
		}
	}
	want.Body = bytes.Repeat(want.Body, 20_000) // more than any store takes in one piece
	p := partition(t, s, 0)
	must(t, p.Commit(&core.Batch{Messages: []core.Stored{{Message: want, Holds: []core.Hold{{Queue: 2}}}}}))
	must(t, p.Close())
	p = partition(t, s, 0)
	got := make([]*core.Message, 1)
	must(t, p.Load([]uint64{7}, got))
	for _, from := range []int{0, 1, 70_001, len(want.Body) - 5000} {
		part := make([]byte, 5000)
		must(t, p.ReadBody(7, len(want.Body)-from, part))
		if !bytes.Equal(part, want.Body[from:from+len(part)]) {
			t.Fatalf("the body from byte %d on came back as %.100q", from, part)
		}
	}
	if err := p.ReadBody(8, 1, make([]byte, 1)); !errors.Is(err, core.ErrNotFound) {
		t.Fatalf("reading the body of a message that is not there gave %v", err)
	}
	must(t, p.Close())
	if !reflect.DeepEqual(got[0], want) {
		t.Fatalf("the message came back as %.500v", got[0])
	}
}

func keepsPartitionsApart(t *testing.T, s core.Store) {
	first, second := partition(t, s, 0), partition(t, s, 1)
	must(t, first.Commit(&core.Batch{State: []core.State{{Key: "k", Value: []byte("v")}}}))
	must(t, first.Close())
	state, err := second.State()
	must(t, err)
	must(t, second.Close())
	if len(state) != 0 {
		t.Fatalf("the other partition holds %q", state)
	}
}

// A content is what a partition should hold.
type content struct {
	bodies map[uint64][]byte
	holds  map[uint64]map[uint64]core.Hold // by message, then by queue
	state  map[string]string
	last   uint64
}

func agreesWithAMap(t *testing.T, s core.Store) {
	c := content{bodies: map[uint64][]byte{}, holds: map[uint64]map[uint64]core.Hold{}, state: map[string]string{}}
	batches := rapid.Custom(c.draw)
	p := partition(t, s, 0)
	for round := range 60 {
		batch := batches.Example(round)
		c.apply(batch)
		must(t, p.Commit(batch))
		switch round % 5 {
		case 1:
			must(t, p.Commit(batch)) // as after an answer that was lost
		case 3:
			must(t, p.Close())
			p = partition(t, s, 0)
		}
		c.compare(t, p, round%5 == 3)
	}
	must(t, p.Close())
}

func (c *content) draw(t *rapid.T) *core.Batch {
	b, id := new(core.Batch), c.last
	hold := func(queue uint64) core.Hold {
		return core.Hold{
			Queue: queue, Deadline: core.Instant(rapid.Int64Min(0).Draw(t, "")), Due: core.Instant(rapid.Int64Min(0).Draw(t, "")),
			Failures: rapid.Uint16().Draw(t, ""), Pin: rapid.Uint16().Draw(t, ""), Marks: rapid.Uint16().Draw(t, ""),
		}
	}
	for range rapid.IntRange(0, 80).Draw(t, "messages") {
		id += rapid.Uint64Range(1, 3).Draw(t, "gap")
		size := rapid.SampledFrom([]int{0, 10, 300, 300, 2000, 20_000}).Draw(t, "size")
		s := core.Stored{Message: &core.Message{ID: id, To: core.TopicAddress("t"), Body: bytes.Repeat([]byte{byte(id)}, size)}}
		for _, queue := range rapid.SliceOfNDistinct(rapid.Uint64Range(2, 3), 1, 2, rapid.ID).Draw(t, "queues") {
			s.Holds = append(s.Holds, hold(queue))
		}
		b.Messages = append(b.Messages, s)
	}
	for range rapid.IntRange(0, 8).Draw(t, "runs") {
		from, queue := id-rapid.Uint64Range(0, id).Draw(t, "back"), rapid.Uint64Range(2, 3).Draw(t, "queue")
		for i := range rapid.Uint64Range(1, 100).Draw(t, "changes") {
			b.Changes = append(b.Changes, core.Change{ID: from + i, Hold: hold(queue), Release: rapid.IntRange(0, 9).Draw(t, "") < 8})
		}
	}
	for range rapid.IntRange(0, 4).Draw(t, "states") {
		key := rapid.SampledFrom([]string{"a", "b/\x00\xff", strings.Repeat("long", 20_000)}).Draw(t, "key")
		b.State = append(b.State, core.State{Key: key, Value: rapid.SampledFrom([][]byte{nil, {}, []byte("v")}).Draw(t, "value")})
	}
	return b
}

func (c *content) apply(b *core.Batch) {
	for _, s := range b.Messages {
		c.last = s.Message.ID
		c.bodies[c.last], c.holds[c.last] = s.Message.Body, make(map[uint64]core.Hold)
		for _, h := range s.Holds {
			c.holds[c.last][h.Queue] = h
		}
	}
	for _, change := range b.Changes {
		holds := c.holds[change.ID]
		if _, held := holds[change.Hold.Queue]; held && !change.Release {
			holds[change.Hold.Queue] = change.Hold
		} else if delete(holds, change.Hold.Queue); len(holds) == 0 {
			delete(c.holds, change.ID)
		}
	}
	for _, s := range b.State {
		delete(c.state, s.Key)
		if s.Value != nil {
			c.state[s.Key] = string(s.Value)
		}
	}
}

func (c *content) compare(t *testing.T, p core.Partition, reopened bool) {
	t.Helper()
	records, err := p.State()
	must(t, err)
	state := make(map[string]string)
	for _, s := range records {
		state[s.Key] = string(s.Value)
	}
	if !maps.Equal(state, c.state) {
		t.Fatalf("the state is %.20q, want %.20q", state, c.state)
	}
	var ids []uint64
	byQueue := func(a, b core.Hold) int { return cmp.Compare(a.Queue, b.Queue) }
	must(t, p.Messages(func(s *core.Summary) {
		ids = append(ids, s.ID)
		got, want := slices.SortedFunc(slices.Values(s.Holds), byQueue), slices.SortedFunc(maps.Values(c.holds[s.ID]), byQueue)
		if !slices.Equal(got, want) || s.Topic != "t" || int(s.Size) != 1+len(c.bodies[s.ID]) {
			t.Errorf("the summary is %+v, want the holds %+v", s, want)
		}
	}))
	if want := slices.Sorted(maps.Keys(c.holds)); !slices.Equal(ids, want) {
		t.Fatalf("the messages are %v, want %v", ids, want)
	}
	all := slices.Sorted(maps.Keys(c.bodies))
	loaded := make([]*core.Message, len(all))
	must(t, p.Load(all, loaded))
	for i, id := range all {
		m, held := loaded[i], c.holds[id] != nil
		if m == nil && held || m != nil && (reopened && !held || !bytes.Equal(m.Body, c.bodies[id])) {
			t.Fatalf("message %d loads as %.100v; it has %d holds", id, m, len(c.holds[id]))
		}
	}
}
