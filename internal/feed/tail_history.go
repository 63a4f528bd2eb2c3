package feed

import "context"

func (t *tail) endReplay() {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	t.replaying = false
	t.wakeReadersLocked()
}

// awaitHistory waits until so many events follow position, or no more of the history will come for now.
// Without it a poll could not tell the end of the history from a read of the disk.
func (t *tail) awaitHistory(ctx context.Context, position uint64, events int) {
	for {
		t.tails.mu.Lock()
		t.advanceLocked(position)
		enough := !t.replaying || t.moved != nil || t.first+uint64(len(t.events)) >= position+uint64(events)
		arrived := t.arrivalLocked()
		t.tails.mu.Unlock()
		if enough {
			return
		}
		select {
		case <-arrived:
		case <-t.ctx.Done():
			return
		case <-ctx.Done():
			return
		}
	}
}
