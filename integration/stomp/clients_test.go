//go:build external

package stomp_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// tour is what each script in testdata prints. It logs in with a colon in its
// password, sends a binary body with a receipt, aborts one transaction and
// commits another, nacks and acks, uses a wildcard with a selector, and draws an ERROR.
const tour = `610062 a:b
610062 true
committed
attic
invalid destination "/nowhere": write /queue/NAME or /topic/NAME
`

func TestRealClientsTakeTheTour(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, `users: [{name: tourist, password: "pa:ss", admin: true}]`)
	admin := peer.Admin{Addr: "tourist:pa%3Ass@" + b.Addr("admin")}
	all := []string{"1.0", "1.1", "1.2"}
	for _, client := range []struct {
		name, listener string
		versions       []string
		command        func(*testing.T) []string
	}{
		{"python", "stomp", all, script("python3-stomp", "client.py", "/usr/bin/python3", "-c", "import stomp")},
		{"php", "stomp", all[:1], phpScript("client.php")},
		{"perl", "stomp", all[:1], script("libnet-stomp-perl", "client.pl", "perl", "-MNet::Stomp", "-e1")},
		{"ruby", "stomp", all, script("ruby-stomp", "client.rb", "ruby", "-rstomp", "-e1")},
		{"stompjs", "http", []string{"1.0", "1.2"}, stompjs}, // it ignores the escapes of 1.1
	} {
		t.Run(client.name, func(t *testing.T) {
			t.Parallel()
			command := client.command(t)
			for _, version := range client.versions {
				name := client.name + "-" + version
				got := harness.Run(t, exec.CommandContext(t.Context(), command[0], command[1], b.Port(client.listener), name, version))
				if got.Stdout != tour || got.Status != 0 {
					t.Fatalf("STOMP %s: status %d, after\n%s%s", version, got.Status, got.Stdout, got.Stderr)
				}
				awaitQueue(t, admin, name, func(s peer.QueueStats) bool { return s.Acked == 2 && s.Held() == 0 })
			}
		})
	}
}

// script returns the command for a file in testdata, once probe shows that its library is installed.
func script(debianPackage, file, program string, probe ...string) func(*testing.T) []string {
	return func(t *testing.T) []string {
		t.Helper()
		path := harness.Require(t, program, debianPackage)
		if harness.Run(t, exec.CommandContext(t.Context(), path, probe...)).Status != 0 {
			t.Fatalf("this test needs a library: apt-get install %s", debianPackage)
		}
		return []string{path, filepath.Join("testdata", file)}
	}
}

func phpScript(file string) func(*testing.T) []string {
	return script("php-cli php-stomp", file, "php", "--ri", "stomp")
}

func stompjs(t *testing.T) []string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata")); err != nil {
		t.Fatal(err)
	}
	install := exec.CommandContext(t.Context(), harness.Require(t, "npm", "npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline")
	install.Dir = dir
	if got := harness.Run(t, install); got.Status != 0 {
		t.Fatalf("npm ci failed:\n%s", got.Stderr)
	}
	return []string{harness.Require(t, "node", "nodejs"), filepath.Join(dir, "client.mjs")}
}
