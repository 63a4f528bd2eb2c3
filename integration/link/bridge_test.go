//go:build long

package link_test

import (
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestLedgerAgainstAnotherBridge(t *testing.T) {
	each(t, []dialect{amqp}, func(t *testing.T, d dialect) {
		far := bridgeEnd{t: t, listener: d.listener, Broker: harness.Start(t, remotePermitting("site1/#"))}
		c := far.collector()
		peer.Check(t, c.Subscribe(peer.Subscription{From: peer.Topic("site1/up")}))
		c.Close()
		checkNothingIsLost(t, newSite(t, d, ledgerMappings), far, *drain, true)
	})
}

// remotePermitting returns the configuration of a remote on which only the topics under a filter can be written.
func remotePermitting(filter string) string {
	return `amqp: {}
anonymous:
  allow:
    - {actions: [publish], topic: '` + filter + `'}
    - {actions: [subscribe], topic: 'site1/#'}
    - {actions: [publish, subscribe], queue: 'bridge-link-*'}`
}

// A bridgeEnd is another Bridge as the far end of a ledger.
type bridgeEnd struct {
	*harness.Broker
	t        *testing.T
	listener string
}

func (b bridgeEnd) addr() string                 { return b.Addr(b.listener) }
func (b bridgeEnd) send(messages []peer.Message) { at(b.t, b.Broker).publish(messages...) }

func (b bridgeEnd) restart() {
	b.Restart()
	b.Kill()
	b.Start()
}

func (b bridgeEnd) permitWriting(permitted bool) {
	if permitted {
		b.Reload(remotePermitting("site1/#"))
	} else {
		b.Reload(remotePermitting("site1/down"))
	}
}

func (b bridgeEnd) collector() *peer.Client {
	return at(b.t, b.Broker).connect(peer.Options{Name: "keeper", Durable: true})
}

func (b bridgeEnd) received(_ string, n int) []string { return collect(b.t, b.collector(), n) }
