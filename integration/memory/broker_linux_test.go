//go:build !race

package memory

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var full = flag.Bool("full", false, "run at full size, which takes minutes and gigabytes of disk")

const (
	kb = 1 << 10
	mb = 1 << 20
)

// What docs/rules.md allows beyond the limit.
const (
	idleConnectionBytes = 8 * kb
	idleStreamBytes     = 32 * kb
	busyConnectionBytes = 128 * kb
	queueBytes          = 3 * kb
	retainedTopicBytes  = 400
	waitingMessageBytes = 32
)

// size picks the usual size or the full one.
func size(usual, whenFull int) int {
	if *full {
		return whenFull
	}
	return usual
}

// A broker is a process whose anonymous memory is watched until the test ends.
type broker struct {
	*harness.Broker
	t     *testing.T
	limit int
}

// start runs a broker with that limits.memory, and fails the test if its anonymous memory ever exceeds
// one and a half times the limit, 32 MB, and extra. The kernel refuses it memory some way beyond that.
func start(t *testing.T, limit, extra int, config ...string) broker {
	t.Helper()
	b := harness.New(t, strings.Join(config, "\n"))
	b.Env = []string{fmt.Sprintf("BRIDGE_LIMITS_MEMORY=%dkb", limit/kb)}
	b.Start()
	return watch(t, b, limit, extra)
}

// watch is start for a broker that runs already.
func watch(t *testing.T, b *harness.Broker, limit, extra int) broker {
	t.Helper()
	pid, bound := b.PID(), limit*3/2+32*mb+extra

	// This limit is on address space, which Go takes in large steps, also for its threads, and never returns.
	most := uint64(status(pid, "VmData") + 2*bound + 128*mb)
	peer.Check(t, unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: most, Max: most}, nil))

	peak, done := 0, make(chan struct{})
	var watching sync.WaitGroup
	watching.Go(func() {
		for ticks := time.Tick(2 * time.Millisecond); ; {
			peak = max(peak, status(pid, "RssAnon"))
			select {
			case <-ticks:
			case <-done:
				return
			}
		}
	})
	t.Cleanup(func() {
		close(done)
		watching.Wait()
		t.Logf("with a limit of %d MB the peak was %d MB, of %d allowed", limit/mb, peak/mb, bound/mb)
		if peak > bound || peak == 0 {
			t.Fail()
		}
	})
	return broker{b, t, limit}
}

// status returns one of the sizes that Linux gives for a process, or 0 once that has ended.
func status(pid int, name string) (bytes int) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(text), name+":")
	_, _ = fmt.Sscan(rest, &bytes)
	return bytes * kb
}

// used returns what the broker says it uses.
func (b broker) used() int {
	b.t.Helper()
	usage, err := peer.AdminOf(b.Broker).Usage()
	peer.Check(b.t, err)
	return int(usage.Memory.Used)
}

func (b broker) awaitUsed(least, most int) {
	b.t.Helper()
	harness.Eventually(b.t, fmt.Sprintf("the broker says that it uses %d to %d bytes", least, most), func() bool {
		used := b.used()
		return least <= used && used <= most
	})
}

// payload returns text that does not repeat, so that a piece in the wrong place shows.
func payload(bytes int) []byte {
	random := rand.New(rand.NewPCG(1, uint64(bytes)))
	text := make([]byte, bytes)
	for i := range text {
		text[i] = 'a' + byte(random.Uint32()%26)
	}
	return text
}

// together runs n steps at once, and fails the test if any does.
func together(t *testing.T, n int, step func(i int) error) {
	t.Helper()
	errs := make([]error, n)
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { errs[i] = step(i) })
	}
	running.Wait()
	for i, err := range errs {
		if err != nil {
			t.Fatalf("client %d of %d: %v", i+1, n, err)
		}
	}
}
