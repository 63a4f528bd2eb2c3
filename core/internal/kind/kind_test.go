package kind

import "testing"

func TestEachKindKeepsItsStoredNameAndItsTraits(t *testing.T) {
	type traits struct {
		stored                string
		readOnly, log, listed bool
	}
	for k, want := range map[Kind]traits{
		Named:   {stored: "named", listed: true},
		Backlog: {stored: "backlog", listed: true},
		History: {stored: "history", readOnly: true},
		Log:     {stored: "log", readOnly: true, log: true},
		Archive: {stored: "archive", readOnly: true, log: true, listed: true},
		Delay:   {stored: "delay", listed: true},
		Buffer:  {stored: "buffer"},
		Outbox:  {stored: "outbox", listed: true},
	} {
		if got := (traits{string(k), k.IsReadOnly(), k.IsLog(), k.IsListed()}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
