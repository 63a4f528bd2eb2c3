package operator

import (
	"net"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestHealthNeedsNoLoginAndFailsOnceTheBrokerIsGone(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "users: [{name: ops, password: secret, admin: true}]")
	mustExit(t, b.Run("health"), 0, "ready\n")
	mustExit(t, b.Run("health", "--server", b.URL("http")), 1)
	b.Stop()
	mustExit(t, b.Run("health"), 1, "cannot reach the admin listener")
}

func TestHealthFailsOnANodeThatHasNoCluster(t *testing.T) {
	t.Parallel()
	node := harness.NewCluster(t, "").Nodes[0]
	node.Start()
	mustExit(t, node.Run("health"), 1, "cluster")
}

func TestHealthGivesUpOnABrokerThatHangs(t *testing.T) {
	t.Parallel()
	silent, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	peer.Check(t, err)
	defer silent.Close()
	mustExit(t, harness.New(t, "").Run("health", "--server", silent.Addr().String(), "--timeout", "50ms"), 1, "did not answer within 50ms")
}
