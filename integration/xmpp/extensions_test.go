//go:build external

package xmpp_test

import (
	"os/exec"
	"testing"

	"bridge/integration/internal/harness"
)

func TestSlixmppUsesPubsubPersonalNodesAndCommands(t *testing.T) {
	t.Parallel()
	s := builtIn(t, `rooms: [{room: ops, topic: "ops/#", autojoin: true}]`)
	s.publish(t, "$queue/jobs", "1", "2")
	result := harness.Run(t, exec.CommandContext(t.Context(), "/usr/bin/python3", "testdata/extensions.py", port(s.addr()), s.CertFile()))
	if result.Status != 0 {
		t.Fatalf("the script, which needs python3-slixmpp, has failed:\n%s", result.Stderr)
	}
}
