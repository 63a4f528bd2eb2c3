package cluster_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var work = peer.Queue("work")

func TestSessionsPurgesRulesAndLinksOutliveTheOwner(t *testing.T) {
	t.Parallel()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	defer remote.Close()
	c := start(t, fmt.Sprintf("links: [{name: up, url: %q, out: [{local: news, remote: news}]}]", remote.URL()))
	owner := c.Owner()
	others := c.Others(owner)
	device := peer.Options{Name: "device", Durable: true}
	peer.Listen(t, owner, peer.MQTT5, device, peer.Subscription{From: peer.Topic("news")}).Close()
	peer.Check(t, peer.AdminOf(owner).Declare("small", `{"max_messages": 1, "when_full": "reject"}`))
	publish(t, owner, text(peer.Queue("small"), "fits"))
	publish(t, owner, peer.Numbered(work, 0, 100)...)
	news := publish(t, owner, peer.Numbered(peer.Topic("news"), 0, 100)...)
	link, err := remote.Accept(1)
	peer.Check(t, err)
	link.Hold(t)

	owner.Kill()
	link.Drop()
	// This purge is asked during the failover. It waits for the next owner, or says that it has failed.
	inDoubt := false
	harness.Eventually(t, "the purge answers", func() bool {
		report, err := peer.AdminOf(others[0]).Purge("work", nil)
		if inDoubt = inDoubt || err != nil; !inDoubt && report.Purged != 100 {
			t.Fatalf("it purged %d", report.Purged)
		}
		return err == nil
	})
	peer.Connect(t, others[1], peer.MQTT5, device).Expect(t, news...)
	link, err = remote.Accept(10)
	peer.Check(t, err)
	defer link.Drop()
	link.Expect(t, news...)
	if connect(t, others[1], peer.MQTT5, "second").Publish(text(peer.Queue("small"), "does not")) == nil {
		t.Error("the declared rule is gone")
	}

	owner.Start()
	c.AwaitHealthy()
	consume(t, owner, work).Expect(t, publish(t, owner, text(work, "after the purge"))...)
}

func TestOwnerThatIsCutOffConfirmsNothingAndIsNotReady(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	owner := c.Owner()
	stranded := connect(t, owner, peer.STOMP, "stranded")
	heal := c.Isolate(owner)
	if stranded.Publish(text(peer.Queue("doubtful"), "x")) == nil {
		t.Fatal("a minority confirmed a message")
	}
	harness.Eventually(t, "it is not ready", func() bool { return !owner.Ready() })
	for _, p := range owner.Status().Partitions {
		if p.Health != "unavailable" {
			t.Errorf("it finds partition %d %s", p.Number, p.Health)
		}
	}
	majority := c.Others(owner)[0]
	peer.AwaitService(t, majority)
	sent := publish(t, majority, text(work, "meanwhile"))
	heal()
	c.AwaitHealthy() // Until then a partition may move back, which would disconnect the consumer.
	consume(t, owner, work).Expect(t, sent...)
}

func TestNodeThatLostItsDiskCatchesUpAndCanOwn(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	sent := publish(t, c.Nodes[0], peer.Numbered(work, 0, 5000)...)
	for _, b := range c.Nodes {
		b.Stop()
		peer.Check(t, os.RemoveAll(b.DataDir()))
		b.Start()
		c.AwaitHealthy()
	}
	consume(t, c.Nodes[0], work).Expect(t, sent...)
}

func TestClusterCommandShowsWhoOwnsWhoIsDownAndWhoseFileDiffers(t *testing.T) {
	t.Parallel()
	c := start(t, "")
	asked, down, differing := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	down.Kill()
	differing.Reload("limits: {memory: 100 mb}")
	harness.Eventually(t, "the command shows it", func() bool {
		owner := c.Name(c.Owner(asked, differing))
		shown := strings.Join(strings.Fields(asked.Run("cluster").Stdout), " ")
		for _, want := range []string{owner + " up 0", "n2 down", "differs from n1", "0 degraded " + owner, "1 degraded", "2 degraded"} {
			if !strings.Contains(shown, want) {
				return false
			}
		}
		return true
	})
}
