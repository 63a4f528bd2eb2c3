package core

import (
	"iter"
	"math"
	"slices"

	"bridge/core/internal/entrylist"
)

// Messages are loaded in runs of this many, or this large.
const (
	loadEntries = 256
	loadBytes   = 128 << 10
)

// A QueuedMessage is a message that waits in a queue.
type QueuedMessage struct {
	*Message
	Expires  Instant // by its own deadline or a rule's
	Attempts int     // the deliveries that have failed, as max_deliveries counts them
}

func (q *Queue) inspect(after uint64) iter.Seq2[QueuedMessage, error] {
	return func(yield func(QueuedMessage, error) bool) {
		for run := range q.pages(after) {
			now := Now()
			run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.Deadline.Passed(now) })
			for en, err := range q.broker.loaded(run) {
				if !yield(QueuedMessage{en.Message, en.Deadline, int(en.Failures)}, err) {
					return
				}
			}
		}
	}
}

func (q *Queue) browse(after uint64) iter.Seq2[*Message, error] { return messagesOf(q.inspect(after)) }

func messagesOf(queued iter.Seq2[QueuedMessage, error]) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		queued(func(m QueuedMessage, err error) bool { return yield(m.Message, err) })
	}
}

func (o localOperator) Oldest(names []string) map[string]Instant {
	times := make(map[string]Instant)
	for _, name := range names {
		q := o.broker.Queue(name)
		if q == nil {
			continue
		}
		if en, found := q.oldest(); found {
			if m, _ := o.broker.loadOne(en); m != nil { // one that cannot be read has no age
				times[name] = m.Time
			}
		}
	}
	return times
}

// oldest returns the first entry, among those that are out with consumers too.
func (q *Queue) oldest() (oldest entrylist.Entry, found bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if first := q.waitingLocked(0, 1); len(first) > 0 {
		oldest, found = first[0], true
	}
	for d := range q.deliveriesLocked {
		if d.replayed == nil && (!found || d.entry.ID < oldest.ID) {
			oldest, found = d.entry, true
		}
	}
	return oldest, found
}

// pages returns the entries that were waiting when it was called, a few at a time, holding no lock in between.
func (q *Queue) pages(after uint64) iter.Seq[[]entrylist.Entry] {
	return func(yield func([]entrylist.Entry) bool) {
		last := q.broker.ids.Load()
		for {
			q.mu.Lock()
			run := q.waitingLocked(after, loadEntries)
			q.mu.Unlock()
			run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.ID > last })
			if len(run) == 0 {
				return
			}
			after = run[len(run)-1].ID
			if !yield(run) {
				return
			}
		}
	}
}

// waitingLocked returns the first n waiting entries above an id.
func (q *Queue) waitingLocked(after uint64, n int) []entrylist.Entry {
	return q.listsLocked().Above(after, n)
}

func (b *Broker) messages(entries []entrylist.Entry) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for en, err := range b.loaded(entries) {
			if !yield(en.Message, err) {
				return
			}
		}
	}
}

// runLength returns how many of entries are loaded at once.
func runLength(entries []entrylist.Entry) (n int) {
	for size := uint32(0); n < min(len(entries), loadEntries) && size < loadBytes; n++ {
		size += entries[n].Size
	}
	return n
}

// loaded returns entries with their messages, and skips those that have gone meanwhile.
func (b *Broker) loaded(entries []entrylist.Entry) iter.Seq2[entrylist.Entry, error] {
	return func(yield func(entrylist.Entry, error) bool) {
		for len(entries) > 0 {
			n := runLength(entries)
			run := slices.Clone(entries[:n])
			if err := b.load(run); err != nil && !yield(entrylist.Entry{}, err) {
				return
			}
			for _, en := range run {
				if en.Message != nil && !yield(en, nil) {
					return
				}
			}
			entries = entries[n:]
		}
	}
}

// lastID returns the highest id in the queue, or 0.
func (q *Queue) lastID() (id uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, list := range q.listsLocked() {
		if en, ok := list.Before(math.MaxUint64); ok {
			id = max(id, en.ID)
		}
	}
	for d := range q.deliveriesLocked {
		id = max(id, d.entry.ID)
	}
	return id
}
