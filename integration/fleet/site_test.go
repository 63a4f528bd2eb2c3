// Package fleet tests what an operator can learn about clients: events, the offline list and traces.
package fleet

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const (
	password = "hunter2"
	users    = `
roles: [{name: device, allow: [{actions: [publish, subscribe], topic: "devices/#"}, {actions: [publish, subscribe], queue: jobs}]}]
users:
  - {name: ops, password: hunter2, admin: true}
  - {name: dev, password: hunter2, roles: [device]}
  - {name: other, password: hunter2, roles: [device]}
`
)

// connected are the protocols whose clients keep a connection.
var connected = []peer.Protocol{peer.MQTT3, peer.MQTT5, peer.STOMP, peer.XMPP}

// login is durable, because only then does a STOMP peer send its client id.
func login(user, id string) peer.Options {
	return peer.Options{Name: id, User: user, Password: password, Durable: id != ""}
}

func wrongLogin(id, wrong string) peer.Options {
	o := login("dev", id)
	o.Password = wrong
	return o
}

// command prepares one of the broker's commands for a user.
func command(b *harness.Broker, user string, args ...string) *exec.Cmd {
	cmd := b.Command(args...)
	cmd.Env = append(cmd.Env, "BRIDGE_USER="+user, "BRIDGE_PASSWORD="+password)
	return cmd
}

// A client is an item of the list of clients, connected or offline.
type client struct {
	Name, User, Protocol, Reason string
	LastSeen                     string `json:"last_seen"`
	BlockedBy                    string `json:"blocked_by"`
	Filters                      []string
	Refused                      int
}

// clients returns by name what the command clients shows a user. It is nil if the command fails.
func clients(t *testing.T, b *harness.Broker, user string, args ...string) map[string]client {
	t.Helper()
	result := harness.Run(t, command(b, user, append([]string{"clients", "--json"}, args...)...))
	if result.Status != 0 {
		t.Log(strings.TrimSpace(result.Stderr))
		time.Sleep(250 * time.Millisecond) // the caller may be waiting for a failover
		return nil
	}
	var page struct{ Clients []client }
	peer.Check(t, json.Unmarshal([]byte(result.Stdout), &page))
	byName := map[string]client{}
	for _, c := range page.Clients {
		byName[c.Name] = c
	}
	return byName
}

// watchEvents subscribes an admin to a filter under $SYS/events/.
func watchEvents(t *testing.T, b *harness.Broker, filter string) *peer.Client {
	t.Helper()
	return peer.Listen(t, b, peer.MQTT5, login("ops", ""), peer.Subscription{From: peer.Topic("$SYS/events/" + filter)})
}

// expectEvent fails the test unless the next event is of a kind, and each named field contains its text.
func expectEvent(t *testing.T, watcher *peer.Client, kind string, want map[string]string) {
	t.Helper()
	d := watcher.Take(t)
	var fields map[string]string
	peer.Check(t, json.Unmarshal(d.Body, &fields))
	matches := d.To.Name == "$SYS/events/"+kind && fields["time"] != ""
	for name, text := range want {
		matches = matches && fields[name] != "" && strings.Contains(fields[name], text)
	}
	if !matches {
		t.Fatalf("got %s %s, want %s %v", d.To.Name, d.Body, kind, want)
	}
}

// A trace is a running trace command.
type trace struct {
	mu      sync.Mutex
	printed strings.Builder
}

// startTrace returns once the broker is tracing. The end of the test interrupts the command.
func startTrace(t *testing.T, b *harness.Broker, name string) *trace {
	t.Helper()
	tr, cmd := new(trace), command(b, "ops", "trace", name)
	cmd.Stdout = tr
	stderr, err := cmd.StderrPipe()
	peer.Check(t, err)
	peer.Check(t, cmd.Start())
	t.Cleanup(func() {
		if cmd.Process.Signal(os.Interrupt) != nil {
			_ = cmd.Process.Kill() // Windows has no interrupt
		}
		_ = cmd.Wait()
	})
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.HasPrefix(line, "Tracing") {
		t.Fatalf("the trace did not start: %s", line)
	}
	return tr
}

func (tr *trace) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.printed.Write(p)
}

func (tr *trace) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.printed.String()
}

// await waits until the trace has printed the texts in their order.
func (tr *trace) await(t *testing.T, texts ...string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Log(tr)
		}
	}()
	harness.Eventually(t, "the trace shows "+strings.Join(texts, " … "), func() bool {
		rest, found := tr.String(), true
		for i := 0; found && i < len(texts); i++ {
			_, rest, found = strings.Cut(rest, texts[i])
		}
		return found
	})
}
