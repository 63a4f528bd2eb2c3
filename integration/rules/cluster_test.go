package rules

import (
	"flag"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/internal/cluster"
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

// shares returns among how many partitions the test's broker divides its limits.
func shares(t testing.TB) int {
	if *onCluster || strings.HasPrefix(t.Name(), "TestRulesHoldAcrossPartitions/") {
		return cluster.DefaultPartitions
	}
	return 1
}

func startBroker(t testing.TB, config string) *harness.Broker {
	t.Helper()
	if shares(t) > 1 {
		return harness.StartAside(t, config)
	}
	return harness.Start(t, config)
}
