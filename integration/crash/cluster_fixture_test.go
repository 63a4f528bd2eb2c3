//go:build unix

package crash

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"bridge/core"
	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/internal/cluster"
)

// The queue and its dead store live in different partitions, and the letter is on its way.
var (
	leaving  = peer.Queue("leaving")
	arriving = peer.Queue("arrived")
)

func linkedCluster(t *testing.T) (*harness.Cluster, *peer.Remote) {
	t.Helper()
	remote, err := peer.NewRemote()
	peer.Check(t, err)
	t.Cleanup(remote.Close)
	// With a certificate of its own, the cluster stores no key.
	certified := harness.Start(t, "")
	certified.Stop()
	return harness.NewCluster(t, fmt.Sprintf(fixtureConfig+"tls: {cert: %q, key: %q}\nqueues: [{match: %s, dead_store: %q}]",
		remote.URL(), certified.CertFile(), filepath.Join(certified.DataDir(), "key.pem"), leaving.Name, "queue:"+arriving.Name)), remote
}

// replicasOf returns the folder of a node's replicas. Its copies are only a cache.
func replicasOf(b *harness.Broker) string {
	return filepath.Join(cluster.Dir(b.DataDir()), "jetstream")
}

// writeCluster leaves the nodes killed.
func writeCluster(t *testing.T, c *harness.Cluster) {
	t.Helper()
	c.Start()
	c.AwaitHealthy()
	source := c.OwnerOf(core.Home(leaving.Name, cluster.DefaultPartitions))
	destination := c.OwnerOf(core.Home(arriving.Name, cluster.DefaultPartitions))
	if source == destination {
		t.Fatal("the letter would not leave its partition")
	}
	writeQueues(t, source)
	writeSessions(t, source)
	w := worker(t, source, leaving.Name)
	peer.Check(t, w.Publish(text(leaving, "on its way")))
	d := w.Hold(t)
	peer.AwaitService(t, source)
	destination.Kill()
	peer.Check(t, w.Reject(d))
	peer.Check(t, w.Publish(text(leaving, "synced behind it")))
	for _, b := range c.Others(destination) {
		b.Kill()
	}
}

func checkCluster(t *testing.T, c *harness.Cluster, remote *peer.Remote) {
	t.Helper()
	c.Start()
	c.AwaitHealthy()
	b := c.Nodes[0]
	worker(t, b, arriving.Name).Expect(t, text(arriving, "on its way"))
	worker(t, b, leaving.Name).Expect(t, text(leaving, "synced behind it"))
	checkQueues(t, b)
	checkSessions(t, b, remote)
}

func TestClusterWithEveryKindOfRecordOpensWhole(t *testing.T) {
	t.Parallel()
	c, remote := linkedCluster(t)
	writeCluster(t, c)
	if *newFixture != "" {
		dir := t.TempDir()
		for _, b := range c.Nodes {
			peer.Check(t, os.CopyFS(filepath.Join(dir, c.Name(b)), os.DirFS(replicasOf(b))))
		}
		var packed bytes.Buffer
		w := zip.NewWriter(&packed)
		peer.Check(t, w.AddFS(os.DirFS(dir)))
		peer.Check(t, w.Close())
		peer.Check(t, os.WriteFile(filepath.Join("testdata", "cluster", *newFixture+".zip"), packed.Bytes(), 0o600))
	}
	checkCluster(t, c, remote)
}

func TestClusterOfEveryReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	fixtures, _ := filepath.Glob("testdata/cluster/*.zip")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			nodes, err := zip.OpenReader(fixture)
			peer.Check(t, err)
			defer nodes.Close()
			c, remote := linkedCluster(t)
			for _, b := range c.Nodes {
				replicas, err := fs.Sub(nodes, c.Name(b))
				peer.Check(t, err)
				peer.Check(t, os.CopyFS(replicasOf(b), replicas))
			}
			checkCluster(t, c, remote)
		})
	}
}
