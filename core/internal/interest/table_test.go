package interest

import (
	"testing"

	"bridge/core/internal/partset"
	"bridge/core/internal/subscription"
	"bridge/internal/binenc"
)

func TestWholeNewsReplacesWhatThatPartitionSaidBefore(t *testing.T) {
	var table Table
	learn := func(partition int, whole bool, filter string, i subscription.Interest) {
		var w binenc.Writer
		Write(&w, filter, i)
		table.Learn(partition, binenc.NewReader(w.B), whole, func() {})
	}
	one, two := partset.Only(1), partset.Only(2)
	learn(1, false, "a/#", subscription.QueuedInterest)
	learn(2, false, "a/+", subscription.PassiveInterest)
	if got, want := table.In("a/b"), (Partitions{Any: one | two, Active: one, Queued: one}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	learn(1, true, "a/+", subscription.ActiveInterest)
	if got, want := table.In("a/b"), (Partitions{Any: one | two, Active: one}); got != want || table.In("a/b/c").Any != 0 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
