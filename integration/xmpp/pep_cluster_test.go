//go:build long

package xmpp_test

import (
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestPersonalNodesSurviveAFailover(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, "")
	owner := cluster.Owner(cluster.Nodes...)
	s := &site{Broker: cluster.Others(owner)[0]}
	s.logIn(t, "ann", "desk").ask("set", "", publication("keys", "", note("kept")))
	owner.Kill()
	peer.AwaitService(t, s.Broker)
	same(t, s.logIn(t, "ann", "desk").ask("get", "", itemsOf("keys")).each("content", ""), "kept")
}
