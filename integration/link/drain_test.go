//go:build long

package link_test

import (
	"flag"
	"sync"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

var (
	speedup = flag.Int("speedup", 200, "by how much the fakes' rates are multiplied in the ledgers")
	burst   = flag.Int("burst", 110_000, "how many messages are published at full speed to a link with a long round trip")
)

func TestLedgerAgainstTheClouds(t *testing.T) {
	t.Parallel()
	for _, p := range clouds {
		t.Run(p.name, func(t *testing.T) {
			each(t, []dialect{mqtt5, mqtt311}, func(t *testing.T, d dialect) {
				f := startFake(t, p.faster(*speedup), "site1/down")
				s := newSite(t, f.dialect(d), "ack_timeout: 2s, "+ledgerMappings)
				checkNothingIsLost(t, s, f, *drain, d.headers || p.denied311 != pretend)
			})
		})
	}
}

func TestBurstThroughAHealthyLinkWithALongRoundTripAllArrives(t *testing.T) {
	t.Parallel()
	f := startFake(t, profile{name: "far away", maxQoS: 2})
	s := newSite(t, mqtt5, "ack_timeout: 10m, keepalive: 10m, out: [{local: up}]")
	s.line.roundTrip = 20 * time.Millisecond
	s.line.connect(f.addr())
	awaitUp(t, s.Broker)

	// A publisher on a busy machine may be no faster than the link, so the line stalls until enough waits.
	s.line.flowing.Lock()
	resume := sync.OnceFunc(s.line.flowing.Unlock)
	defer resume()
	at(t, s.Broker).publish(peer.Numbered(peer.Topic("up"), 0, *burst)...)
	harness.Eventually(t, "more than 100,000 wait", func() bool { return statuses(t, s.Broker)[0].Waiting > 100_000 })
	resume()
	checkEachNumber(t, "out", f.received("up", *burst), *burst)
}
