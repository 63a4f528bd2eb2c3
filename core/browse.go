package core

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/internal/binenc"
)

// Messages are loaded in runs of this many, or this large.
const (
	loadEntries = 256
	loadBytes   = 128 << 10
)

// pageBytes is about the most that another partition is sent in one answer.
const pageBytes = 256 << 10

// Browse returns a queue's ready and delayed messages with ids above after, in order of id. It takes nothing.
// It yields ErrNotFound if there is no such queue, and goes on after a message that cannot be read.
func (b *Broker) Browse(ctx context.Context, queue string, after uint64) iter.Seq2[*Message, error] {
	if q := b.Queue(queue); q != nil {
		return q.browse(after)
	}
	return func(yield func(*Message, error) bool) {
		for request, more := (pageRequest{Queue: queue, After: after}), true; more; {
			p, err := browsing.askWithRetry(ctx, b, b.home(queue), request)
			if err != nil {
				yield(nil, err)
				return
			}
			if p.Damage != "" && !yield(nil, errors.New(p.Damage)) ||
				slices.ContainsFunc(p.messages(), func(m *Message) bool { return !yield(m, nil) }) {
				return
			}
			request.After, request.Last, more = p.After, p.Last, p.More
		}
	}
}

type pageRequest struct {
	Queue       string
	After, Last uint64 // the first request leaves Last to the answer
}

// A page is some messages for another partition.
type page struct {
	Messages    []byte
	Damage      string
	After, Last uint64
	More        bool
}

func (p page) messages() (all []*Message) {
	for r := binenc.NewReader(p.Messages); r.More(); {
		if m := readPublished(r); r.Err() == nil {
			all = append(all, m)
		}
	}
	return all
}

func (b *Broker) browsePage(_ caller, request pageRequest) (page, error) {
	q, err := b.existing(request.Queue)
	if err != nil {
		return page{}, err
	}
	p := page{Last: cmp.Or(request.Last, b.ids.Load())}
	var w binenc.Writer
	for m, err := range q.browse(request.After) {
		if err != nil {
			p.Damage = err.Error()
			continue
		}
		p.More = len(w.B) >= pageBytes
		if p.More || m.ID > p.Last {
			break
		}
		writePublished(&w, m)
		p.After = m.ID
	}
	p.Messages = w.B
	return p, nil
}

func (q *Queue) browse(after uint64) iter.Seq2[*Message, error] {
	return func(yield func(*Message, error) bool) {
		for run := range q.pages(after) {
			now := Now()
			run = slices.DeleteFunc(run, func(en entrylist.Entry) bool { return en.Deadline.Passed(now) })
			for m, err := range q.broker.messages(run) {
				if !yield(m, err) {
					return
				}
			}
		}
	}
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

// waitingLocked returns the first n ready or delayed entries above an id.
func (q *Queue) waitingLocked(after uint64, n int) []entrylist.Entry {
	var run []entrylist.Entry
	for _, l := range q.subqueues {
		for _, list := range l.lists() {
			en, ok := list.After(after)
			for taken := 0; ok && taken < n; taken++ {
				run = append(run, en)
				en, ok = list.After(en.ID)
			}
		}
	}
	slices.SortFunc(run, entrylist.ByID)
	return run[:min(n, len(run))]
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
