package auth

import (
	"net/netip"
	"slices"
	"strings"
	"unsafe"

	"bridge/core"
)

// The placeholders that a Grant may hold.
const (
	UserPlaceholder   = "{user}"
	ClientPlaceholder = "{client}"
)

// Placeholders say how a Grant's placeholders are filled in.
type Placeholders string

// The choices. The zero value is Escaped.
const (
	// Escaped keeps a name within its level, and no two names come out alike.
	Escaped Placeholders = "escaped"
	// Verbatim is Mosquitto's way: a slash in a name adds a level, and the grant
	// does not apply to a client whose user name or client id holds a wildcard.
	Verbatim Placeholders = "verbatim"
	// NoPlaceholders takes braces as text.
	NoPlaceholders Placeholders = "none"
)

// A Grant allows or denies actions on topic filters, on queue globs, or on both.
// Its JSON is part of the store's format.
type Grant struct {
	Actions      []core.Action `json:"actions"`
	Topics       []string      `json:"topic,omitempty"`
	Queues       []string      `json:"queue,omitempty"`
	Listeners    Listeners     `json:"listeners,omitzero"`
	Placeholders Placeholders  `json:"placeholders,omitempty"`
	Override     bool          `json:"override,omitempty"` // a user's own allow, which wins over the denies that it shares with others
	Source       string        `json:"-"`                  // where it was written
}

// Listeners are the addresses at which something holds. Nil stands for all.
type Listeners []netip.AddrPort

// Has reports whether a connection that was made to local came in by one of ls.
func (ls Listeners) Has(local netip.AddrPort) bool {
	return ls == nil || slices.ContainsFunc(ls, func(l netip.AddrPort) bool {
		return l.Port() == local.Port() && (l.Addr().IsUnspecified() || l.Addr() == local.Addr())
	})
}

// mayHave is Has for an Identity, which lacks a listener if it came through
// the XMPP component or was stored by an earlier release.
func (ls Listeners) mayHave(local netip.AddrPort) bool { return !local.IsValid() || ls.Has(local) }

var (
	topicEscapes = strings.NewReplacer("%", "%25", "/", "%2F", "+", "%2B", "#", "%23", "$", "%24")
	queueEscapes = strings.NewReplacer("%", "%25", "*", "%2A", "?", "%3F", "+", "%2B", "#", "%23", "$", "%24")
)

// A relation says how a granted filter must stand to the one that is asked about.
type relation uint8

const (
	covering relation = iota
	overlapping
)

// A question is what a user asks to do.
type question struct {
	user   core.Identity
	action core.Action
	on     core.Address
}

// concerns reports whether g is about q's action and its kind of client.
func (g *Grant) concerns(q *question, denying bool) bool {
	switch user := &q.user; {
	case !slices.Contains(g.Actions, q.action):
		return false
	case g.Placeholders == Verbatim && (strings.ContainsAny(user.Name, "+#") || strings.ContainsAny(user.Client, "+#")):
		return false
	case denying:
		return g.Listeners.mayHave(user.Listener)
	default:
		return g.Listeners.Has(user.Listener)
	}
}

// reaches reports whether one of g's patterns stands in a relation to q's address.
func (g *Grant) reaches(q *question, r relation) bool {
	var room [256]byte
	if q.on.Queue {
		for _, pattern := range g.Queues {
			glob, ok := g.fill(room[:0], pattern, &q.user, queueEscapes)
			if ok && core.MatchQueue(glob, q.on.Name) && !chosenByClient(pattern, q.on.Name) {
				return true
			}
		}
		return false
	}
	for _, pattern := range g.Topics {
		filter, ok := g.fill(room[:0], pattern, &q.user, topicEscapes)
		if ok && (r == covering && covers(filter, q.on.Name) || r == overlapping && overlaps(filter, q.on.Name)) {
			return true
		}
	}
	return false
}

// chosenByClient reports whether only a client's id, which it is free to choose,
// makes a pattern name a backlog or the default dead store.
func chosenByClient(pattern, queue string) bool {
	before, _, found := strings.Cut(pattern, ClientPlaceholder)
	return found && !strings.Contains(before, ":") && !core.MatchQueue("*", queue)
}

// fill returns pattern with its placeholders filled in, or false if the user lacks a value for one.
// The result may lie in room, because a publish must not allocate.
func (g *Grant) fill(room []byte, pattern string, user *core.Identity, escapes *strings.Replacer) (string, bool) {
	if g.Placeholders == NoPlaceholders || !strings.Contains(pattern, "{") {
		return pattern, true
	}
	for pattern != "" {
		var value string
		switch {
		case strings.HasPrefix(pattern, UserPlaceholder):
			value, pattern = user.Name, pattern[len(UserPlaceholder):]
		case strings.HasPrefix(pattern, ClientPlaceholder):
			value, pattern = user.Client, pattern[len(ClientPlaceholder):]
		default:
			room, pattern = append(room, pattern[0]), pattern[1:]
			continue
		}
		if value == "" {
			return "", false
		}
		// Mosquitto has no queues, so a name is always escaped in one.
		if g.Placeholders != Verbatim || escapes == queueEscapes {
			value = escapes.Replace(value)
		}
		room = append(room, value...)
	}
	return unsafe.String(unsafe.SliceData(room), len(room)), true //nolint:gosec // callers are done with it before they reuse room
}
