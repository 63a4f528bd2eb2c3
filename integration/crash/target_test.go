package crash

import (
	"errors"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var errDown = errors.New("no node is up")

// A target is what the ledger's clients work against: one node or several.
type target interface {
	start(t *testing.T, config string)
	// addr returns the listener of a node that is up, or errDown.
	addr(listener string) (string, error)
	// excuses reports whether a fault can explain a refusal.
	excuses(*peer.Refusal) bool
	// spread reports whether two connections may be served by different partitions.
	spread() bool
	// awaitTransit waits for the messages that are between two queues, where no counter shows them.
	awaitTransit()
}

// A fault strikes a target, calls down once what it struck takes no more acks, and mends it.
type fault func(down func())

// A single is a target of one node.
type single struct {
	broker     *harness.Broker
	down       atomic.Bool // its ports may be somebody else's
	anchored   bool
	compacting int // kills that cut a compaction short
}

func (s *single) start(t *testing.T, config string) {
	t.Helper()
	s.broker = harness.Start(t, config)
}

func (*single) excuses(*peer.Refusal) bool { return false }

func (*single) spread() bool { return false }

func (*single) awaitTransit() {}

func (s *single) addr(listener string) (string, error) {
	if s.down.Load() {
		return "", errDown
	}
	return s.broker.Addr(listener), nil
}

func (s *single) crash(down func()) {
	s.down.Store(true)
	s.broker.Kill()
	if s.isCompacting() {
		s.compacting++
	}
	down()
	s.broker.Start()
	s.down.Store(false)
}

// isCompacting reports whether the store's file has its successor beside it.
func (s *single) isCompacting() bool {
	files, _ := filepath.Glob(storeFile(s.broker) + "?*")
	return len(files) > 0
}

// anchor holds messages that nobody takes, so that a compaction has several steps of copying to do.
var anchor = peer.Queue("anchor")

// provokeCompaction grows the store, purges what it added, and returns once a compaction has begun.
func (s *single) provokeCompaction(t *testing.T) {
	t.Helper()
	const megabyte = 1 << 20
	c := peer.Connect(t, s.broker, peer.MQTT3, peer.Options{Name: "ballast"})
	defer c.Drop()
	fill := func(to peer.Address, size int64) {
		peer.Check(t, c.Publish(slices.Repeat([]peer.Message{{To: to, Body: make([]byte, megabyte/8)}}, int(8*size/megabyte))...))
	}
	if !s.anchored {
		fill(anchor, 3*megabyte)
		s.anchored = true
	}
	admin := peer.AdminOf(s.broker)
	usage, err := admin.Usage()
	peer.Check(t, err)
	ballast := 2*usage.Store.Used + 4*megabyte
	fill(peer.Queue("ballast"), ballast)
	var full int64
	harness.Eventually(t, "the ballast is written", func() bool { // a broker that confirms too early must get as far as the audit
		usage, err := admin.Usage()
		peer.Check(t, err)
		full = peer.FolderSize(s.broker, "store")
		return full >= max(usage.Store.Used-megabyte, ballast-megabyte)
	})
	_, err = admin.Purge("ballast", nil)
	peer.Check(t, err)
	for deadline := time.Now().Add(peer.Patience); !s.isCompacting() && peer.FolderSize(s.broker, "store") >= full; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("a store of %d bytes was not compacted", full)
		}
	}
}
