package journal

import "sync"

// A Waiter is told of a sync, and so needs no goroutine to wait for it.
type Waiter interface {
	// Synced runs on the committer, and must not block. It also runs if the sync will never come.
	Synced()
}

type waiters struct {
	// These are the committer's.
	due    []Waiter
	shared bool // The last sync that anybody waited for was for several.

	mu      sync.Mutex
	waiting []waiter
}

type waiter struct {
	Waiter
	seq Seq
}

// WillSync reports whether seq is not synced yet, but still can be.
func (j *Journal) WillSync(seq Seq) bool { return !j.IsSynced(seq) && !j.ended.Load() }

// Notify tells w once WillSync is false, or reports false if that is so already. It demands seq with the longest spacing.
func (j *Journal) Notify(seq Seq, w Waiter) bool {
	if j.IsSynced(seq) {
		return false
	}
	j.DemandSpaced(seq, LongestSpacing)
	j.waiters.mu.Lock()
	defer j.waiters.mu.Unlock()
	if !j.WillSync(seq) {
		return false
	}
	j.waiters.waiting = append(j.waiters.waiting, waiter{w, seq})
	return true
}

func (j *Journal) notifyWaiters() {
	ws := &j.waiters
	ws.mu.Lock()
	left := ws.waiting[:0]
	for _, w := range ws.waiting {
		if j.WillSync(w.seq) {
			left = append(left, w)
		} else {
			ws.due = append(ws.due, w.Waiter)
		}
	}
	clear(ws.waiting[len(left):])
	ws.waiting = left
	ws.mu.Unlock()

	for _, w := range ws.due {
		w.Synced()
	}
	if len(ws.due) > 0 {
		ws.shared = len(ws.due) > 1
	}
	clear(ws.due)
	ws.due = ws.due[:0]
}

// end is the committer's last step.
func (j *Journal) end() {
	close(j.stopped)
	j.ended.Store(true)
	j.notifyWaiters()
}
