package rules

import (
	"flag"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
)

var onCluster = flag.Bool("cluster", false, "play every test through one of three nodes; those of purge_on_start then fail")

// A cluster takes seconds to form, so this plays one scenario of each rule. The flag plays all.
func TestRulesHoldAcrossPartitions(t *testing.T) {
	t.Parallel()
	for rule, test := range map[string]func(*testing.T){
		"purge":      TestPurgeMidwaySparesOnlyWhatIsOnTheWire,
		"TTL":        TestMessageExpiresWhereverItStandsInLine,
		"capacity":   TestBlockHoldsThePublisherUntilADrain,
		"dead store": TestRedriveReturnsALetterToItsBacklogWithoutItsOldDeadline,
		"redelivery": TestLostConnectionCountsOnlyAgainstItsOldestMessage,
	} {
		t.Run(rule, test)
	}
}

func startBroker(t testing.TB, config string) *harness.Broker {
	t.Helper()
	if *onCluster || strings.HasPrefix(t.Name(), "TestRulesHoldAcrossPartitions/") {
		return harness.StartAside(t, config)
	}
	return harness.Start(t, config)
}
