package connection

import (
	"slices"
	"strings"
	"testing"
)

func TestEventFieldsCutWhatAClientSentAndLeaveOutAnEmptyReason(t *testing.T) {
	long, cut := strings.Repeat("é", 5000), strings.Repeat("é", 1024)
	info := Info{Name: long, Protocol: "mqtt", Remote: "127.0.0.1:1883"}
	info.Identity.Name = long
	names := []string{"client", cut, "user", cut, "protocol", "mqtt", "address", "127.0.0.1:1883"}

	if got := info.EventFields(""); !slices.Equal(got, names) {
		t.Errorf("with no reason: got %.20q", got)
	}
	if got := info.EventFields(long); !slices.Equal(got, slices.Concat(names, []string{"reason", cut})) {
		t.Errorf("with a reason: got %.20q", got)
	}
}
