package retained

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/journal"
	"bridge/core/internal/journal/journaltest"
	"bridge/core/internal/message"
)

func TestExpiredMessageIsReleasedInTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := journaltest.NewDisk()
		s := &Slots{Store: disk.Open(t), Spawn: func(work func(context.Context)) { work(t.Context()) }}
		s.Lock()
		for i, ttl := range []time.Duration{time.Hour, time.Second, time.Minute} {
			s.PutLocked(topic("a", i), entrylist.Entry{ID: uint64(i + 1), Deadline: message.Now().Add(ttl)})
		}
		s.Unlock()
		time.Sleep(2 * time.Minute)
		if err := s.Store.Sync(t.Context()); err != nil {
			t.Fatal(err)
		}
		want := []journal.Change{{ID: 2, Hold: journal.Hold{Queue: Holder}, Release: true}, {ID: 3, Hold: journal.Hold{Queue: Holder}, Release: true}}
		if !slices.Equal(disk.Changes, want) || !slices.Equal(s.Topics("#"), []string{"a/0"}) {
			t.Errorf("it wrote %+v, and retains %q", disk.Changes, s.Topics("#"))
		}
	})
}
