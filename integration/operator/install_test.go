//go:build external

package operator

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// output runs a program with no limit on its time, since a build may take minutes.
func output(t *testing.T, program, debianPackage string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), harness.Require(t, program, debianPackage), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// mustDoTheMainJob carries one message to every protocol, and a queue across kill -9.
func mustDoTheMainJob(t *testing.T, b *harness.Broker) {
	t.Helper()
	b.Start()
	var clients []*peer.Client
	for _, p := range peer.Protocols {
		c := peer.Connect(t, b, p, peer.Options{Name: string(p)})
		peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic("sensors/#")}))
		clients = append(clients, c)
	}
	jobs := peer.Numbered(peer.Queue("jobs"), 0, 100)
	peer.Check(t, clients[0].Publish(append(jobs, note("sensors/kitchen/temp"))...))
	for _, c := range clients {
		c.Expect(t, note("sensors/kitchen/temp"))
	}
	b.Kill()
	b.Start()
	worker := peer.Connect(t, b, peer.STOMP, peer.Options{Name: "worker"})
	peer.Check(t, worker.Subscribe(peer.Subscription{From: peer.Queue("jobs")}))
	worker.Expect(t, jobs...)
	_, console := request(t, "GET", b.URL("admin")+"/")
	mustHold(t, console, "<title>")
}

func TestCloneAndMakeInstallGiveAWorkingBroker(t *testing.T) {
	t.Parallel()
	clone, prefix := t.TempDir(), t.TempDir()
	output(t, "git", "git", "clone", "--quiet", "file://"+harness.Root(t), clone)
	output(t, "make", "make", "-C", clone, "install", "PREFIX="+prefix)
	peer.Check(t, os.RemoveAll(clone))

	b := harness.New(t, "")
	b.Program = filepath.Join(prefix, "bin", "msgbridge")
	mustDoTheMainJob(t, b)
}

func TestPackagesHoldAStaticWorkingBroker(t *testing.T) {
	t.Parallel()
	dist, root := t.TempDir(), t.TempDir()
	output(t, "make", "make", "-C", harness.Root(t), "dist", "VERSION=1.2.3", "ARCHES="+runtime.GOARCH, "DIST="+dist)
	mustHold(t, output(t, "tar", "tar", "-tzf", filepath.Join(dist, "msgbridge-1.2.3-linux-"+runtime.GOARCH+".tar.gz")),
		"/msgbridge\n", "/bridge.yaml\n", "/docs/configuration.md\n")
	output(t, "dpkg-deb", "dpkg", "--extract", filepath.Join(dist, "msgbridge_1.2.3_"+runtime.GOARCH+".deb"), root)

	config, err := os.ReadFile(filepath.Join(root, "etc/msgbridge/bridge.yaml"))
	peer.Check(t, err)
	b := harness.New(t, string(config))
	b.Program = filepath.Join(root, "usr/bin/msgbridge")
	mustExit(t, b.Run("version"), 0, "msgbridge 1.2.3")
	mustExit(t, b.Run("check", "--print"), 0, "data_dir: /var/lib/msgbridge\n")

	binary, err := elf.Open(b.Program)
	peer.Check(t, err)
	defer binary.Close()
	if binary.Section(".interp") != nil {
		t.Error("the binary is linked dynamically")
	}
	// On systemd's scale of exposure, a unit with no hardening has 9.6 of 10.
	output(t, "systemd-analyze", "systemd", "security", "--offline=true", "--threshold=20",
		filepath.Join(root, "lib/systemd/system/msgbridge.service"))

	b.Env = []string{"BRIDGE_DATA_DIR=" + b.DataDir()}
	for _, listener := range []string{"MQTT", "STOMP", "AMQP", "XMPP", "HTTP", "ADMIN"} {
		b.Env = append(b.Env, "BRIDGE_"+listener+"_LISTEN=127.0.0.1:0")
	}
	mustDoTheMainJob(t, b)
}
