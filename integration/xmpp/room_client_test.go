//go:build external

package xmpp_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestSlixmppInARoom(t *testing.T) {
	t.Parallel()
	s := builtIn(t, team)
	slixmppInARoom(t, s, s.CertFile())
}

// slixmppInARoom needs the users of team, and the default rooms.
func slixmppInARoom(t *testing.T, s *site, cert string) {
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "/usr/bin/python3", "testdata/rooms.py", port(s.addr()), cert)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v; this test needs python3-slixmpp\n%s%s", err, stdout, &stderr)
	}
	same(t, strings.Split(strings.TrimSpace(string(stdout)), "\n"),
		"joined admin moderator", "found True True", "invited team@rooms.localhost come along",
		"state alice", "line helo True", "correction hello True True", "reaction 👍 True", "reply hi", "retraction True",
		"archive replace reactions reply apply_to",
		"silenced visitor forbidden", "voiced participant", "kicked [110, 307]", "banned forbidden bob@localhost")
}
