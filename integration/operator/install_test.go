//go:build external

package operator

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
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

// onLoopback returns the variables that move every listener of a file to a free port on loopback.
func onLoopback() (env []string) {
	for _, listener := range []string{"MQTT", "STOMP", "AMQP", "XMPP", "HTTP", "ADMIN"} {
		env = append(env, "BRIDGE_"+listener+"_LISTEN=127.0.0.1:0")
	}
	return env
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

func TestDebianVersionsSortByAge(t *testing.T) {
	t.Parallel()
	previous := "0.0.0+fffffff" // as the first packages were named
	for _, described := range []string{
		"0.0.1-dev", "0.0.1-dev-99-gfffffff", "0.0.1-dev-100-g0000000", "1.2.0-rc1", "1.2.0-rc1-2-gabc1234", "1.2.0-rc2", "1.2.0",
		"1.2.0-dirty", "1.2.0-9-gfffffff", "1.2.0-9-gfffffff-dirty", "1.2.0-10-g0000000", "1.2.1-beta-one", "1.2.1", "1.10.0",
	} {
		version := strings.TrimSpace(output(t, filepath.Join(harness.Root(t), "packaging/debian/version"), "sed", described))
		output(t, "dpkg", "dpkg", "--validate-version", version)
		output(t, "dpkg", "dpkg", "--compare-versions", previous, "lt", version)
		previous = version
	}
}

func TestPackagesHoldAStaticWorkingBroker(t *testing.T) {
	t.Parallel()
	dist := t.TempDir()
	output(t, "make", "make", "-C", harness.Root(t), "dist", "VERSION=1.2.3-rc1", "ARCHES="+runtime.GOARCH, "DIST="+dist)
	mustHold(t, output(t, "tar", "tar", "-tzf", filepath.Join(dist, "msgbridge-1.2.3-rc1-linux-"+runtime.GOARCH+".tar.gz")),
		"/msgbridge\n", "/bridge.yaml\n", "/docs/configuration.md\n")
	t.Run("deb", func(t *testing.T) { runDeb(t, filepath.Join(dist, "msgbridge_1.2.3~rc1_"+runtime.GOARCH+".deb")) })
	t.Run("image", func(t *testing.T) {
		runImage(t, filepath.Join(dist, "msgbridge-1.2.3-rc1-image-"+runtime.GOARCH+".tar"))
	})
}

func runDeb(t *testing.T, file string) {
	root := t.TempDir()
	mustHold(t, output(t, "dpkg-deb", "dpkg", "--field", file, "Depends"), "adduser", "ca-certificates")
	output(t, "dpkg-deb", "dpkg", "--extract", file, root)

	config, err := os.ReadFile(filepath.Join(root, "etc/msgbridge/bridge.yaml"))
	peer.Check(t, err)
	b := harness.New(t, string(config))
	b.Program = filepath.Join(root, "usr/bin/msgbridge")
	mustExit(t, b.Run("version"), 0, "msgbridge 1.2.3-rc1")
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

	b.Env = append(onLoopback(), "BRIDGE_DATA_DIR="+b.DataDir())
	mustDoTheMainJob(t, b)
}
