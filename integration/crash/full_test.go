package crash

import (
	"math"
	"sync/atomic"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// hurriedFlows returns flows into backlogs with no rule, whose publishers never wait for their consumers.
func hurriedFlows(batch int) []*flow {
	flows := []*flow{
		topicFlow("session", peer.MQTT5, peer.MQTT3),
		topicFlow("durable", peer.MQTT3, peer.STOMP),
		topicFlow("group", peer.MQTT5, peer.MQTT5).with(func(f *flow) { f.from.Group = "g" }),
	}
	for _, f := range flows {
		f.batch, f.ahead, f.receiver.Window = batch, math.MaxInt, 1000
	}
	return flows
}

func TestFullStoreLosesNothingThroughKills(t *testing.T) {
	t.Parallel()
	var away atomic.Bool
	away.Store(true)
	node := new(single)
	keepLedger(t, node, func(*peer.Remote) load {
		flows := hurriedFlows(200)
		for _, f := range flows {
			f.away = func(*run) bool { return away.Load() }
		}
		return load{config: "limits: {store: 2 mb}", flows: flows}
	}, func(r *run) {
		defer away.Store(false)
		for range 2 {
			away.Store(true)
			r.suffer(node.crash, probe{began: time.Now()})
			harness.Eventually(t, "the backlogs hold a publisher back", func() bool {
				stats, err := peer.AdminOf(node.broker).Stats()
				peer.Check(t, err)
				return stats.Blocked > 0 && len(stats.LargeBacklogs) > 0 && stats.LargeBacklogs[0].Blocking
			})
			r.suffer(node.crash, probe{began: time.Now()})
			away.Store(false)
			r.awaitProgress()
		}
	})
}
