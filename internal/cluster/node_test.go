package cluster

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// lone returns the options of a node whose peers never answer.
func lone(t *testing.T, name, dataDir string) Options {
	t.Helper()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	c := Config{Name: name, Partitions: 1, Listen: "127.0.0.1:-1", Peers: []string{silent.Addr().String()}, Secret: "known to this node only"}
	return Options{Config: c, DataDir: dataDir, Log: slog.New(slog.DiscardHandler)}
}

func TestFolderServesOnlyTheNodeThatItWasMadeFor(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	first, renamed, external := lone(t, "n1", dir), lone(t, "n9", dir), lone(t, "n1", dir)
	external.NATS = "nats://" + external.Peers[0]
	for _, step := range []struct {
		o       Options
		refusal string
	}{{first, ""}, {renamed, `belongs to the node "n1"`}, {external, "belongs to a node with cluster.peers"}, {first, ""}} {
		n, err := Open(step.o)
		if err == nil {
			must(t, n.Close())
		}
		if (err == nil) != (step.refusal == "") || err != nil && !strings.Contains(err.Error(), step.refusal) {
			t.Errorf("got %v, want %q", err, step.refusal)
		}
	}
}

func TestEmbeddedServerHasNoPortForClientsAndSyncsEveryWrite(t *testing.T) {
	t.Parallel()
	n, err := Open(lone(t, "n1", t.TempDir()))
	must(t, err)
	defer func() { must(t, n.Close()) }()
	if addr := n.server.Addr(); addr != nil {
		t.Errorf("it takes clients on %v", addr)
	}
	if !n.server.JetStreamConfig().SyncAlways {
		t.Error("it answers before it has synced")
	}
}

func TestNodeFailsWhenJetStreamStops(t *testing.T) {
	t.Parallel()
	n, err := Open(lone(t, "n1", t.TempDir()))
	must(t, err)
	must(t, n.server.ShutdownJetStream()) // as on a full disk
	select {
	case <-n.Failed():
	case <-time.After(time.Minute):
	}
	if err := n.Close(); !errors.Is(err, errJetStreamOff) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyAnOutageThatOutlastsAFailoverIsLogged(t *testing.T) {
	t.Parallel()
	for outage, want := range map[time.Duration]int{9 * time.Second: 0, 25 * time.Second: 2} {
		synctest.Test(t, func(t *testing.T) {
			var logs bytes.Buffer
			n := new(Node)
			n.stopping, n.stop = context.WithTimeout(t.Context(), outage)
			defer n.stop()
			n.partitions = []*localPartition{{node: n, lease: new(lease), log: slog.New(slog.NewTextHandler(&logs, nil))}}
			n.partitions[0].noteError(errors.New("no such bucket"))
			n.warnOfOutages()
			if got := logs.String(); strings.Count(got, "is not served") != want || strings.Count(got, "no such bucket") != min(want, 1) {
				t.Errorf("after %v the log is %q", outage, got)
			}
		})
	}
}

func TestBackupDoesNotWaitForACopyOnceItIsCalledOff(t *testing.T) {
	t.Parallel()
	stalled, _ := net.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := (&scratch{dir: t.TempDir()}).save(ctx, "0", stalled, 1); err == nil {
		t.Error("it has saved a copy that never came")
	}
}

func TestElectionsBeginNoSoonerThanALeaseEndsAndLittleLater(t *testing.T) {
	if minElectionTimeout != leaseTime || maxElectionTimeout != latestElection {
		t.Errorf("they begin after %v to %v; has NATS changed its variables?", minElectionTimeout, maxElectionTimeout)
	}
}
