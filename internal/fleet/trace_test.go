package fleet

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/integration/coretest"
)

func TestTraceThatNobodyCollectsCountsWhatItSkipsAndThenEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := coretest.Open(t, t.TempDir())
		defer Start(b).Close()
		trace := NewTrace(b, "dev")
		if _, err := trace.Collect(); err != nil {
			t.Fatal(err)
		}
		const sent = 2000
		for range sent {
			b.Reporter().Trace(core.ClientInfo{Name: "dev"}, core.FromClient, strings.Repeat("x", 1000))
		}
		packets, err := trace.Collect()
		shown := len(packets) - 1
		if err != nil || shown*1000 > mostWaitingBytes || !strings.HasSuffix(packets[shown].Text, fmt.Sprint(": ", sent-shown)) {
			t.Errorf("%d packets, and then %.80q: %v", shown, packets[shown].Text, err)
		}
		time.Sleep(traceLease + 2*checkInterval)
		if b.Reporter().Tracing() {
			t.Error("the broker still traces")
		}
	})
}
