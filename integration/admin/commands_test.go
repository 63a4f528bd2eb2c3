package admin_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestQueueCommandsWorkFromDeclareToDelete(t *testing.T) {
	c := start(t, "")
	holds(t, c.run(0, "declare", "orders", "--max-messages", "2", "--when_full", "drop_oldest"), "max_messages 2 declared", "dead_store queue:dead file or default")
	holds(t, c.runWithInput(0, "a\r\nb\nc", "pub", "queue:orders", "--lines", "-H", "region=eu"), "Published 3 messages")
	harness.Eventually(t, "a dead letter", func() bool { return c.queue("orders").Dead == 1 })

	holds(t, c.run(0, "queues"), "NAME READY DELAYED", "dead 1 0 0", "orders 2 0 0", "1 0 100%")
	equal(t, "as JSON", queueNames(t, c.run(0, "queues", "ord*", "--json")), "orders")
	holds(t, c.run(0, "browse", "orders", "--limit", "1"), "b region=eu", "More follow")
	holds(t, c.run(0, "browse", "dead", "--full"), "dead-reason: overflow", "region: eu")
	holds(t, c.run(0, "__complete", "purge", "or"), "orders :4")
	holds(t, c.run(0, "__complete", "purge", ""), "dead orders :4")

	holds(t, c.run(2, "redrive", "dead", "--to", "queue:"), "has no name")
	holds(t, c.run(0, "redrive", "dead", "--to", "again"), "Redrove 1 dead letter")
	equal(t, "redriven", bodies(t, c.run(0, "browse", "again", "--json")), "a")
	holds(t, c.run(0, "purge", "orders", "--json"), `{"purged":2,"unacked":0,"dead_purged":0}`)
	holds(t, c.run(0, "delete", "orders"), "Deleted")
	holds(t, c.run(1, "browse", "orders"), `there is no queue "orders"`)
}

func TestCommandsFollowPagesToTheEnd(t *testing.T) {
	c := start(t, "")
	c.fill("orders", 1001)
	all := strings.Fields(bodies(t, c.run(0, "browse", "orders", "--limit", "0", "--json")))
	equal(t, "the count and the last", strconv.Itoa(len(all))+" "+all[len(all)-1], "1001 1000")
}

func TestPubSaysHowManyLinesAreSafe(t *testing.T) {
	c := start(t, "queues: [{match: orders, max_messages: 9000, when_full: reject}]")
	var lines strings.Builder
	for i := range 10_000 {
		fmt.Fprintln(&lines, i)
	}
	holds(t, c.runWithInput(1, lines.String(), "pub", "queue:orders", "--lines"), "stopped after 9,000 messages")
	holds(t, c.want(200, "GET stats"), `"received":9000`)
	c.broker.Kill()
	c.broker.Start()
	equal(t, "what was kept", bodies(t, c.run(0, "browse", "orders", "--limit", "0", "--json")), strings.Join(strings.Fields(lines.String())[:9000], " "))
}

func TestBlockedPubIsListedAndGoesOnOrIsDisconnected(t *testing.T) {
	c := start(t, "queues: [{match: full, max_messages: 1}]")
	var out strings.Builder
	cmd := c.broker.Command("pub", "queue:full", "--lines")
	cmd.Stdin, cmd.Stderr = strings.NewReader("a\nb\nc\n"), &out
	peer.Check(t, cmd.Start())
	var blocked struct{ Clients []struct{ ID string } }
	awaitBlockedAfter := func(body string) {
		harness.Eventually(t, "pub to be blocked after "+body, func() bool {
			if c.broker.Run("browse", "full").Status != 0 || bodies(t, c.want(200, "GET queues/full/messages")) != body {
				return false
			}
			peer.Check(t, json.Unmarshal([]byte(c.want(200, "GET clients?blocked=true&protocol=Admin")), &blocked))
			return len(blocked.Clients) == 1
		})
	}
	awaitBlockedAfter("a")
	c.run(0, "purge", "full")
	awaitBlockedAfter("b")
	c.run(0, "clients", "--disconnect", blocked.Clients[0].ID)
	_ = cmd.Wait() // its status follows
	equal(t, "the status", cmd.ProcessState.ExitCode(), 1)
	holds(t, out.String(), "stopped after 2 messages")
}

func TestWrongUsageExitsWithTwo(t *testing.T) {
	c := start(t, "")
	c.fill("orders", 1)
	holds(t, c.run(2, "declare", "orders", "--ttl", "60"), "unit")
	holds(t, c.run(2, "purge", "orders", "--selector", ""), "--selector is empty")
	holds(t, c.run(2, "purge", "orders", "--server", ""), "--server is empty")
	holds(t, c.run(2, "redrive", "orders", "--to", ""), "--to is empty")
	holds(t, c.run(2, "pub", "queue:", "x"), "names nothing")
	holds(t, c.run(2, "declare", "orders*", "--ttl", "1h"), "is for one queue")
	holds(t, c.run(2, "declare", "orders", "--retry-factor", "0"), "1 or more")
	holds(t, c.run(2, "sub", "a", "--timeout", "-1s"), "not a duration")
	holds(t, c.run(2, "clients", "x", "--disconnect", "1"), "no search")
	holds(t, c.run(2, "queues", "--ca", c.broker.CertFile()), "https://")
	holds(t, c.run(2, "backup", t.TempDir(), "--force"), "not a plain file")
	holds(t, c.run(2, "browse", "topic:a"), "not the name of a queue")
	holds(t, c.run(2, "bench", "mqtt://"+c.broker.Addr("mqtt"), "--size", "1"), "size is 1")
	lacks(t, c.run(2, "queues", "--server", "http://ops:ops-secret@"+c.broker.Addr("admin")), "ops-secret")
	equal(t, "ready", c.queue("orders").Ready, 1)

	c.broker.Stop()
	holds(t, c.run(1, "queues"), "cannot reach the admin listener")
}

func TestSubPrintsRetainedThenLiveMessages(t *testing.T) {
	c := start(t, "")
	c.run(0, "pub", "site/a", "old", "--retain")
	cmd := c.broker.Command("sub", "site/+", "other", "--count", "2", "--timeout", harness.Patience.String())
	out, err := cmd.StdoutPipe()
	peer.Check(t, err)
	peer.Check(t, cmd.Start())
	lines := bufio.NewReader(out)
	first, _ := lines.ReadString('\n')
	c.publish(peer.Message{To: peer.Topic("site/b"), Body: []byte("new")})
	rest, _ := io.ReadAll(lines)
	peer.Check(t, cmd.Wait())
	equal(t, "the output", first+string(rest), "site/a old\nsite/b new\n")

	holds(t, c.run(0, "purge", "topic:site/#"), "Purged 1 message")
	holds(t, c.run(1, "sub", "site/#", "--count", "1", "--timeout", "100ms"), "0 of 1 messages")
}

func TestSubTakesFromAQueueOnlyWhatItPrints(t *testing.T) {
	c := start(t, withUsers).as("ops")
	c.fill("orders", 5)
	holds(t, c.run(0, "sub", "queue:orders", "--count", "2"), "orders 0 orders 1 Subscribed")
	equal(t, "what is left", bodies(t, c.want(200, "GET queues/orders/messages")), "2 3 4")
	holds(t, c.as("viewer").run(1, "sub", "queue:orders"), "may not subscribe")
	holds(t, c.as("").run(1, "sub", "queue:orders"), "needs a user name")
}

func TestControlCharactersNeverReachTheTerminal(t *testing.T) {
	const nasty = "\x1b[31m\a\r\u009b\u202e\x7f"
	c := start(t, "")
	c.runWithInput(0, nasty+"\x00\xff", "pub", "queue:bytes")
	output := c.run(0, "pub", "queue:q"+nasty, nasty, "-H", "k"+nasty+"="+nasty) + c.run(0, "pub", "t"+nasty, nasty, "--retain")
	for _, args := range [][]string{
		{"queues"}, {"queues", "--json"}, {"browse", "bytes"}, {"browse", "q" + nasty}, {"browse", "q" + nasty, "--full"},
		{"browse", "q" + nasty, "--json"}, {"sub", "#", "-n", "1"}, {"sub", "#", "-n", "1", "--json"}, {"purge", "q" + nasty},
	} {
		output += c.run(0, args...)
	}
	holds(t, output, `\x1b[31m\a\r\u009b\u202e\x7f\x00\xff`)
	lacks(t, output, "\x1b", "\a", "\r", "\u009b", "\u202e", "\x7f", "\x00", "\xff")
	equal(t, "into a pipe", c.broker.Run("sub", "queue:bytes", "-n", "1", "--raw").Stdout, nasty+"\x00\xff")
}

func TestReloadSaysWhatChangedOrWhyNothingDid(t *testing.T) {
	c := start(t, "")
	c.fill("orders", 1)
	file := filepath.Join(c.broker.Dir, "bridge.yaml")
	original, err := os.ReadFile(file)
	peer.Check(t, err)

	c.broker.Write("bridge.yaml", string(original)+"\nqueues: [{match: orders, ttl: 1h}]\nlimits: {memory: lots}\n")
	holds(t, c.run(2, "reload"), "nothing changed", "bridge.yaml:", "limits.memory")
	holds(t, c.want(200, "GET queues/orders"), `"ttl":"none"`)

	c.broker.Write("bridge.yaml", string(original)+"\nqueues: [{match: orders, ttl: 1h}]\ndata_dir: elsewhere\n")
	holds(t, c.run(0, "reload"), "Changed: queues", "Needs a restart: data_dir")
	holds(t, c.want(200, "GET queues/orders"), `"ttl":"1h"`)
}

func TestCommandsTrustTheGivenCertificate(t *testing.T) {
	c := start(t, `admin: {listen: "tls://127.0.0.1:0"}`)
	holds(t, c.run(1, "queues"), "--ca names a certificate")
	c.run(0, "pub", "queue:orders", "hello", "--ca", c.broker.CertFile())
	holds(t, c.run(0, "sub", "queue:orders", "-n", "1", "--ca", c.broker.CertFile()), "orders hello")
}

func TestBackupUnderLoadRestoresAllThatWasConfirmed(t *testing.T) {
	c := start(t, "")
	c.want(200, `PUT queues/orders {"ttl": "7d"}`)
	publisher := peer.Connect(t, c.broker, peer.STOMP, peer.Options{Name: "busy"})
	var confirmed atomic.Int64
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for publisher.Publish(peer.Numbered(peer.Queue("orders"), int(confirmed.Load()), 2)...) == nil {
			confirmed.Add(2)
		}
	}()
	harness.Eventually(t, "some traffic", func() bool { return confirmed.Load() >= 50 })
	before, copyPath := int(confirmed.Load()), filepath.Join(t.TempDir(), "backup.db")
	holds(t, c.run(0, "backup", copyPath), "Wrote")
	publisher.Drop()
	<-stopped
	holds(t, c.run(1, "backup", copyPath), "--force")

	whole, err := os.ReadFile(copyPath)
	peer.Check(t, err)
	holds(t, c.run(1, "verify", c.broker.Write("cut.db", string(whole[:len(whole)/2]))), "cut.db is damaged")
	holds(t, c.run(1, "verify", c.broker.Write("empty.db", "")), "empty.db is damaged")

	// As docs/admin.md says to restore.
	holds(t, c.run(0, "verify", copyPath, "--json"), `"damage":[]`)
	restored := caller{t: t, broker: harness.New(t, "")}
	peer.Check(t, os.MkdirAll(filepath.Join(restored.broker.DataDir(), "store"), 0o700))
	peer.Check(t, os.Rename(copyPath, filepath.Join(restored.broker.DataDir(), "store", "bridge.db")))
	restored.broker.Start()

	kept := strings.Fields(bodies(t, restored.run(0, "browse", "orders", "--limit", "0", "--json")))
	if len(kept) < before {
		t.Fatalf("the backup holds %d messages, but %d were confirmed before it", len(kept), before)
	}
	for i, body := range kept {
		if body != strconv.Itoa(i) {
			t.Fatalf("message %d is %q", i, body)
		}
	}
	holds(t, restored.want(200, "GET queues/orders"), `"declared":{"ttl":"7d"}`)
}
