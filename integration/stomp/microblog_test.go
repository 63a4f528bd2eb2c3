//go:build external

package stomp_test

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A microblog is examples/microblog, running.
type microblog struct {
	t      *testing.T
	dir    string
	broker *harness.Broker
}

func (m microblog) read(name string) string {
	m.t.Helper()
	text, err := os.ReadFile(filepath.Join(m.dir, name))
	must(m.t, err)
	return string(text)
}

// command prepares a line of the example's README.
func (m microblog) command(line string) *exec.Cmd {
	m.t.Helper()
	if !strings.Contains(m.read("README.md"), line) {
		m.t.Fatalf("the README does not say %s", line)
	}
	cmd := exec.CommandContext(m.t.Context(), "sh", "-c", "exec "+line)
	cmd.Dir, cmd.Env = m.dir, append(os.Environ(), "STOMP_URL=tcp://"+m.broker.Addr("stomp"))
	return cmd
}

func (m microblog) post() {
	m.t.Helper()
	if got := harness.Run(m.t, m.command("php post.php 7 '"+notice+"'")); got.Stdout != "posted\n" {
		m.t.Fatalf("post.php: %+v", got)
	}
}

type worker struct {
	t     *testing.T
	cmd   *exec.Cmd
	lines *bufio.Reader
}

func (m microblog) startWorker(line string) worker {
	m.t.Helper()
	w := worker{t: m.t, cmd: m.command(line)}
	out, err := w.cmd.StdoutPipe()
	must(m.t, err)
	must(m.t, w.cmd.Start())
	w.lines = bufio.NewReader(out)
	timeout := time.AfterFunc(harness.Patience, func() { _ = w.cmd.Process.Kill() })
	m.t.Cleanup(func() {
		timeout.Stop()
		w.kill()
	})
	return w
}

func (w worker) kill() {
	_ = w.cmd.Process.Kill() // both fail only if it is gone already
	_ = w.cmd.Wait()
}

func (w worker) prints(queue, suffix string) {
	w.t.Helper()
	want := regexp.MustCompile(`^` + queue + `: profile 7 at \d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ: ` + regexp.QuoteMeta(notice+suffix) + "\n$")
	if line, err := w.lines.ReadString('\n'); !want.MatchString(line) {
		w.t.Fatalf("the worker printed %q, %v", line, err)
	}
}

const notice = "Version 2 is out !gophers #release"

func TestMicroblogExample(t *testing.T) {
	t.Parallel()
	phpScript("")(t)
	m := microblog{t: t, dir: filepath.Join(harness.Root(t), "examples", "microblog")}
	m.broker = harness.Start(t, m.read("bridge.yaml"))
	follower, err := peer.Dial(peer.MQTT5, m.broker.Addr("mqtt"), peer.Options{Name: "follower"})
	must(t, err)
	defer follower.Close()
	must(t, follower.Subscribe(peer.Subscription{From: peer.Topic("notices/#"), NoAck: true}))

	m.post()
	var topics []string
	for range 3 {
		d, err := follower.Next()
		if err != nil || string(d.Body) != notice || d.Headers["profile_id"] != "7" || d.Headers["created"] == "" {
			t.Fatalf("the follower got %+v, %v", d, err)
		}
		topics = append(topics, d.To.Name)
	}
	slices.Sort(topics)
	if !slices.Equal(topics, []string{"notices/group/gophers", "notices/tag/release", "notices/user/7"}) {
		t.Errorf("the notice came on %q", topics)
	}

	m.broker.Kill()
	m.broker.Restart()
	doomed := m.startWorker("php worker.php jabber 600")
	doomed.prints("jabber", "")
	doomed.kill()
	m.startWorker("php worker.php jabber").prints("jabber", " (again)")

	first := m.startWorker("php worker.php sms")
	first.prints("sms", "")
	second := m.startWorker("php worker.php sms")
	for posted := 1; posted < 3; posted++ {
		awaitQueue(t, peer.AdminOf(m.broker), "sms", func(s peer.QueueStats) bool { return s.Consumers == 2 && s.Acked == posted })
		m.post()
	}
	first.prints("sms", "")
	second.prints("sms", "")

	awaitQueue(t, peer.AdminOf(m.broker), "jabber", func(s peer.QueueStats) bool { return s.Acked == 3 })
	awaitQueue(t, peer.AdminOf(m.broker), "public", func(s peer.QueueStats) bool { return s.Ready == 3 })

	m.broker.Kill()
	if err := first.cmd.Wait(); first.cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("without a broker the worker ends with %v", err)
	}
}
