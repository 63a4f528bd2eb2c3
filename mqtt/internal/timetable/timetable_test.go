package timetable

import (
	"fmt"
	"testing"
)

func TestNamesComeInOrderOfTheirLatestTimes(t *testing.T) {
	table := New()
	table.Set("moved", 1)
	table.Set("b", 2)
	table.Set("a", 2)
	table.Set("deleted", 1)
	table.Set("moved", 3)
	table.Delete("deleted")
	got := ""
	for name, at, ok := table.First(); ok && table.Has(name); name, at, ok = table.First() {
		got += fmt.Sprint(name, ":", int(at), " ")
		table.Delete(name)
	}
	if got != "a:2 b:2 moved:3 " || table.Has("a") {
		t.Errorf("got %s", got)
	}
}
