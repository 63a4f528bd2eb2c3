package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
	"bridge/internal/config"
	"bridge/store"
)

func TestPartitionMovesWhenItsNodeDiesAndReturnsAndTheOthersClientsStay(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	hub, other, victim := c.OwnerOf(0), c.OwnerOf(1), c.OwnerOf(2)
	if hub == other || hub == victim || other == victim {
		t.Fatalf("the owners are %s, %s and %s", c.Name(hub), c.Name(other), c.Name(victim))
	}
	spared, moving := peer.Queue(harness.NameIn(1, "", "spared")), peer.Queue(harness.NameIn(2, "", "moving"))
	device := peer.Listen(t, hub, peer.MQTT5, peer.Options{Name: harness.NameIn(1, "mqtt:", "device")}, peer.Subscription{From: peer.Topic("news")})
	worker, sender := consume(t, hub, spared), connect(t, other, peer.STOMP, "sender")
	sent := publish(t, hub, text(moving, "before"))

	victim.Kill()
	sent = append(sent, text(moving, "during"))
	waiting := connect(t, hub, peer.STOMP, "waiting").Send(sent[1])
	for _, m := range []peer.Message{text(spared, "job"), text(peer.Topic("news"), "item")} {
		peer.Check(t, sender.Publish(m))
	}
	worker.Expect(t, text(spared, "job"))
	device.Expect(t, text(peer.Topic("news"), "item"))
	peer.Check(t, waiting.Wait())
	c.OwnerOf(2, hub, other)

	victim.Start()
	c.AwaitHealthy()
	c.OwnerOf(2, victim)
	consume(t, other, moving).Expect(t, sent...)
}

func TestNodeThatCannotServeLeavesThePartitionToTheOthers(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	unfit := c.OwnerOf(2)
	unfit.Stop()
	heal := c.Isolate(unfit)
	unfit.Start()
	for _, file := range []string{"bridge.db", "bridge-1.db", "bridge-2.db"} {
		peer.Check(t, os.MkdirAll(filepath.Join(unfit.DataDir(), "temp", file, "in the way"), 0o700))
	}
	heal()
	unfit.AwaitLog("no longer the owner")
	for partition := range cluster.DefaultPartitions {
		c.OwnerOf(partition, c.Others(unfit)...)
	}
}

// A link's start waits for every partition, while the node that reloads is the first to claim the lost one.
func TestReloadDuringAFailoverHoldsUpNoTakeover(t *testing.T) {
	t.Parallel()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	defer remote.Close()
	c := start(t, "")
	hub, other := c.OwnerOf(0), c.OwnerOf(1)
	c.OwnerOf(2).Kill()
	hub.Reload(fmt.Sprintf(`
queues: [{match: "link:up", max_messages: 2}]
links: [{name: up, url: %q, out: [{local: "$queue/%s", remote: jobs}]}]`, remote.URL(), harness.NameIn(1, "", "jobs")))
	peer.AwaitService(t, hub)

	// The queue is in another partition, and keeps what the link's backlog has no room for.
	sent := publish(t, other, peer.Numbered(peer.Queue(harness.NameIn(1, "", "jobs")), 0, 50)...)
	link, err := remote.Accept(1)
	peer.Check(t, err)
	defer link.Drop()
	link.Expect(t, sent...)
}

func TestBackupIsConsistentWhileTransactionsCrossPartitions(t *testing.T) {
	t.Parallel()
	const tokens = 20
	c := start(t, "")
	var ring []peer.Address
	for partition := range cluster.DefaultPartitions {
		ring = append(ring, peer.Queue(harness.NameIn(partition, "", "ring")))
	}
	publish(t, c.Nodes[0], peer.Numbered(ring[0], 0, tokens)...)
	for i, from := range ring {
		mover := consume(t, c.Nodes[i], from)
		go func() {
			for d, err := mover.Next(); err == nil; d, err = mover.Next() {
				mover.Commit([]peer.Delivery{d}, []peer.Message{text(ring[(i+1)%len(ring)], string(d.Body))})
			}
		}()
	}
	restored := harness.Start(t, "")
	for round := 1; round <= 3; round++ {
		harness.Eventually(t, "the tokens go round", func() bool {
			q, err := peer.AdminOf(c.Nodes[0]).Queue(ring[0].Name)
			return err == nil && q.Acked > round*tokens
		})
		restored.Stop()
		expectExit(t, c.Nodes[1].Run("backup", "--force", filepath.Join(config.StoreDir(restored.DataDir()), store.FileName)), 0, "")
		restored.Start()
		queues, err := peer.AdminOf(restored).Queues()
		peer.Check(t, err)
		held := 0
		for _, q := range queues {
			held += q.Held()
		}
		if held != tokens {
			t.Fatalf("the backup holds %d messages, want %d", held, tokens)
		}
	}
}
