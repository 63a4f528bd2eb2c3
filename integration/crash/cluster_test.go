//go:build unix && long

package crash

import (
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

var rounds = flag.Int("rounds", 1, "how often the cluster's ledger goes through all its faults")

// Some flows purge five times a second, so purges meet each failover too.
func TestClusterLedgerFindsNothingLostResurrectedReorderedOrRepeated(t *testing.T) {
	t.Parallel()
	c := new(trio)
	keepLedger(t, c, mixedLoad, func(r *run) {
		anyOwner := func() *harness.Broker { return c.OwnerOf(rand.N(cluster.DefaultPartitions)) }
		faults := []fault{c.strike(anyOwner, pause), c.strike(anyOwner, c.Isolate), c.restartAll}
		for _, b := range c.Nodes { // each owns a partition, and is handed one when it is back
			faults = append(faults, c.strike(func() *harness.Broker { return b }, kill))
		}
		for _, f := range slices.Repeat(faults, *rounds) {
			r.awaitProgress()
			// A partition that has just moved may take seconds over a commit, so acks count only once all have synced.
			time.Sleep(ackSettles)
			p := probe{began: time.Now()}
			peer.AwaitService(t, c.Nodes[0])
			p.ended = time.Now()
			time.Sleep(ackSettles/2 + rand.N(ackSettles/2))
			r.suffer(f, p)
			c.AwaitHealthy()
		}
	})
}

// A trio is a target of three nodes.
type trio struct {
	*harness.Cluster
	t    *testing.T
	away sync.Map // the nodes that new connections avoid
}

func (c *trio) start(t *testing.T, config string) {
	t.Helper()
	c.t, c.Cluster = t, harness.StartCluster(t, config)
	c.AwaitHealthy()
}

func (*trio) spread() bool { return true }

// awaitTransit declares a queue in each partition, which answers once all that it owed the others has arrived.
func (c *trio) awaitTransit() {
	for partition := range cluster.DefaultPartitions {
		peer.AwaitDeclared(c.t, c.Nodes[0], harness.NameIn(partition, "", "probe"))
	}
}

// excuses lets a node say that it cannot serve.
func (*trio) excuses(r *peer.Refusal) bool { return r.Unavailable() }

func (c *trio) addr(listener string) (string, error) {
	b := c.Nodes[rand.N(len(c.Nodes))]
	if _, away := c.away.Load(b); away {
		return "", errDown
	}
	return b.Addr(listener), nil
}

func kill(b *harness.Broker) (mend func()) {
	b.Kill()
	return b.Start
}

func pause(b *harness.Broker) (mend func()) { return b.Pause() }

// strike harms one node until it has stopped serving and the other two have confirmed a message.
func (c *trio) strike(pick func() *harness.Broker, harm func(*harness.Broker) (mend func())) fault {
	return func(down func()) {
		b := pick()
		c.away.Store(b, true)
		mend := harm(b)
		others := c.Others(b)
		peer.AwaitService(c.t, others[0])
		harness.Eventually(c.t, "the others miss it", func() bool { return !others[1].Sees(c.Name(b)) })
		down()
		mend()
		c.away.Delete(b)
	}
}

func (c *trio) restartAll(down func()) {
	for _, b := range c.Nodes {
		c.away.Store(b, true)
	}
	for _, b := range c.Nodes {
		b.Kill()
	}
	down()
	c.Start()
	c.away.Clear()
}
