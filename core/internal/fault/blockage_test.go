package fault

import (
	"slices"
	"testing"
)

func TestBlockageNamesTheFirstQuotedTextAsItsQueue(t *testing.T) {
	for cause, want := range map[string]string{
		`max_messages of queue "a\"b", by the rule for topic "t", is 3`: `a"b`,
		`limits.store is 5`: "",
		`a stray " mark`:    "",
	} {
		if got := (Blockage{Cause: cause}).Queue(); got != want {
			t.Errorf("%s names %q, want %q", cause, got, want)
		}
	}
}

func TestMergedBlockagesAreAddedUpAndTheCommonestComesFirst(t *testing.T) {
	got := MergeBlockages([]Blockage{{"b", 2}, {"c", 2}, {"a", 2}, {"c", 1}})
	if want := []Blockage{{"c", 3}, {"a", 2}, {"b", 2}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
