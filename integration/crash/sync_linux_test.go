//go:build external

package crash

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// A kill leaves the page cache intact, so it cannot show a missing sync. These tests look at the system calls instead.

// traced runs a broker under strace with the given options.
func traced(t *testing.T, options func(*harness.Broker) []string) *harness.Broker {
	t.Helper()
	b := harness.New(t, "limits: {store: 10 mb}") // so that a small file is worth compacting
	b.Program = harness.Require(t, "strace", "strace")
	b.Args = slices.Concat(
		[]string{"--daemonize", "--follow-forks", "--seccomp-bpf", "--output=trace"}, // so the broker stays the test's child
		options(b), []string{harness.Binary(t), "serve"})
	b.Start()
	peer.Check(t, peer.Connect(t, b, peer.STOMP, peer.Options{Name: "earlier"}).Publish(earlier))
	return b
}

// earlier is each traced broker's first commit, which makes the log.
var earlier = text(peer.Queue("kept"), "confirmed before")

// mark is in the record of each request, and in nothing else that is written along with it.
const mark = "the-mark"

// A request connects, and returns what asks the broker to keep something and waits for the answer.
type request func(*testing.T, *harness.Broker) (ask func() error)

func publishing(p peer.Protocol, o peer.Options, m peer.Message) request {
	return func(t *testing.T, b *harness.Broker) func() error {
		c := peer.Connect(t, b, p, o)
		return func() error { return c.Publish(m) }
	}
}

// publishingLarge is too large for the log, and goes straight to bbolt.
var publishingLarge = publishing(peer.STOMP, peer.Options{Name: "client"}, text(peer.Queue("work"), strings.Repeat(mark, 8<<10)))

func subscribing(p peer.Protocol) request {
	return func(t *testing.T, b *harness.Broker) func() error {
		c := peer.Connect(t, b, p, peer.Options{Name: "client", Durable: true})
		return func() error { return c.Subscribe(peer.Subscription{From: peer.Topic(mark)}) }
	}
}

// eachRequest runs a subtest for every kind of request whose answer promises that it is on the disk.
func eachRequest(t *testing.T, test func(*testing.T, request)) {
	t.Helper()
	t.Parallel()
	client, job := peer.Options{Name: "client"}, text(peer.Queue("work"), mark)
	requests := map[string]request{
		"qos2":     publishing(peer.MQTT5, peer.Options{Name: "client", ExactlyOnce: new(peer.Exchanges)}, job),
		"retained": publishing(peer.MQTT3, client, peer.Message{To: peer.Topic("door"), Body: job.Body, Retain: true}),
		"large":    publishingLarge,
		"session":  subscribing(peer.MQTT5),
		"durable":  subscribing(peer.STOMP),
		"follower": subscribing(peer.XMPP),
		"transaction": func(t *testing.T, b *harness.Broker) func() error {
			c := peer.Connect(t, b, peer.STOMP, client)
			return func() error { return c.Commit(nil, []peer.Message{job}).Wait() }
		},
		"purge": func(t *testing.T, b *harness.Broker) func() error {
			peer.Check(t, peer.Connect(t, b, peer.STOMP, client).Publish(text(peer.Queue(mark), "purged")))
			return func() error { _, err := peer.AdminOf(b).Purge(mark, nil); return err }
		},
	}
	for _, p := range peer.Protocols {
		requests[string(p)] = publishing(p, client, job)
	}
	harness.AtOnce(t, slices.Collect(maps.Keys(requests)), func(t *testing.T, name string) { test(t, requests[name]) })
}

// watchingTheDisk logs each write and sync once it has succeeded. Commits are slowed, so that an early answer is sure to overtake one.
func watchingTheDisk(*harness.Broker) []string {
	return []string{
		"--trace=pwrite64,fdatasync,fsync,/^rename", "--inject=fdatasync:delay_enter=20ms",
		"--successful-only", "--decode-fds=path", "--string-limit=8192",
	}
}

// steps name the lines of a trace that concern the store.
var steps = []struct {
	name string
	line *regexp.Regexp
}{
	{"write-mark", regexp.MustCompile(`^\d+ +pwrite64\(\d+<[^>]*/store/bridge\.db>.*` + mark)},
	{"write", regexp.MustCompile(`^\d+ +pwrite64\(\d+<[^>]*/store/bridge\.db>`)},
	{"sync", regexp.MustCompile(`^\d+ +f(data)?sync\(\d+<[^>]*/store/bridge\.db>`)},
	{"log-mark", regexp.MustCompile(`^\d+ +pwrite64\(\d+<[^>]*/store/bridge\.wal>.*` + mark)},
	{"sync-log", regexp.MustCompile(`^\d+ +fdatasync\(\d+<[^>]*/store/bridge\.wal>`)},
	{"write-copy", regexp.MustCompile(`^\d+ +pwrite64\(\d+<[^>]*/store/bridge\.db\.new>`)},
	{"sync-copy", regexp.MustCompile(`^\d+ +f(data)?sync\(\d+<[^>]*/store/bridge\.db\.new>`)},
	{"rename", regexp.MustCompile(`^\d+ +rename.*/store/bridge\.db"`)},
	{"sync-folder", regexp.MustCompile(`^\d+ +fsync\(\d+<[^>]*/store>`)},
}

// stepsOf returns what the broker has done to its store so far, each step followed by a space.
func stepsOf(t *testing.T, b *harness.Broker) string {
	t.Helper()
	return stepsIn(t, b, "trace")
}

func stepsIn(t *testing.T, b *harness.Broker, file string) string {
	t.Helper()
	trace, err := os.ReadFile(filepath.Join(b.Dir, file))
	peer.Check(t, err)
	var done strings.Builder
	for line := range strings.Lines(string(trace)) {
		for _, step := range steps {
			if strings.HasSuffix(line, "\n") && step.line.MatchString(line) {
				done.WriteString(step.name + " ")
				break
			}
		}
	}
	return done.String()
}

// A commit is the log's, or bbolt's, which syncs the new pages and then the one that points to them.
var commit = regexp.MustCompile(`log-mark sync-log |write-mark (write )*sync write sync `)

func expectSyncedWhenAnswered(t *testing.T, b *harness.Broker, r request) {
	t.Helper()
	ask := r(t, b)
	before := stepsOf(t, b)
	peer.Check(t, ask())
	if done := strings.TrimPrefix(stepsOf(t, b), before); !commit.MatchString(done) {
		t.Errorf("the answer came before the sync, after only: %s", done)
	}
}

func TestAnswerFollowsTheRealSync(t *testing.T) {
	eachRequest(t, func(t *testing.T, r request) { expectSyncedWhenAnswered(t, traced(t, watchingTheDisk), r) })
}

func TestWhatAKillLeftInTheCacheIsSyncedBeforeAnythingIsAnswered(t *testing.T) {
	t.Parallel()
	b := traced(t, watchingTheDisk)
	b.Kill()
	b.Args[slices.Index(b.Args, "--output=trace")] = "--output=second" // the first strace may outlive its broker
	b.Start()
	if done := stepsIn(t, b, "second"); !strings.HasPrefix(done, "sync sync-log sync-folder ") {
		t.Errorf("it was ready after only: %s", done)
	}
}

func TestCompactedFileIsSyncedBeforeAndAfterItTakesOver(t *testing.T) {
	t.Parallel()
	b := traced(t, watchingTheDisk)
	created := stepsOf(t, b)
	ballast := peer.Message{To: peer.Queue("ballast"), Body: bytes.Repeat([]byte{'x'}, 512<<10)}
	peer.Check(t, peer.Connect(t, b, peer.STOMP, peer.Options{Name: "ballast"}).Publish(ballast))
	_, err := peer.AdminOf(b).Purge(ballast.To.Name, nil)
	peer.Check(t, err)
	harness.Eventually(t, "the copy takes over", func() bool { return strings.Contains(strings.TrimPrefix(stepsOf(t, b), created), "rename") })
	expectSyncedWhenAnswered(t, b, publishingLarge)

	done := stepsOf(t, b)
	if strings.Count(done, "sync-copy rename sync-folder ") != strings.Count(done, "rename") {
		t.Errorf("a file took the store's name without a sync on each side: %q", regexp.MustCompile(`\S+ rename \S+`).FindAllString(done, -1))
	}
}

func TestFailedSyncIsNeverConfirmed(t *testing.T) {
	eachRequest(t, func(t *testing.T, r request) { expectCleanFailure(t, r, "fdatasync", "EIO", "input/output error") })
}

func TestFullDiskIsNeverConfirmed(t *testing.T) {
	eachRequest(t, func(t *testing.T, r request) {
		expectCleanFailure(t, r, "pwrite64", "ENOSPC", "no space left on device")
	})
}

// expectCleanFailure makes a system call fail under a request. strace cannot be
// told when to begin, but it can be told a path, so the store's folder is moved there.
func expectCleanFailure(t *testing.T, r request, call, errno, cause string) {
	t.Helper()
	failing := func(b *harness.Broker) string { return filepath.Join(b.Dir, "failing") }
	b := traced(t, func(b *harness.Broker) []string {
		return []string{
			"--trace=" + call, "--inject=" + call + ":delay_enter=20ms:error=" + errno,
			"--trace-path=" + filepath.Join(failing(b), storeName), "--trace-path=" + filepath.Join(failing(b), logName),
		}
	})
	ask := r(t, b)
	peer.Check(t, os.Rename(storeFolder(b), failing(b)))
	if err := ask(); err == nil || errors.Is(err, peer.ErrTimeout) {
		t.Fatalf("got %v, want a refusal or a closed connection", err)
	}
	expectStoppedFor(t, b, cause)

	peer.Check(t, os.Rename(failing(b), storeFolder(b)))
	b.Start()
	worker(t, b, earlier.To.Name).Expect(t, earlier)
}

func TestWritesThatNobodyWaitsForOutlastAKillWithoutASyncOfTheirOwn(t *testing.T) {
	t.Parallel()
	const writes = 10
	b := traced(t, watchingTheDisk)
	c := peer.Connect(t, b, peer.MQTT3, peer.Options{Name: "sensor"})
	before := stepsOf(t, b)
	since := func(step string) int { return strings.Count(strings.TrimPrefix(stepsOf(t, b), before), step) }
	var body string
	for i := range writes {
		body = mark + strconv.Itoa(i)
		c.Send(peer.Message{To: peer.Topic("door"), Body: []byte(body), Retain: true, Transient: true})
		harness.Eventually(t, "the write", func() bool { return since("log-mark") > i })
	}
	if syncs := since("sync-log"); syncs > 0 {
		t.Errorf("%d writes took %d syncs of the log", writes, syncs)
	}
	b.Kill()
	b.Start()
	c = peer.Connect(t, b, peer.MQTT3, peer.Options{Name: "display"})
	peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic("door")}))
	if d, err := c.Next(); err != nil || string(d.Body) != body {
		t.Errorf("the retained value is %q (%v), want %q", d.Body, err, body)
	}
}
