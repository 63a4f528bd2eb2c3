package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"bridge/core/internal/journal"
	"bridge/core/internal/partset"
)

// repartitionBytes is about the size of each commit.
const repartitionBytes = 4 << 20

// Repartition copies all that some partitions hold into others, which are empty and may be of
// another number. So a single node's store becomes a cluster's, and the reverse. No broker may have
// any of them open, and the stores of a cluster must have been copied within one Pause.
func Repartition(from, to []Partition) error {
	r := &repartition{from: from, to: to, homes: map[uint64]int{retainedHolder: primary}, batches: make([]Batch, len(to))}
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

type repartition struct {
	from, to []Partition
	homes    map[uint64]int // of the queues, by id
	batches  []Batch
	bytes    int
}

func (r *repartition) copyState(number int) error {
	records, err := r.from[number].State()
	if err != nil {
		return err
	}
	for _, queues := range []bool{true, false} { // the queues first, since they say where the rest goes
		for _, record := range records {
			if strings.HasPrefix(record.Key, queueRecords+"/") != queues {
				continue
			}
			to, err := r.place(number, &record)
			if err != nil {
				return fmt.Errorf("reading the stored record %.200q: %w", record.Key, err)
			}
			for partition := range to.All {
				r.batches[partition].State = append(r.batches[partition].State, record)
			}
			if err := r.grow(len(record.Key) + len(record.Value)); err != nil {
				return err
			}
		}
	}
	return nil
}

// place returns where a record goes, if anywhere. It may rewrite the record.
func (r *repartition) place(from int, record *State) (partset.Set, error) {
	kind, rest, _ := strings.Cut(record.Key, "/")
	owner, _, _ := strings.Cut(rest, "/")
	id, notANumber := strconv.ParseUint(owner, 10, 64)
	switch kind {
	case queueRecords:
		var q queueRecord
		if err := cmp.Or(notANumber, json.Unmarshal(record.Value, &q)); err != nil || q.Kind == outboxKind {
			return 0, err
		}
		r.homes[id] = primary
		if q.Kind == namedKind || q.Kind == backlogKind {
			r.homes[id] = Home(q.Name, len(r.to))
		}
		q.Unclaimed = 0 // each partition releases what it turns out not to need
		*record = stateRecord(record.Key, q)
		return partset.Only(r.homes[id]), nil
	case subscriptionRecords, itemRecords:
		if home, known := r.homes[id]; known {
			return partset.Only(home), nil
		}
		return 0, notANumber
	case ruleRecords:
		var on Address
		if err := on.UnmarshalText([]byte(rest)); err != nil || ruleHome(on, len(r.from)) != from {
			return 0, err
		}
		return 1<<len(r.to) - 1, nil
	case tableRecords:
		switch {
		case owner != userTable && owner != definitionTable:
			return partset.Only(primary), nil
		case from == primary:
			return 1<<len(r.to) - 1, nil
		}
		return 0, nil
	case receiptRecords:
		return 0, nil
	}
	return 0, fmt.Errorf("%w kind of record", ErrInvalid)
}

// A storedSource is a partition's messages, with the next one at hand.
type storedSource struct {
	next func() (Stored, error, bool)
	head Stored
}

// copyMessages merges the sources by id. Those that have an id in common have it from an earlier Repartition.
func (r *repartition) copyMessages() error {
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
		var holds []Hold
		for _, s := range sources {
			if s.head.Message.ID == m.ID {
				holds, s.head = append(holds, s.head.Holds...), Stored{}
			}
		}
		if err := r.add(m, holds); err != nil {
			return err
		}
	}
}

func storedIn(p Partition) iter.Seq2[Stored, error] {
	return func(yield func(Stored, error) bool) {
		var ids []uint64
		var holds [][]Hold
		var size uint32
		wanted := true
		load := func() {
			messages := make([]*Message, len(ids))
			err := p.Load(ids, messages)
			for i := 0; i < len(ids) && wanted; i++ {
				wanted = messages[i] == nil && err == nil || yield(Stored{Message: messages[i], Holds: holds[i]}, err)
			}
			ids, holds, size = ids[:0], holds[:0], 0
		}
		err := p.Messages(func(s *Summary) {
			if !wanted {
				return
			}
			ids, holds, size = append(ids, s.ID), append(holds, slices.Clone(s.Holds)), size+s.Size
			if size >= loadBytes {
				load()
			}
		})
		load()
		if wanted && err != nil {
			yield(Stored{}, err)
		}
	}
}

func (r *repartition) add(m *Message, holds []Hold) error {
	for partition := range r.batches {
		here := slices.DeleteFunc(slices.Clone(holds), func(h Hold) bool {
			home, known := r.homes[h.Queue]
			return !known || home != partition
		})
		if len(here) > 0 {
			r.batches[partition].Messages = append(r.batches[partition].Messages, Stored{Message: m, Holds: here})
		}
	}
	return r.grow(m.Size() + journal.RecordOverhead)
}

func (r *repartition) grow(bytes int) error {
	r.bytes += bytes
	if r.bytes < repartitionBytes {
		return nil
	}
	return r.flush()
}

func (r *repartition) flush() error {
	for partition := range r.batches {
		if b := &r.batches[partition]; len(b.State)+len(b.Messages) > 0 {
			if err := r.to[partition].Commit(b); err != nil {
				return err
			}
			*b = Batch{}
		}
	}
	r.bytes = 0
	return nil
}
