//go:build !race

package memory

import (
	"fmt"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// Each link finds a large message waiting at the remote, so all are sent theirs at once.
func TestManyLinksThatReceiveLargeMessages(t *testing.T) {
	links, body := size(24, 40), payload(size(3*mb, 15*mb))
	for _, protocol := range []string{"amqp", "stomp"} {
		t.Run(protocol, func(t *testing.T) {
			remote := harness.Start(t, "amqp: {}")
			camera := broker{Broker: remote, t: t}.dial(login{name: "camera"})
			config := []string{"links:"}
			for i := range links {
				peer.Check(t, camera.publish(qos1, fmt.Sprint("$queue/camera", i), body))
				config = append(config, fmt.Sprintf("  - {name: l%d, url: '%s://%s', in: [{remote: 'queue:camera%[1]d', local: 'queue:films'}]}",
					i, protocol, remote.Addr(protocol)))
			}
			resume := remote.Pause()
			b := start(t, size(16*mb, 64*mb), links*busyConnectionBytes, config...)
			resume()
			viewer := b.dial(login{name: "viewer"})
			peer.Check(t, viewer.subscribe("$queue/films", 1))
			peer.Check(t, viewer.expect(links, body))
			b.awaitUsed(0, 0)
		})
	}
}
