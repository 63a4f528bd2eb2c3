package core

import (
	"context"
	"sync"
	"sync/atomic"

	"bridge/core/internal/history"
	"bridge/core/internal/loader"
	"bridge/core/internal/wakeup"
)

// A letterQueue holds the kept dead entries whose dead stores are in other partitions. Each
// needs room reserved there before its message may go, which no caller can wait for.
type letterQueue struct {
	concluded atomic.Int64
	advanced  wakeup.Signal // fires when concluded has risen

	mu      sync.Mutex
	waiting []deadEntry
	added   int64
	sending bool // a goroutine is working through waiting
}

func (cl *cluster) forwardLetter(d deadEntry) {
	l := &cl.letters
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, d)
	l.added++
	if !l.sending {
		l.sending = true
		go cl.sendLetters()
	}
}

// take returns the next run of dead entries. If there is none, the goroutine that asked must end.
func (l *letterQueue) take() []deadEntry {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, bytes := 0, 0
	for n < min(len(l.waiting), loader.MostEntries) && bytes < history.PageBytes {
		bytes += int(l.waiting[n].entry.Size)
		n++
	}
	run := l.waiting[:n:n]
	l.waiting = l.waiting[n:]
	if n == 0 {
		l.waiting, l.sending = nil, false
	}
	return run
}

// await returns once each dead entry so far has its letter in an outbox, or is held.
func (l *letterQueue) await(ctx context.Context) {
	l.mu.Lock()
	added := l.added
	l.mu.Unlock()
	for {
		advanced := l.advanced.Next()
		if l.concluded.Load() >= added {
			return
		}
		select {
		case <-advanced:
		case <-ctx.Done():
			return
		}
	}
}

func (cl *cluster) sendLetters() {
	b := cl.broker
	c := b.ownClient(context.Background(), nil)
	defer c.conn.Cancel(nil)
	for run := cl.letters.take(); len(run) > 0; run = cl.letters.take() {
		var later deferredWork
		var txs []*Tx
		var dead []*deadEntry
		for i := range run {
			d := &run[i]
			var tx *Tx
			if original, _ := b.disk.Loader.One(d.entry); original != nil { // if it is damaged, the next attempt says so
				tx = b.letterOf(d, original, &later)
			}
			if tx == nil {
				d.conclude(false, &later)
				continue
			}
			txs, dead = append(txs, tx), append(dead, d)
		}
		taken := 0
		for n := 1; taken < len(txs) && n > 0; taken += n {
			n, _ = c.commitAcross(txs[taken:], keptLetter, false, &later) // what is not taken is held, whatever the reason
		}
		for i, d := range dead {
			d.conclude(i < taken, &later)
		}
		b.finish(&later)
		cl.letters.concluded.Add(int64(len(run)))
		cl.letters.advanced.Fire()
		for partition := range cl.others().All {
			if conn := cl.current(partition); conn != nil {
				_ = cl.drain(conn.Context(), conn.peer) // this only paces the next run
			}
		}
	}
}
