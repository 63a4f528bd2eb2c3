package core

import (
	"iter"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/loader"
	"bridge/core/operator"
)

func (q *Queue) inspect(after uint64) iter.Seq2[operator.QueuedMessage, error] {
	return func(yield func(operator.QueuedMessage, error) bool) {
		for run := range q.pages(after) {
			now := Now()
			run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.Deadline.Passed(now) })
			for en, err := range q.broker.disk.Loader.Each(run) {
				if !yield(operator.QueuedMessage{Message: en.Message, Expires: en.Deadline, Attempts: int(en.Failures)}, err) {
					return
				}
			}
		}
	}
}

func (q *Queue) browse(after uint64) iter.Seq2[*Message, error] { return messagesOf(q.inspect(after)) }

func messagesOf(queued iter.Seq2[operator.QueuedMessage, error]) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		queued(func(m operator.QueuedMessage, err error) bool { return yield(m.Message, err) })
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
			if m, _ := o.broker.disk.Loader.One(en); m != nil { // one that cannot be read has no age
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
	if first := q.waiting.Above(0, 1); len(first) > 0 {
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
		last := q.broker.ids.Last()
		for {
			q.mu.Lock()
			run := q.waiting.Above(after, loader.MostEntries)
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

// lastID returns the highest id in the queue, or 0.
func (q *Queue) lastID() (id uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	id = q.waiting.LastID()
	for d := range q.deliveriesLocked {
		id = max(id, d.entry.ID)
	}
	return id
}
