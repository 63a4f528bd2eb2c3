// Package repartition copies a store into another number of partitions.
package repartition

import (
	"cmp"
	"encoding/json"
	"iter"
	"slices"

	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/loader"
	"bridge/core/internal/message"
	"bridge/core/internal/partset"
	"bridge/core/internal/record"
	"bridge/core/internal/retained"
)

// commitBytes is about the size of each commit.
const commitBytes = 4 << 20

// Copy copies all that some partitions hold into others, which are empty. No broker may have any of them open.
func Copy(from, to []journal.Partition) error {
	r := &copying{from: from, to: to, homes: map[uint64]int{retained.Holder: partset.Primary}, batches: make([]journal.Batch, len(to))}
	for number := range from {
		if err := r.copyState(number); err != nil {
			return err
		}
	}
	if err := r.copyMessages(); err != nil {
		return err
	}
	return r.flush()
}

type copying struct {
	from, to []journal.Partition
	homes    map[uint64]int // of the queues, by id
	batches  []journal.Batch
	bytes    int
}

func (r *copying) copyState(number int) error {
	all, err := r.from[number].State()
	for _, queues := range []bool{true, false} { // the queues first, since they say where the rest goes
		if err != nil {
			break
		}
		err = record.Each(all, func(key record.Key, state journal.State) error {
			if (key.Type == record.OfQueue) != queues {
				return nil
			}
			to, err := r.place(number, key, &state)
			for partition := range to.All {
				r.batches[partition].State = append(r.batches[partition].State, state)
			}
			return cmp.Or(err, r.grow(len(state.Key)+len(state.Value)))
		})
	}
	return err
}

// place returns where a record goes, if anywhere. It may rewrite the record.
func (r *copying) place(from int, key record.Key, state *journal.State) (partset.Set, error) {
	copied := key.Table == record.UserTable || key.Table == record.DefinitionTable
	switch home, known := r.homes[key.Queue]; {
	case key.Type == record.OfQueue:
		return r.placeQueue(key.Queue, state)
	case known: // It belongs to that queue.
		return partset.Only(home), nil
	case key.Type == record.OfRule && partset.RuleHome(key.On, len(r.from)) == from, copied && from == partset.Primary:
		return partset.Every(len(r.to)), nil
	case key.Type == record.OfTable && !copied:
		return partset.Only(partset.Primary), nil
	}
	return 0, nil
}

func (r *copying) placeQueue(id uint64, state *journal.State) (partset.Set, error) {
	var q record.Queue
	if err := json.Unmarshal(state.Value, &q); err != nil || q.Kind == kind.Outbox {
		return 0, err
	}
	r.homes[id] = partset.Primary
	if q.Kind == kind.Named || q.Kind == kind.Backlog {
		r.homes[id] = partset.Home(q.Name, len(r.to))
	}
	q.Unclaimed = 0 // each partition releases what it turns out not to need
	*state = record.New(state.Key, q)
	return partset.Only(r.homes[id]), nil
}

// A storedSource is a partition's messages, with the next one at hand.
type storedSource struct {
	next func() (journal.Stored, error, bool)
	head journal.Stored
}

// copyMessages merges the sources by id. Those that have an id in common have it from an earlier Copy.
func (r *copying) copyMessages() error {
	var sources []*storedSource
	for _, p := range r.from {
		next, stop := iter.Pull2(storedIn(p))
		defer stop()
		sources = append(sources, &storedSource{next: next})
	}
	for {
		for _, s := range sources {
			if s.head.Message == nil {
				var err error
				s.head, err, _ = s.next()
				if err != nil {
					return err
				}
			}
		}
		sources = slices.DeleteFunc(sources, func(s *storedSource) bool { return s.head.Message == nil })
		if len(sources) == 0 {
			return nil
		}
		m := slices.MinFunc(sources, func(a, b *storedSource) int { return cmp.Compare(a.head.Message.ID, b.head.Message.ID) }).head.Message
		var holds []journal.Hold
		for _, s := range sources {
			if s.head.Message.ID == m.ID {
				holds, s.head = append(holds, s.head.Holds...), journal.Stored{}
			}
		}
		if err := r.add(m, holds); err != nil {
			return err
		}
	}
}

func storedIn(p journal.Partition) iter.Seq2[journal.Stored, error] {
	return func(yield func(journal.Stored, error) bool) {
		var ids []uint64
		var holds [][]journal.Hold
		var size uint32
		wanted := true
		load := func() {
			messages := make([]*message.Message, len(ids))
			err := p.Load(ids, messages)
			for i := 0; i < len(ids) && wanted; i++ {
				wanted = messages[i] == nil && err == nil || yield(journal.Stored{Message: messages[i], Holds: holds[i]}, err)
			}
			ids, holds, size = ids[:0], holds[:0], 0
		}
		err := p.Messages(func(s *journal.Summary) {
			if !wanted {
				return
			}
			ids, holds, size = append(ids, s.ID), append(holds, slices.Clone(s.Holds)), size+s.Size
			if size >= loader.MostBytes {
				load()
			}
		})
		load()
		if wanted && err != nil {
			yield(journal.Stored{}, err)
		}
	}
}

func (r *copying) add(m *message.Message, holds []journal.Hold) error {
	for partition := range r.batches {
		here := slices.DeleteFunc(slices.Clone(holds), func(h journal.Hold) bool {
			home, known := r.homes[h.Queue]
			return !known || home != partition
		})
		if len(here) > 0 {
			r.batches[partition].Messages = append(r.batches[partition].Messages, journal.Stored{Message: m, Holds: here})
		}
	}
	return r.grow(m.Size() + journal.RecordOverhead)
}

func (r *copying) grow(bytes int) error {
	r.bytes += bytes
	if r.bytes < commitBytes {
		return nil
	}
	return r.flush()
}

func (r *copying) flush() error {
	for partition := range r.batches {
		if b := &r.batches[partition]; len(b.State)+len(b.Messages) > 0 {
			if err := r.to[partition].Commit(b); err != nil {
				return err
			}
			*b = journal.Batch{}
		}
	}
	r.bytes = 0
	return nil
}
