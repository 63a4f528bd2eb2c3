package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"bridge/core"
	"bridge/internal/clock"
	"bridge/store"
)

// importKey is the state record that stands in each partition until it is known
// what became of an import. Its value names the entry in the first bucket that decides that.
const importKey = "import"

// The outcomes of an import. Whoever writes one first has decided.
const (
	importDone   = "done"
	importUndone = "undone"
)

// Import joins the cluster for as long as it takes to load a single node's store.
// The cluster must hold no message; its queues, sessions and rules are replaced.
// The next owners undo an import that did not finish.
func Import(ctx context.Context, o Options, storeDir string) (r store.Report, err error) {
	n, err := Open(o)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, n.Close()) }()
	scratch, err := n.newScratch()
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, scratch.close()) }()
	// A copy, since opening the store itself would write to it.
	if r, err = store.Salvage(storeDir, scratch.path("source")); err != nil {
		return r, err
	}
	if len(r.Damage) > 0 {
		return r, fmt.Errorf("%s is damaged: %s; import what verify --salvage copies out", r.File, r.Damage[0])
	}
	_, source, err := scratch.open("source")
	if err != nil {
		return r, err
	}
	if err := n.join(ctx); err != nil {
		return r, err
	}
	// A cluster that is in use must not lose its owners to a mistake.
	for _, lp := range n.partitions {
		if err := lp.follower.inspect(ctx, checkEmpty); err != nil {
			return r, err
		}
	}
	return r, n.load(ctx, source)
}

func (n *Node) load(ctx context.Context, source core.Partition) (err error) {
	defer context.AfterFunc(ctx, n.stop)()
	var partitions []core.Partition
	for _, lp := range n.partitions {
		e, err := lp.acquire(ctx)
		if err != nil {
			return err
		}
		// The lease is left to run out, because the owner that it was taken from may still be acting on it.
		defer e.close() // the commit that failed has said why
		defer context.AfterFunc(ctx, func() { e.end(context.Cause(ctx)) })()
		if err := e.takeOver(); err != nil {
			return err
		}
		p, err := e.Open(lp.number)
		if err != nil {
			return err
		}
		defer p.Close() // likewise
		// A copy that was only inspected may have been between two commits.
		if err := checkEmpty(p); err != nil {
			return err
		}
		partitions = append(partitions, p)
	}
	name := importKey + "." + rand.Text()
	for _, p := range partitions {
		if err := replaceState(p, core.State{Key: importKey, Value: []byte(name)}); err != nil {
			return err
		}
	}
	if err := core.Repartition([]core.Partition{source}, partitions); err != nil {
		return err
	}
	outcome, err := n.decide(ctx, name, importDone)
	if err == nil && outcome != importDone {
		err = errors.New("another node took a partition meanwhile, and has undone the import")
	}
	return err
}

// inspect lets step read the copy, once that has reached the stream's end.
func (f *follower) inspect(ctx context.Context, step func(core.Partition) error) error {
	for !f.warm.Load() {
		if err := f.step(ctx); err != nil && (!errors.Is(err, errStreamUnreadable) || !clock.Sleep(ctx, retryPause)) {
			return err
		}
	}
	p, err := f.open(readOnly{})
	if err != nil {
		return err
	}
	defer p.Close() // it has written nothing
	if name, err := unsettledImport(p); name != "" || err != nil {
		return err // what it holds is known only once that is settled
	}
	return step(p)
}

// acquire takes the lease whether it has run out or not.
func (lp *localPartition) acquire(ctx context.Context) (*Epoch, error) {
	for {
		_ = lp.lease.refresh(ctx) // then the claim fails
		seen := lp.lease.last()
		if err := seen.checkProtocol(); err != nil {
			return nil, err
		}
		if e, err := lp.claim(ctx, seen); err == nil || !clock.Sleep(ctx, retryPause) {
			return e, err
		}
	}
}

// decide proposes an outcome, and returns the one that was proposed first.
func (n *Node) decide(ctx context.Context, name, proposal string) (string, error) {
	bucket := n.partitions[0].lease.bucket
	for {
		soon, cancel := context.WithTimeout(ctx, requestTimeout)
		_, err := bucket.Update(soon, name, []byte(proposal), 0)
		outcome := proposal
		if err != nil {
			var entry jetstream.KeyValueEntry
			if entry, err = bucket.Get(soon, name); err == nil {
				outcome = string(entry.Value())
			}
		}
		cancel()
		if err == nil || !clock.Sleep(ctx, retryPause) {
			return outcome, err
		}
	}
}

func unsettledImport(p core.Partition) (name string, err error) {
	state, err := p.State()
	if i := slices.IndexFunc(state, func(s core.State) bool { return s.Key == importKey }); i >= 0 {
		name = string(state[i].Value)
	}
	return name, err
}

func checkEmpty(p core.Partition) error {
	messages := 0
	if err := p.Messages(func(*core.Summary) { messages++ }); err != nil || messages == 0 {
		return err
	}
	return fmt.Errorf("the cluster is not empty: one of its partitions holds %d messages", messages)
}

// replaceState deletes all state records, and writes the given ones.
func replaceState(p core.Partition, instead ...core.State) error {
	state, err := p.State()
	if err != nil {
		return err
	}
	for i := range state {
		state[i].Value = nil
	}
	return p.Commit(&core.Batch{State: append(state, instead...)})
}

// settleImport keeps what an import has left in a partition if that was done, and else empties the partition.
func (n *Node) settleImport(ctx context.Context, p core.Partition) error {
	name, err := unsettledImport(p)
	if name == "" || err != nil {
		return err
	}
	switch outcome, err := n.decide(ctx, name, importUndone); {
	case err != nil:
		return err
	case outcome == importDone:
		return p.Commit(&core.Batch{State: []core.State{{Key: importKey}}})
	}
	var releases []core.Change
	err = p.Messages(func(s *core.Summary) {
		for _, h := range s.Holds {
			releases = append(releases, core.Change{ID: s.ID, Hold: h, Release: true})
		}
	})
	if err != nil {
		return err
	}
	for some := range slices.Chunk(releases, 10_000) {
		if err := p.Commit(&core.Batch{Changes: some}); err != nil {
			return err
		}
	}
	return replaceState(p)
}
