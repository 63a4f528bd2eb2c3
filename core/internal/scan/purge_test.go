package scan

import (
	"testing"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/operator"
)

func TestCutTakesTheOldestWithinTheLimitAndSurvivesARestart(t *testing.T) {
	waiting := new(entrylist.List)
	for _, id := range []uint64{1, 3, 4, 5} {
		waiting.Insert(entrylist.Entry{ID: id})
	}
	p := &Purge{Scope: operator.NewScope(10, new(int64(3)), false)}
	if !p.NeedsCut() {
		t.Fatal("a counted purge with no selector needs a cut")
	}
	p.CutOff(&Cut{Queue: "q"}, entrylist.Lists{waiting}, []uint64{2})
	resumed, err := Resume("key", p.Cut.Record())
	if err != nil || resumed.Cut.Queue != "q" || resumed.NeedsCut() {
		t.Fatalf("it resumes as %+v, %v", resumed, err)
	}
	for id, want := range map[uint64]bool{1: true, 2: false, 3: true, 4: true, 5: false} {
		if en := (&entrylist.Entry{ID: id}); p.Covers(en) != want || resumed.Covers(en) != want {
			t.Errorf("entry %d should be covered: %t", id, want)
		}
	}
}

func TestPurgeThatMustLookAtEachEntryHasNoCut(t *testing.T) {
	for name, p := range map[string]*Purge{
		"a selector": {Scope: operator.Unbounded(), Match: func(*message.Message) bool { return true }},
		"flags":      {Scope: operator.Unbounded(), Required: entrylist.Letter},
		"a dry run":  {Scope: operator.NewScope(0, nil, true)},
	} {
		if p.NeedsCut() {
			t.Errorf("one with %s asks for a cut", name)
		}
	}
}
