// Package natstest runs NATS servers inside a test.
package natstest

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const patience = time.Minute

// Cluster starts three servers with JetStream, and returns their URLs with commas between them.
func Cluster(t *testing.T) string {
	t.Helper()
	urls, _ := ClusterWithLimits(t)
	return urls
}

// Limits are those of the cluster's account.
type Limits struct {
	Quota            int64 // the bytes that it may store in all replicas together, or -1
	MaxBytesRequired bool
}

// ClusterWithLimits is Cluster, with a way to change the limits of its account.
func ClusterWithLimits(t *testing.T) (_ string, setLimits func(Limits)) {
	t.Helper()
	var servers []*server.Server
	var urls []string
	// A server must be given some route. The first one's leads nowhere, and the others come to it.
	nowhere, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = nowhere.Close() })
	routes := []*url.URL{{Scheme: "nats-route", Host: nowhere.Addr().String()}}
	for n := range 3 {
		s, err := server.NewServer(&server.Options{
			ServerName: fmt.Sprint("nats", n), Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
			JetStream: true, StoreDir: t.TempDir(), Routes: slices.Clone(routes),
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT, NoAdvertise: true},
		})
		if err != nil {
			t.Fatal(err)
		}
		s.Start()
		t.Cleanup(func() { s.Shutdown(); s.WaitForShutdown() })
		if !s.ReadyForConnections(patience) {
			t.Fatal("NATS did not start")
		}
		servers, urls = append(servers, s), append(urls, s.ClientURL())
		routes = append(routes[:n], &url.URL{Scheme: "nats-route", Host: s.ClusterAddr().String()})
	}
	formed := func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(servers) }
	for deadline := time.Now().Add(patience); !slices.ContainsFunc(servers, formed); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the NATS servers elected no leader")
		}
	}
	return strings.Join(urls, ","), func(l Limits) {
		limits := server.JetStreamAccountLimits{
			MaxStore: l.Quota, MaxBytesRequired: l.MaxBytesRequired, MaxMemory: -1, MaxStreams: -1, MaxConsumers: -1, MaxAckPending: -1,
		}
		for _, s := range servers {
			if err := s.GlobalAccount().UpdateJetStreamLimits(map[string]server.JetStreamAccountLimits{"": limits}); err != nil {
				t.Fatal(err)
			}
		}
	}
}
