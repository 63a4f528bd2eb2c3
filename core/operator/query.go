package operator

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"bridge/core/internal/connection"
	"bridge/core/internal/listing"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

type (
	// A Cursor says which page of a list is wanted.
	Cursor[K cmp.Ordered] = listing.Cursor[K]
	// A Page is a part of a list.
	Page[T any] = listing.Page[T]
)

// A Viewer sees the queues on which a user may do one of some actions. The zero Viewer sees all.
type Viewer struct {
	User    policy.Identity
	Actions []policy.Action
}

// A Search finds the texts that contain it, in any letter case.
type Search string

// NewSearch returns the search for a text.
func NewSearch(text string) Search { return Search(strings.ToLower(text)) }

// Finds reports whether it finds one of the texts.
func (s Search) Finds(texts ...string) bool {
	return s == "" || slices.ContainsFunc(texts, func(text string) bool { return listing.ContainsLower(text, string(s)) })
}

// A QueueQuery asks for a page of the named queues and backlogs, in order of name.
type QueueQuery struct {
	Cursor[string]
	Viewer Viewer
	Glob   string // unlike a rule's, its * reaches backlogs and the dead store too
	Search Search
}

// Prefix returns what all the names that the query finds begin with.
func (q *QueueQuery) Prefix() string { return q.Glob[:strings.IndexAny(q.Glob+"*", "*?")] }

// Finds reports whether the query's glob and search find a name.
func (q *QueueQuery) Finds(name string) bool {
	return (q.Glob == "" || policy.MatchGlob(q.Glob, name)) && q.Search.Finds(name)
}

// A ClientQuery asks for a page of the clients that are not hidden, in order of id. Each key that is set narrows it.
type ClientQuery struct {
	Cursor[uint64]
	User, Protocol string
	Name           string // its name, its stable name, or its id in decimal
	Search         Search // in its name, user, address and protocol
	Blocked        bool
}

// Finds reports whether the query finds a client.
func (q *ClientQuery) Finds(id uint64, info *connection.Info, blocked bool) bool {
	var decimal [20]byte
	named := q.Name == "" || q.Name == info.Name || q.Name == info.StableName || q.Name == string(strconv.AppendUint(decimal[:0], id, 10))
	return named && !info.Hidden && (blocked || !q.Blocked) &&
		(q.User == "" || q.User == info.Identity.Name) && (q.Protocol == "" || q.Protocol == info.Protocol) &&
		q.Search.Finds(info.Name, info.Identity.Name, info.Remote, info.Protocol)
}

// A HistoryCopy asks for a span of some topics' histories to be copied into a named queue.
type HistoryCopy struct {
	User         policy.Identity
	Filter       string
	Selector     string
	Since, Until message.Instant // Until is not included, and may be zero
	Queue        string          // it is made if there is none
}
