package cluster

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestCacheTimeReachesEveryStreamOnDisk(t *testing.T) {
	t.Parallel()
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir()})
	must(t, err)
	if got := shortenCaches(s); got != 0 {
		t.Errorf("it found %d streams before the start", got)
	}
	s.Start()
	defer s.WaitForShutdown()
	defer s.Shutdown()
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	nc, err := nats.Connect("", nats.InProcessServer(s))
	must(t, err)
	defer nc.Close()
	js, err := jetstream.New(nc)
	must(t, err)
	for name, storage := range map[string]jetstream.StorageType{"a": jetstream.FileStorage, "b": jetstream.FileStorage, "c": jetstream.MemoryStorage} {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Storage: storage})
		must(t, err)
	}
	if got := shortenCaches(s); got != 2 {
		t.Errorf("it reached %d streams, want 2; has NATS renamed a field?", got)
	}
}
