package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"bridge/core"
	"bridge/internal/cluster"
)

// A Cluster is three brokers, each of which reaches the others through a proxy.
type Cluster struct {
	Nodes []*Broker // n1, n2 and n3

	t     testing.TB
	wires map[[2]*Broker]*wire // by the node that dials and the one that listens
}

// StartCluster runs three nodes with the given configuration, and waits until they serve.
func StartCluster(t testing.TB, config string) *Cluster {
	t.Helper()
	c := NewCluster(t, config)
	c.Start()
	return c
}

// NewCluster is StartCluster without the start. The cluster block is in each node's Env.
func NewCluster(t testing.TB, config string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, wires: make(map[[2]*Broker]*wire)}
	nowhere := newWire(t, "") // so that no node finds a way around the proxies
	addrs := make(map[*Broker]string)
	for range 3 {
		b := New(t, config)
		c.Nodes, addrs[b] = append(c.Nodes, b), FreeAddr(t)
	}
	for _, b := range c.Nodes {
		var peers []string
		for _, other := range c.Others(b) {
			w := newWire(t, addrs[other])
			c.wires[[2]*Broker{b, other}], peers = w, append(peers, w.addr())
		}
		b.Env = append(b.Env, "BRIDGE_CLUSTER_NAME="+c.Name(b), "BRIDGE_CLUSTER_LISTEN="+addrs[b], "BRIDGE_CLUSTER_ADVERTISE="+nowhere.addr(),
			"BRIDGE_CLUSTER_PEERS="+strings.Join(peers, ","), "BRIDGE_CLUSTER_SECRET=known to these three nodes")
	}
	t.Cleanup(c.stopRunning) // before the wires are cut
	return c
}

// StartAside returns a node of a new cluster that does not own partition 0. Its Start, Stop, Kill, Write
// and Logs are those of all three nodes, so that it can stand in for a single one.
func StartAside(t testing.TB, config string) *Broker {
	t.Helper()
	c := StartCluster(t, config)
	b := c.Others(c.Owner())[0]
	b.others = c.Others(b)
	return b
}

// OthersAddrs returns a listener's address on each further node for which the broker stands.
func (b *Broker) OthersAddrs(listener string) (addrs []string) {
	for _, other := range b.others {
		addrs = append(addrs, other.Addr(listener))
	}
	return addrs
}

// Name returns a node's name.
func (c *Cluster) Name(b *Broker) string { return fmt.Sprint("n", 1+slices.Index(c.Nodes, b)) }

// Others returns all nodes but b.
func (c *Cluster) Others(b *Broker) []*Broker {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(other *Broker) bool { return other == b })
}

// Start runs all nodes, and waits until they serve.
func (c *Cluster) Start() {
	c.t.Helper()
	startTogether(c.Nodes)
}

func startTogether(nodes []*Broker) {
	for _, b := range nodes {
		if err := b.TryStart(); err != nil {
			b.t.Fatal(err)
		}
	}
	for i := 0; len(nodes) > 1 && i < len(nodes); i++ {
		b := nodes[i]
		b.AwaitReady()
		b.awaitSpread(len(nodes))
	}
}

// awaitSpread waits until no partition is going to move among so many nodes, unless the node asks for a login.
func (b *Broker) awaitSpread(nodes int) {
	b.t.Helper()
	Eventually(b.t, "the partitions are spread", func() bool {
		var s cluster.Status
		if !b.get("/api/v1/cluster", &s) {
			return b.Ready()
		}
		owned := make(map[string]int)
		for _, p := range s.Partitions {
			owned[p.Owner]++
		}
		counts := append(slices.Collect(maps.Values(owned)), make([]int, max(nodes-len(owned), 0))...)
		return owned[""] == 0 && slices.Max(counts)-slices.Min(counts) < 2
	})
}

func (c *Cluster) stopRunning() {
	var stopping sync.WaitGroup
	for _, b := range c.Nodes {
		if b.others = nil; b.current() != nil && !b.current().accounted.Load() {
			stopping.Go(b.Stop)
		}
	}
	stopping.Wait()
}

// Owner is OwnerOf partition 0.
func (c *Cluster) Owner(among ...*Broker) *Broker {
	c.t.Helper()
	return c.OwnerOf(0, among...)
}

// OwnerOf waits until one of the given nodes, or else of all, says that it owns a partition.
func (c *Cluster) OwnerOf(partition int, among ...*Broker) (owner *Broker) {
	c.t.Helper()
	if among == nil {
		among = c.Nodes
	}
	Eventually(c.t, "there is an owner", func() bool {
		return slices.ContainsFunc(among, func(b *Broker) bool {
			owner = b
			partitions := b.Status().Partitions
			return partition < len(partitions) && partitions[partition].Owner == c.Name(b)
		})
	})
	return owner
}

// AwaitHealthy waits until the cluster could lose any node again, and each has its share of the partitions.
func (c *Cluster) AwaitHealthy() {
	c.t.Helper()
	for _, b := range c.Nodes {
		b.awaitSpread(len(c.Nodes))
		Eventually(c.t, c.Name(b)+" finds the cluster healthy", func() bool {
			partitions := b.Status().Partitions
			return len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p cluster.Partition) bool {
				return p.Health != cluster.Healthy || len(p.Warm) < len(c.Nodes)
			})
		})
	}
}

// Isolate holds back all that b and the other nodes send each other, until heal lets it through late.
func (c *Cluster) Isolate(b *Broker) (heal func()) {
	each := func(do func(*sync.RWMutex)) {
		for ends, w := range c.wires {
			if slices.Contains(ends[:], b) {
				do(&w.held)
			}
		}
	}
	each((*sync.RWMutex).Lock)
	heal = sync.OnceFunc(func() { each((*sync.RWMutex).Unlock) })
	c.t.Cleanup(heal)
	return heal
}

// Ready reports whether /readyz says so.
func (b *Broker) Ready() bool { return b.get("/readyz", nil) }

// AwaitReady waits until a node has found some partition's owner.
func (b *Broker) AwaitReady() {
	b.t.Helper()
	Eventually(b.t, "the node is ready", b.Ready)
}

// Status returns the cluster as a node that asks for no login sees it, or nothing if it does not answer.
func (b *Broker) Status() (s cluster.Status) {
	b.get("/api/v1/cluster", &s)
	return s
}

// Sees reports whether the node has lately heard from the one of that name.
func (b *Broker) Sees(name string) bool {
	return slices.ContainsFunc(b.Status().Nodes, func(m cluster.Member) bool { return m.Name == name && m.Up })
}

func (b *Broker) get(path string, status *cluster.Status) bool {
	time.Sleep(5 * pollInterval) // each answer costs all three nodes work, and what is waited for takes seconds
	request, err := http.NewRequestWithContext(b.t.Context(), http.MethodGet, b.URL("admin")+path, nil)
	if err != nil {
		return false
	}
	request.Close = true
	response, err := (&http.Client{Timeout: Patience}).Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK && (status == nil || json.NewDecoder(response.Body).Decode(status) == nil)
}

// NameIn returns a name that, behind a backlog's prefix or none, lives in a partition.
func NameIn(partition int, prefix, stem string) string {
	for n := 0; ; n++ {
		if name := fmt.Sprint(stem, n); core.Home(prefix+name, cluster.DefaultPartitions) == partition {
			return name
		}
	}
}
