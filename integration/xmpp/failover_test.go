//go:build long

package xmpp_test

import (
	"testing"

	"bridge/integration/internal/harness"
)

func TestDevicesCatchUpAfterAFailover(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, "")
	owner := c.Owner()
	s := &site{Broker: c.Others(owner)[0]}
	s.catchUp(t, func() {
		owner.Kill()
		c.Owner(c.Others(owner)...)
		s.AwaitReady()
	})
}
