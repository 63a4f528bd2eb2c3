package store

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"bridge/core"
	"bridge/integration/storetest"
)

func openReplica(t *testing.T, s *Store, number int) *Replica {
	t.Helper()
	r, err := s.OpenReplica(number, false)
	must(t, err)
	t.Cleanup(func() { must(t, r.Close()) })
	return r
}

// A pair is a store whose two replicas swap places each time that a partition is opened.
type pair struct {
	t        *testing.T
	stores   [2]*Store
	replicas map[int][2]*Replica
}

func (p *pair) Open(number int) (core.Partition, error) {
	r, ok := p.replicas[number]
	if !ok {
		r = [2]*Replica{openReplica(p.t, p.stores[0], number), openReplica(p.t, p.stores[1], number)}
	}
	p.replicas[number] = [2]*Replica{r[1], r[0]}
	return r[0].Lead(writeFunc(func(records []Record, want uint64) error {
		err := r[1].Apply(records)
		if got, _ := r[1].Count(); got != want {
			p.t.Errorf("the follower counts %d records, and the leader %d", got, want)
		}
		return err
	}), nil)
}

// A writeFunc is a Replicator whose log has no room.
type writeFunc func(records []Record, count uint64) error

func (writeFunc) Append([]byte) (bool, error)                          { return false, nil }
func (f writeFunc) Write(records []Record, count uint64, _ bool) error { return f(records, count) }

func TestReplicasThatTakeTurnsConform(t *testing.T) {
	storetest.Run(t, func(t *testing.T) core.Store {
		p := &pair{t, [2]*Store{openStore(t, t.TempDir()), openStore(t, t.TempDir())}, map[int][2]*Replica{}}
		t.Cleanup(func() { must(t, errors.Join(p.stores[0].Close(), p.stores[1].Close())) })
		return p
	})
}

func TestReplicaUndoesWhatWasNotReplicatedAndCanLeadAgain(t *testing.T) {
	s := openStore(t, t.TempDir())
	t.Cleanup(func() { must(t, s.Close()) })
	r := openReplica(t, s, 0)
	put := func(key string) *core.Batch { return &core.Batch{State: []core.State{{Key: key, Value: []byte("v")}}} }

	p, err := r.Lead(writeFunc(func([]Record, uint64) error { return core.ErrFenced }), nil)
	must(t, err)
	if err := p.Commit(put("refused")); !errors.Is(err, core.ErrFenced) {
		t.Fatalf("got %v", err)
	}
	must(t, p.Close())

	p, err = r.Lead(writeFunc(func([]Record, uint64) error { return nil }), nil)
	must(t, err)
	must(t, p.Commit(put("taken")))
	state, err := p.State()
	must(t, errors.Join(err, p.Close()))
	if !slices.EqualFunc(state, put("taken").State, func(a, b core.State) bool { return a.Key == b.Key && bytes.Equal(a.Value, b.Value) }) {
		t.Fatalf("the state is %q", state)
	}
}
