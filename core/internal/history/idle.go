package history

import (
	"sync"
	"time"

	"bridge/core/internal/policy"
	"bridge/core/internal/replay"
)

const (
	// idleTime is how long a replay's place in the histories is kept between two pages.
	idleTime = time.Minute

	headBytes = 48 // with the room that its slice has to spare
)

// idleMerges keeps each replay's merge from one page to the next, since making one takes a step for each
// topic. A replay whose merge is not here makes a new one, which finds out whether anything was displaced meanwhile.
type idleMerges struct {
	mu    sync.Mutex
	all   map[replay.Cursor]idleMerge
	heads int
}

type idleMerge struct {
	*merge
	expiry *time.Timer
}

// take returns the merge that stands at c, or nil.
func (idle *idleMerges) take(c replay.Cursor) *merge {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	m, ok := idle.all[c]
	if ok {
		delete(idle.all, c)
		idle.heads -= m.Len()
		m.expiry.Stop()
	}
	return m.merge
}

// put keeps a merge and reports true, unless the others take mostBytes already. If nobody takes it, expire is called.
func (idle *idleMerges) put(c replay.Cursor, m *merge, mostBytes int64, expire func()) bool {
	idle.mu.Lock()
	defer idle.mu.Unlock()
	if _, taken := idle.all[c]; taken || policy.Exceeds(int64(idle.heads)*headBytes, mostBytes) {
		return false
	}
	if idle.all == nil {
		idle.all = make(map[replay.Cursor]idleMerge)
	}
	idle.all[c] = idleMerge{m, time.AfterFunc(idleTime, expire)}
	idle.heads += m.Len()
	return true
}
