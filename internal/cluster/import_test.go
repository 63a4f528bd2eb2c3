package cluster

import (
	"errors"
	"log/slog"
	"strings"
	"testing"

	"bridge/core"
	"bridge/integration/natstest"
	"bridge/store"
)

var errSource = errors.New("the source has failed")

// A failing partition has more than one commit's worth of messages before it fails.
type failing struct{ core.Partition }

func (f failing) Messages(visit func(*core.Summary)) error {
	return errors.Join(f.Partition.Messages(visit), errSource)
}

func TestImportThatFailsIsUndoneInEveryPartition(t *testing.T) {
	t.Parallel()
	o := Options{Config: Config{Name: "n", Partitions: 2, NATS: natstest.Cluster(t)}, DataDir: t.TempDir(), Log: slog.New(slog.DiscardHandler)}
	n, err := Open(o)
	must(t, err)
	defer func() { must(t, n.Close()) }()
	must(t, n.join(t.Context()))

	folder, err := store.Open(t.TempDir(), store.Options{})
	must(t, err)
	source, err := folder.Open(0)
	must(t, err)
	defer func() { must(t, errors.Join(source.Close(), folder.Close())) }()
	batch := &core.Batch{State: []core.State{
		{Key: "queue/2", Value: []byte(`{"kind":"named","name":"a"}`)}, {Key: "queue/3", Value: []byte(`{"kind":"named","name":"d"}`)},
	}}
	for id := range uint64(6) {
		batch.Messages = append(batch.Messages, core.Stored{
			Message: &core.Message{ID: 10 + id, To: core.TopicAddress("t"), Body: make([]byte, 1<<20)}, Holds: []core.Hold{{Queue: 2}, {Queue: 3}},
		})
	}
	must(t, source.Commit(batch))
	if err := n.load(t.Context(), failing{source}); !errors.Is(err, errSource) {
		t.Fatalf("got %v", err)
	}

	for _, lp := range n.partitions {
		p, err := lp.follower.open(readOnly{})
		must(t, err)
		if err := errors.Join(checkEmpty(p), p.Close()); err == nil {
			t.Fatalf("partition %d got nothing that could be undone", lp.number)
		}
		epoch, err := lp.acquire(t.Context())
		must(t, err)
		must(t, epoch.takeOver())
		p, err = epoch.Open(lp.number)
		must(t, err)
		must(t, checkEmpty(p))
		expectState(t, p, 0, "")
		must(t, epoch.close())
	}

	o.Partitions, o.DataDir = 3, t.TempDir()
	wrong, err := Open(o)
	must(t, err)
	if err := errors.Join(wrong.join(t.Context()), wrong.Close()); err == nil || !strings.Contains(err.Error(), "the cluster was made with 2") {
		t.Errorf("a node with three partitions got %v", err)
	}
}
