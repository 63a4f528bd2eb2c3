package core

import (
	"context"
	"sync"
	"sync/atomic"

	"bridge/core/internal/wakeup"
)

// A letterQueue holds the kept deaths whose dead stores are in other partitions. Each
// needs room reserved there before its message may go, which no caller can wait for.
type letterQueue struct {
	concluded atomic.Int64
	advanced  wakeup.Signal // fires when concluded has risen

	mu      sync.Mutex
	waiting []death
	added   int64
	sending bool // a goroutine is working through waiting
}

func (m *mesh) forwardLetter(d death) {
	l := &m.letters
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, d)
	l.added++
	if !l.sending {
		l.sending = true
		go m.sendLetters()
	}
}

// take returns the next run of deaths. If there is none, the goroutine that asked must end.
func (l *letterQueue) take() []death {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, bytes := 0, 0
	for n < min(len(l.waiting), loadEntries) && bytes < pageBytes {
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

// await returns once each death so far has its letter in an outbox, or is held.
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

func (m *mesh) sendLetters() {
	b := m.broker
	c := b.ownClient(context.Background(), nil)
	defer c.cancel(nil)
	for run := m.letters.take(); len(run) > 0; run = m.letters.take() {
		var e errands
		var txs []*Tx
		var deaths []*death
		for i := range run {
			d := &run[i]
			var tx *Tx
			if original, _ := b.loadOne(d.entry); original != nil { // if it is damaged, the next attempt says so
				tx = b.letterOf(d, original, &e)
			}
			if tx == nil {
				d.conclude(false, &e)
				continue
			}
			txs, deaths = append(txs, tx), append(deaths, d)
		}
		taken := 0
		for n := 1; taken < len(txs) && n > 0; taken += n {
			n, _ = c.exchange(txs[taken:], keptLetter, false, &e) // what is not taken is held, whatever the reason
		}
		for i, d := range deaths {
			d.conclude(i < taken, &e)
		}
		b.finish(&e)
		m.letters.concluded.Add(int64(len(run)))
		m.letters.advanced.Fire()
		for partition := range m.others().all {
			if t := m.current(partition); t != nil {
				_ = m.drain(t.ctx, t.peer) // this only paces the next run
			}
		}
	}
}
