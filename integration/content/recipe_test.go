//go:build external

package content

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var readings = flag.Int("readings", 20_000, "how many readings go to VictoriaMetrics")

const (
	sensors   = 100
	firstTime = 1_700_000_000_000
)

// victoria is a real VictoriaMetrics.
type victoria struct {
	t         *testing.T
	addr, dir string
	cmd       *exec.Cmd
}

func (v *victoria) start() {
	program := harness.Require(v.t, "victoria-metrics", "victoria-metrics")
	v.cmd = exec.Command(program, "-httpListenAddr", v.addr, "-storageDataPath", v.dir, "-retentionPeriod", "100y", "-memory.allowedBytes", "256MB")
	harness.EndWithTests(v.cmd)
	peer.Check(v.t, v.cmd.Start())
	harness.Eventually(v.t, "VictoriaMetrics answers", func() bool { return v.get("/health") == "OK" })
}

func (v *victoria) stop() {
	peer.Check(v.t, v.cmd.Process.Signal(syscall.SIGTERM))
	peer.Check(v.t, v.cmd.Wait())
}

func (v *victoria) get(path string) string {
	response, err := http.Get("http://" + v.addr + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

func sensorOf(i int) string { return fmt.Sprintf("sensors/hall %d,a", i%sensors) }

// stored returns how many of the readings are there, each under its own topic and time.
func (v *victoria) stored() int {
	v.get("/internal/force_flush")
	found := map[int]bool{}
	for line := range strings.Lines(v.get("/api/v1/export?match[]=reading_temp&start=0")) {
		var series struct {
			Metric     struct{ Topic string }
			Values     []float64
			Timestamps []int64
		}
		peer.Check(v.t, json.Unmarshal([]byte(line), &series))
		for j, value := range series.Values {
			i := int(value)
			if series.Metric.Topic != sensorOf(i) || series.Timestamps[j] != firstTime+int64(i) {
				v.t.Fatalf("the reading %v is stored under %q at %d", value, series.Metric.Topic, series.Timestamps[j])
			}
			found[i] = true
		}
	}
	return len(found)
}

// Only the address in the manual's block is replaced.
func TestReadingsReachVictoriaMetricsThroughARestartOfBoth(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(filepath.Join(harness.Root(t), "docs", "webhooks.md"))
	peer.Check(t, err)
	block := regexp.MustCompile("links:\n  - name: metrics\n[^`]*").FindString(string(manual))
	v := &victoria{t: t, addr: harness.FreeAddr(t), dir: t.TempDir()}
	contains(t, block, "localhost:8428")
	v.start()
	defer v.stop()
	b := harness.Start(t, strings.Replace(block, "localhost:8428", v.addr, 1))

	published := 0
	publishUpTo := func(fifths int) {
		for published < *readings*fifths/5 {
			var some []peer.Message
			for ; published < *readings*fifths/5 && len(some) < 10_000; published++ {
				body := fmt.Appendf(nil, `{"temp": %d, "time": %d}`, published, firstTime+int64(published))
				some = append(some, peer.Message{To: peer.Topic(sensorOf(published)), Body: body})
			}
			publish(t, b, some...)
		}
	}
	publishUpTo(1)
	v.stop()
	publishUpTo(3)
	before := awaitState(t, b, "disconnected", "").Sent
	v.start()
	awaitLink(t, b, "the backlog starts to drain", func(s linkStatus) bool { return s.Sent > before })
	b.Kill()
	b.Start()
	publishUpTo(4)
	b.Restart()
	publishUpTo(5)
	equal(t, "refused", awaitLink(t, b, "nothing waits", func(s linkStatus) bool { return s.Waiting == 0 }).Refused, 0)
	harness.Eventually(t, "VictoriaMetrics has every reading", func() bool { return v.stored() == *readings })
}
