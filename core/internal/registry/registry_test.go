package registry

import (
	"slices"
	"testing"

	"bridge/core/internal/kind"
)

func TestHistoriesAndLogsHaveNamesOfTheirOwn(t *testing.T) {
	var r Registry[kind.Kind]
	for _, k := range []kind.Kind{kind.Backlog, kind.History, kind.Log} {
		r.AddLocked(k, "a", &k)
	}
	all, listed := r.Len()
	if *r.Get(kind.Named, "a") != kind.Backlog || *r.Get(kind.Log, "a") != kind.Log || len(r.Histories("+")) != 1 || len(slices.Collect(r.All())) != 3 || all != 3 || listed != 1 {
		t.Errorf("it holds %d, of which %d are listed", all, listed)
	}
	r.RemoveLocked(kind.Buffer, "a")
	r.RemoveLocked(kind.History, "a")
	if r.Get(kind.History, "a") != nil || r.Get(kind.Backlog, "a") == nil || r.LenLocked() != 2 {
		t.Errorf("%d are left", r.LenLocked())
	}
}
