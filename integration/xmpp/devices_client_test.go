//go:build external

package xmpp_test

import (
	"os/exec"
	"strings"
	"testing"
)

func TestSlixmppOnEveryDevice(t *testing.T) {
	t.Parallel()
	s := builtIn(t, "")
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "/usr/bin/python3", "testdata/devices.py", port(s.addr()), s.CertFile())
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v; this test needs python3-slixmpp\n%s%s", err, stdout, &stderr)
	}
	same(t, strings.Split(strings.TrimSpace(string(stdout)), "\n"),
		"version Bridge", "missing []", "caps True", "card Ann & co", "roster ['desk']", "blocked service-unavailable ['bea@localhost']",
		"resumed ['on the wire', 'in the tunnel', 'after']", "state True bea@localhost/desk",
		"offline while away localhost", "chat ['on the wire', 'in the tunnel', 'after', 'while away']",
		"feed ['slix/attic is at 31'] True", "stranger forbidden", "carbon answer")
}
