package message

import (
	"fmt"
	"strings"
)

// A BacklogKind is the backlogs whose names begin with one prefix.
type BacklogKind struct {
	Prefix string // such as "mqtt:". It ends in its only colon.

	// InPrimary keeps them all in partition 0 of a cluster, rather than spread by name.
	// Stored data depends on it, so it never changes.
	InPrimary bool

	// Namespaced says that a virtual host may follow the prefix, and that no client can spell one there.
	Namespaced bool
}

// backlogKinds is written only while packages are initialized.
var backlogKinds []BacklogKind

// RegisterBacklogKind reserves a prefix. Call it while the adapter's package is initialized.
func RegisterBacklogKind(kind BacklogKind) {
	if strings.IndexByte(kind.Prefix, ':') != len(kind.Prefix)-1 || kind.Prefix == "" {
		panic(fmt.Sprintf("the backlog prefix %q must end in its only colon", kind.Prefix))
	}
	backlogKinds = append(backlogKinds, kind)
}

// BacklogKindOf returns the kind of a backlog, or the zero kind if name is not a backlog's.
func BacklogKindOf(name string) BacklogKind {
	for _, kind := range backlogKinds {
		if strings.HasPrefix(name, kind.Prefix) {
			return kind
		}
	}
	return BacklogKind{}
}

// BacklogPrefix returns the prefix that flags name as a backlog's, or "".
func BacklogPrefix(name string) string { return BacklogKindOf(name).Prefix }
