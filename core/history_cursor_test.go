package core_test

import (
	"math"
	"runtime"
	"slices"
	"strconv"
	"testing"

	"bridge/core"
)

func TestLongHistoryIsReadBothWaysAtACostThatDoesNotGrowWithIt(t *testing.T) {
	const count = 30_000
	r := newRig(t, t.TempDir(), core.Settings{Topics: []core.Rule{{Match: "#", History: new(int64(count))}}})
	defer r.stop()
	client, err := r.Connect(core.ClientInfo{}, nil, nil)
	r.must(err)
	defer client.Close(nil)
	var want []string
	for n := range count {
		m := persistent(core.TopicAddress("news/"+strconv.Itoa(n*n%7)), strconv.Itoa(n))
		m.Priority = int8(n % 2)
		r.must(client.Submit(core.Request{Message: m}))
		want = append(want, strconv.Itoa(n))
	}
	client.Flush()
	r.must(client.Sync(t.Context()))

	var forwards, backwards []*core.Message
	for m, err := range r.History().After("#", 0) {
		r.must(err)
		forwards = append(forwards, m)
	}
	for m, err := range r.History().Before("#", forwards[count-1].ID) {
		r.must(err)
		backwards = append(backwards, m)
	}
	slices.Reverse(backwards)
	if !slices.Equal(bodies(forwards), want) || !slices.Equal(bodies(backwards), want[:count-1]) {
		t.Errorf("forwards came %s, and backwards %s", brief(bodies(forwards)), brief(bodies(backwards)))
	}

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range r.History().Before("#", math.MaxUint64) {
		break
	}
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 2<<20 {
		t.Errorf("the newest message took %d bytes", spent)
	}
}
