//go:build long

package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

// An upgrade is a cluster of the last release, with all that it has confirmed.
type upgrade struct {
	*harness.Cluster
	t         *testing.T
	confirmed map[peer.Address][]peer.Message
}

// The letters of rejects reach their dead store, which is in another partition, through an outbox.
var (
	rejects = peer.Queue(harness.NameIn(1, "", "rejects"))
	letters = peer.Queue(harness.NameIn(2, "", "letters"))
	news    = peer.Topic("news")
)

func queueIn(partition int) peer.Address { return peer.Queue(harness.NameIn(partition, "", "work")) }

func sessionIn(partition int) peer.Options {
	return peer.Options{Name: harness.NameIn(partition, "mqtt:", "device"), Durable: true}
}

func startLastRelease(t *testing.T) *upgrade {
	t.Helper()
	program := harness.LastReleaseBinary(t)
	c := harness.NewCluster(t, fmt.Sprintf("queues: [{match: %s, dead_store: 'queue:%s'}]", rejects.Name, letters.Name))
	for _, b := range c.Nodes {
		b.Program = program
	}
	c.Start()
	c.AwaitHealthy()
	for partition := range cluster.DefaultPartitions {
		peer.Listen(t, c.Nodes[0], peer.MQTT5, sessionIn(partition), peer.Subscription{From: news}).Close()
	}
	return &upgrade{Cluster: c, t: t, confirmed: make(map[peer.Address][]peer.Message)}
}

// fill has more messages confirmed by way of b, for a queue and a session in each partition.
func (u *upgrade) fill(b *harness.Broker) {
	u.t.Helper()
	for _, to := range []peer.Address{queueIn(0), queueIn(1), queueIn(2), news} {
		u.publish(b, to, 100)
	}
}

func (u *upgrade) publish(b *harness.Broker, to peer.Address, n int) {
	u.t.Helper()
	u.confirmed[to] = append(u.confirmed[to], publish(u.t, b, peer.Numbered(to, len(u.confirmed[to]), n)...)...)
}

// holdRejects takes new messages of rejects, and returns a function that turns them into letters.
func (u *upgrade) holdRejects(b *harness.Broker) (reject func()) {
	u.t.Helper()
	const count = 20
	u.publish(b, rejects, count)
	consumer := peer.Listen(u.t, b, peer.STOMP, peer.Options{Name: "rejecter", Window: count}, peer.Subscription{From: rejects})
	var held []peer.Delivery
	for range count {
		held = append(held, consumer.Hold(u.t))
	}
	return func() {
		for _, d := range held {
			peer.Check(u.t, consumer.Reject(d))
		}
		// The confirmation of what follows in the same partition shows that the rejections are stored.
		peer.Check(u.t, consumer.Publish(text(peer.Queue(harness.NameIn(1, "", "marker")), "rejected")))
		consumer.Drop()
	}
}

func (u *upgrade) expectAll(b *harness.Broker) {
	u.t.Helper()
	for partition := range cluster.DefaultPartitions {
		consume(u.t, b, queueIn(partition)).Expect(u.t, u.confirmed[queueIn(partition)]...)
		peer.Connect(u.t, b, peer.MQTT5, sessionIn(partition)).Expect(u.t, u.confirmed[news]...)
	}
	reader := consume(u.t, b, letters)
	for _, want := range u.confirmed[rejects] {
		if got := reader.Take(u.t); !slices.Equal(got.Body, want.Body) {
			u.t.Fatalf("got the letter %q, want %q", got.Body, want.Body)
		}
	}
}

// restart runs a node that is stopped on another program, or with "" on this checkout's.
func (u *upgrade) restart(b *harness.Broker, program string) {
	u.t.Helper()
	b.Program = program
	peer.Check(u.t, b.TryStart())
}

// awaitShown waits until `bridge cluster` at b says all those things.
func (u *upgrade) awaitShown(b *harness.Broker, wanted ...string) {
	u.t.Helper()
	harness.Eventually(u.t, fmt.Sprintf("%s shows %q", u.Name(b), wanted), func() bool {
		shown := strings.Join(strings.Fields(b.Run("cluster").Stdout), " ")
		return !slices.ContainsFunc(wanted, func(want string) bool { return !strings.Contains(shown, want) })
	})
}

// awaitOwnedBy waits until those nodes serve all partitions between them, each with three current replicas.
func (u *upgrade) awaitOwnedBy(nodes ...*harness.Broker) {
	u.t.Helper()
	harness.Eventually(u.t, "those nodes serve all partitions", func() bool {
		partitions := nodes[0].Status().Partitions
		return len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p cluster.Partition) bool {
			return p.Health != cluster.Healthy || !slices.ContainsFunc(nodes, func(b *harness.Broker) bool { return u.Name(b) == p.Owner })
		})
	})
}

const becameOwner = "this node is the owner now"

func TestUpgradeNodeByNodeIsRefusedByNameUntilTheLastAndLosesNothing(t *testing.T) {
	t.Parallel()
	u := startLastRelease(t)
	last := u.Nodes[2]
	u.fill(last)
	for i, advice := range []string{"upgrade n2 and n3 to", "upgrade n3 to"} {
		b := u.Nodes[i]
		u.holdRejects(last)()
		b.Stop()
		owned := strings.Count(b.Logs(), becameOwner)
		u.restart(b, "")

		older := "n3 runs " + harness.LastRelease + " (cluster protocol 1)"
		u.awaitShown(b, older, advice, u.Name(b)+" serves no client")
		b.AwaitLog(older + "; " + advice)
		u.awaitShown(last, u.Name(b)+" catching up - devel (cluster protocol 2: upgrade the other nodes)")
		u.awaitOwnedBy(u.Nodes[i+1:]...)
		u.fill(last)
		if _, err := peer.Dial(peer.STOMP, b.Addr("stomp"), peer.Options{Name: "early"}); err == nil || b.Ready() {
			t.Fatalf("%s takes clients while an older node runs", u.Name(b))
		}
		if strings.Count(b.Logs(), becameOwner) > owned {
			t.Fatalf("%s took a partition while an older node ran", u.Name(b))
		}
	}
	u.holdRejects(last)()
	last.Stop()
	u.restart(last, "")
	u.AwaitHealthy()
	u.expectAll(u.Nodes[0])
}

func TestUpgradeOfAllNodesAtOnceLosesNothingAndShutsOlderNodesOut(t *testing.T) {
	t.Parallel()
	u := startLastRelease(t)
	source, target := u.OwnerOf(1), u.OwnerOf(2)
	u.fill(source)

	// The letters stay in the outbox, since the others stop long before they could replace their target's owner.
	reject := u.holdRejects(source)
	target.Kill()
	reject()
	var stopping sync.WaitGroup
	for _, b := range u.Others(target) {
		stopping.Go(b.Stop)
	}
	stopping.Wait()

	for _, b := range u.Nodes {
		b.Program = ""
	}
	u.Start()
	u.AwaitHealthy()
	if mismatch := source.Status().Mismatch; mismatch != "" {
		t.Errorf("after the upgrade the cluster says %q", mismatch)
	}

	// A node that comes back on the last release is handed nothing, and takes nothing that is free.
	stale, leaving, staying := u.Nodes[0], u.Nodes[1], u.Nodes[2]
	stale.Stop()
	owned := strings.Count(stale.Logs(), becameOwner)
	u.restart(stale, harness.LastReleaseBinary(t))
	u.awaitShown(staying, "n1 runs "+harness.LastRelease+" (cluster protocol 1)", "upgrade n1 to")
	stale.AwaitLog("run a newer release")
	u.awaitOwnedBy(staying, leaving)
	leaving.Stop()
	for partition := range cluster.DefaultPartitions {
		u.OwnerOf(partition, staying)
	}
	u.expectAll(staying)
	if stale.Ready() || strings.Count(stale.Logs(), becameOwner) > owned {
		t.Error("a node of the last release serves the upgraded cluster")
	}
}
