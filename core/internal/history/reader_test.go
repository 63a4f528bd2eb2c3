package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/fault"
	"bridge/core/internal/ids"
	"bridge/core/internal/loader"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
	"bridge/core/internal/replay"
	"bridge/core/internal/subqueue"
	"bridge/core/operator"
)

type topic struct {
	sync.Mutex
	name      string
	entries   subqueue.Set
	displaced Displacement
	readers   int
}

func (h *topic) Topic() string                 { return h.name }
func (h *topic) EntriesLocked() *subqueue.Set  { return &h.entries }
func (h *topic) DisplacedLocked() Displacement { return h.displaced }
func (h *topic) ProtectLocked()                { h.readers++ }
func (h *topic) Unprotect()                    { h.readers-- }

// newReader has the odd ids from 1 to 5 in one history, and the even ones in another. Each id is its message's time too.
func newReader() (r *Reader, odd, even *topic) {
	odd, even = &topic{name: "odd"}, &topic{name: "even"}
	r = &Reader{Options: Options{
		Loader: new(loader.Loader), IDs: new(ids.Source),
		Rules: func() *policy.Rules { return new(policy.Rules) },
		Spawn: func(work func(context.Context)) { work(context.Background()) },
		Under: func(string) []History { return []History{odd, even} },
	}}
	r.IDs.Init(0, 1)
	for _, h := range []*topic{odd, even, odd, even, odd} {
		id := r.IDs.Next()
		m := &message.Message{ID: id, Time: message.Instant(id), To: message.TopicAddress(h.name)}
		h.entries.PutReady(subqueue.Class{}, entrylist.Entry{ID: id, Size: 1, Message: m, Flags: entrylist.Stored})
	}
	return r, odd, even
}

func anyTopic(string) bool { return true }

func TestHistoriesAreReadAsOneInBothDirections(t *testing.T) {
	r, _, _ := newReader()
	for backwards, want := range map[bool][]uint64{false: {4, 5}, true: {2, 1}} {
		var got []uint64
		for m := range r.read("#", 3, backwards) {
			got = append(got, m.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("backwards %t: got %v, want %v", backwards, got, want)
		}
	}
}

func TestPagesProtectAHistoryUntilTheyAreThroughWithIt(t *testing.T) {
	r, odd, even := newReader()
	var got []string
	for c := (replay.Cursor{Since: 2}); !c.Done; {
		page, err := r.page(&c, 2, anyTopic)
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprint(len(page), odd.readers, even.readers))
	}
	if want := []string{"1 1 1", "2 1 0", "1 0 0"}; !slices.Equal(got, want) {
		t.Errorf("the pages' lengths and the readers are %q, want %q", got, want)
	}
}

func TestCursorThatAHistoryHasMovedPastSaysSo(t *testing.T) {
	r, odd, even := newReader()
	c := replay.Cursor{Since: 1}
	if _, err := r.page(&c, 1, anyTopic); err != nil {
		t.Fatal(err)
	}
	r.Close(c)
	if odd.readers+even.readers != 0 {
		t.Fatal("a closed cursor still protects")
	}
	even.entries.Take(2)
	even.displaced = Displacement{ID: 2, At: r.IDs.Next()}
	if page, _ := r.page(&c, 10, anyTopic); len(page) > 0 || !c.Overtaken || c.Done {
		t.Errorf("it read %d messages up to %+v", len(page), c)
	}
}

func TestCutOutdatesTheCommitsPlannedBeforeIt(t *testing.T) {
	var c Cut
	before := c.Plan()
	c.Between(func() {})
	for planned, want := range map[uint64]bool{before: false, c.Plan(): true} {
		if c.Begin(planned) != want {
			t.Errorf("plan %d should go ahead: %t", planned, want)
		}
		c.End()
	}
}

func TestCopyTakesAsManyAsFitAndSaysWhereItStopped(t *testing.T) {
	r, _, _ := newReader()
	r.Log = slog.New(slog.DiscardHandler)
	var taken []message.Instant
	copied, err := r.Copy(t.Context(), operator.HistoryCopy{Filter: "#", Since: 2}, nil, func(messages []*message.Message) error {
		if len(taken)+len(messages) > 3 {
			return fault.ErrFull
		}
		for _, m := range messages {
			taken = append(taken, m.Time)
		}
		return nil
	})
	if copied != 3 || !errors.Is(err, fault.ErrFull) || !slices.Equal(taken, []message.Instant{2, 3, 4}) {
		t.Errorf("it copied %d, %v, with %v", copied, taken, err)
	}
}
