package operator

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestInitWritesAFileThatChecksAndNeverReplacesOne(t *testing.T) {
	t.Parallel()
	b := harness.New(t, "data_dir: mine")
	mustExit(t, b.Run("init"), 1, "bridge.yaml exists already")
	mustExit(t, b.Run("check", "--print"), 0, "data_dir: mine\n", "memory: 512 mb\n")

	peer.Check(t, os.Remove(filepath.Join(b.Dir, "bridge.yaml")))
	mustExit(t, b.Run("init"), 0)
	mustExit(t, b.Run("check"), 0, "bridge.yaml is valid")
	b.Start()
}

func TestWrongUsageExitsWith2(t *testing.T) {
	t.Parallel()
	b := harness.New(t, "")
	mustExit(t, b.Run("serv"), 2, "serve")
	mustExit(t, b.Run("--colour"), 2, "unknown flag")
	mustExit(t, b.Run("explain"), 2, "explain --help")
	mustExit(t, b.Run("explain", "a/#/b"), 2, "# must come last")
	mustExit(t, b.Run("completion", "csh"), 2, "csh")
	mustExit(t, b.Run("completion"), 2, "name a shell")
	mustExit(t, b.Run("check", "-c", ""), 2, "--config is empty")
	mustExit(t, b.Run("init", "a.yaml", "-c", "b.yaml"), 2, "name the file once")
	mustExit(t, b.Run("passwd"), 2, "the password is empty")
	if r := b.Run("passwd", "hunter2"); r.Status != 2 || strings.Contains(r.Stderr, "hunter2") {
		t.Errorf("a password as an argument: %+v", r)
	}
}

func TestHelpUsesTheNameItWasCalledBy(t *testing.T) {
	t.Parallel()
	b := harness.New(t, "")
	b.Program = filepath.Join(b.Dir, "msgbridge")
	peer.Check(t, os.Symlink(harness.Binary(t), b.Program))
	mustExit(t, b.Run("--help"), 0, "msgbridge [command]")
	mustExit(t, b.Run("version"), 0, "msgbridge ")
	mustExit(t, b.Run("--version"), 0, b.Run("version").Stdout)
	mustExit(t, b.Run("completion", "bash"), 0, "__start_msgbridge")
}

func TestExplainShowsEveryNameAndTheLineOfEachRule(t *testing.T) {
	t.Parallel()
	b := harness.New(t, `queues:
  - {match: "orders*", ttl: 1h, max_messages: 5}
  - {match: "*.eu", ttl: 90s}
topics:
  - {match: "site/#", history: 7}
routes:
  - {from: "topic:site/+/temp", to: "queue:orders.eu"}
`)
	for name, lines := range map[string][]string{
		"/topic/site.a.temp": {
			"MQTT site/a/temp", "STOMP /topic/site.a.temp", "HTTP /topics/site/a/temp", "XMPP room site@rooms.localhost",
			"history 7 bridge.yaml:5", "copies to queue:orders.eu bridge.yaml:7",
		},
		"orders.eu": {
			"topic:orders.eu", "MQTT $queue/orders.eu", "STOMP /queue/orders.eu", "match orders* bridge.yaml:2",
			"ttl 90s bridge.yaml:3", "max_messages 5 bridge.yaml:2", "dead_store queue:dead default",
		},
		"mqtt:orders.eu": {"ttl none default", "max_messages none default"},
	} {
		r := b.Run("explain", name)
		r.Stdout = regexp.MustCompile(` +`).ReplaceAllString(r.Stdout, " ")
		mustExit(t, r, 0, lines...)
	}
	mustExit(t, b.Run("explain", "--json", "$queue/orders.eu"), 0, `{"name":"ttl","value":"90s","source":"bridge.yaml:3"}`)
}
