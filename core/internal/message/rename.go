package message

import (
	"fmt"
	"strings"

	"bridge/core/internal/fault"
	"bridge/core/internal/topictree"
)

// CheckRename reports why Rename cannot lead from one pattern to the other.
func CheckRename(from, to Address) error {
	if to.Queue || !HasWildcard(to.Name) || !from.Queue && topictree.Wildcards(from.Name) == topictree.Wildcards(to.Name) {
		return nil
	}
	return fmt.Errorf("%q cannot be filled from %q: give both the same wildcards, or the target none", to.Name, from.Name)
}

// Rename returns to, with its wildcards filled by what those of from stand for in a.
// The patterns must pass CheckRename, and a must match from.
func Rename(from, to, a Address) (Address, error) {
	if to.Queue || !HasWildcard(to.Name) {
		return to, nil
	}
	renamed := a
	if from != to {
		renamed.Name = topictree.Rename(from.Name, to.Name, a.Name)
	}
	// Routes and links need no permissions, so a publisher could write into $SYS this way.
	if strings.HasPrefix(renamed.Name, "$") && !strings.HasPrefix(to.Name, "$") {
		return renamed, fmt.Errorf("%w: %.200q would become %.200q, and a wildcard does not stand for a leading $", fault.ErrInvalid, a, renamed)
	}
	return renamed, renamed.Check()
}

// CopyFor is Copy for a message that goes on under another name. The copy remembers its OriginalDestination.
func (m *Message) CopyFor(to Address) *Message {
	next := m.Copy()
	next.To = to
	if original := m.OriginalDestination(); original != to {
		next.SentTo = &original
	}
	return next
}

// OriginalDestination returns where m was sent, before any route or dead store gave it another name.
func (m *Message) OriginalDestination() Address {
	switch {
	case m.SentTo != nil:
		return *m.SentTo
	case m.Death != nil:
		return m.Death.To
	}
	return m.To
}

func (a *Address) size() int {
	if a == nil {
		return 0
	}
	return len(a.Name)
}
