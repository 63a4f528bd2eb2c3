package cluster

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestStreamReservesWhatItsLimitNeedsAndTheAccountAllows(t *testing.T) {
	const mb = 1 << 20
	type limits = jetstream.AccountLimits
	flat := func(l limits) *jetstream.AccountInfo { return &jetstream.AccountInfo{Tier: jetstream.Tier{Limits: l}} }
	tiered := func(l limits) *jetstream.AccountInfo {
		return &jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{"R3": {Limits: l}}}
	}
	for name, c := range map[string]struct {
		account     *jetstream.AccountInfo
		limit, want int64
		err         error
	}{
		"nothing is required": {flat(limits{MaxStore: 600 * mb}), 900 * mb, 0, nil},
		"the limit":           {flat(limits{MaxBytesRequired: true, MaxStore: -1}), 900 * mb, 1000 * mb, nil},
		"the quota":           {flat(limits{MaxBytesRequired: true, MaxStore: 600 * mb}), 900 * mb, 100*mb - bucketBytes, nil},
		"a tier's quota":      {tiered(limits{MaxBytesRequired: true, MaxStore: 600 * mb}), 0, 300*mb - bucketBytes, nil},
		"the largest stream":  {tiered(limits{MaxBytesRequired: true, MaxStore: 600 * mb, StoreMaxStreamBytes: 50 * mb}), 900 * mb, 50 * mb, nil},
		"no bound at all":     {flat(limits{MaxBytesRequired: true, MaxStore: -1, StoreMaxStreamBytes: -1}), 0, 0, errNoMaxBytes},
	} {
		a := allowanceIn(c.account, 2, c.limit)
		if a.streamBytes != c.want || !errors.Is(a.check(), c.err) {
			t.Errorf("%s: %d bytes and %v, want %d and %v", name, a.streamBytes, a.check(), c.want, c.err)
		}
	}
}

func TestReservedRoomLeavesPublishersTheirWholeLimit(t *testing.T) {
	for limit := int64(1 << 20); limit < 1<<50; limit += limit/7 + 1 {
		if got := withoutHeadroom(withHeadroom(limit)); got != limit {
			t.Fatalf("a limit of %d becomes %d", limit, got)
		}
	}
}
