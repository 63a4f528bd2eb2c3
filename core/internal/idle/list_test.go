package idle

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestEntriesThatStayExpireInTurnUnderOneWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var l List[string]
		entries, watches := map[string]*Entry[string]{}, 0
		began, expired := time.Now(), ""
		for _, name := range []string{"popped", "first", "removed", "second"} {
			e, unwatched := l.Add(name)
			entries[name] = e
			if unwatched {
				watches++
			}
			time.Sleep(time.Second)
		}
		l.Remove(l.Pop())
		l.Remove(entries["removed"])
		l.Watch(t.Context(), time.Minute, func(e *Entry[string]) { expired += fmt.Sprint(e.Value, " ", time.Since(began), ", ") })
		if want := "first 1m1s, second 1m3s, "; expired != want || watches != 1 || l.Len() != 0 || l.Pop() != nil {
			t.Errorf("under %d watches: %s", watches, expired)
		}
		if _, unwatched := l.Add("later"); !unwatched {
			t.Error("nobody would watch a later entry")
		}
	})
}
