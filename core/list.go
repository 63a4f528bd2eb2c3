package core

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strconv"
	"strings"

	"bridge/core/internal/listing"
	"bridge/core/internal/policy"
)

// This file finds queues and clients for operators. It copies only what is asked for, and holds no lock for long.

type (
	// A Cursor says which page of a list is wanted.
	Cursor[K cmp.Ordered] = listing.Cursor[K]
	// A Page is a part of a list.
	Page[T any] = listing.Page[T]
)

// A Viewer sees the queues on which a user may do one of some actions. The zero Viewer sees all.
type Viewer struct {
	User    Identity
	Actions []Action
}

func (v Viewer) filter(rules *policy.Rules) func(*Queue) bool {
	if len(v.Actions) == 0 {
		return anyQueue
	}
	allows := rules.QueueFilter(v.User, v.Actions)
	return func(q *Queue) bool { return allows(q.name) }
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

// queuesFrom visits in order the named queues and backlogs that have a prefix, from one name on.
func (b *Broker) queuesFrom(name, prefix string, wanted func(*Queue) bool) iter.Seq[*Queue] {
	within := func(q *Queue) bool { return strings.HasPrefix(q.name, prefix) }
	return listing.Select(listing.Ascend(b.mu.RLocker(), &b.queues, max(name, prefix)), within, wanted)
}

func anyQueue(*Queue) bool { return true }

func (o localOperator) List(prefix string) (iter.Seq[QueueInfo], error) {
	return func(yield func(QueueInfo) bool) {
		for q := range o.broker.queuesFrom("", prefix, anyQueue) {
			if !yield(q.info()) {
				return
			}
		}
	}, nil
}

func (o localOperator) FindQueues(query QueueQuery) (Page[QueueInfo], error) {
	sees := query.Viewer.filter(o.broker.rules.Load())
	prefix := query.Glob[:strings.IndexAny(query.Glob+"*", "*?")]
	wanted := func(q *Queue) bool {
		return (query.Glob == "" || policy.MatchGlob(query.Glob, q.name)) && query.Search.Finds(q.name) && sees(q)
	}
	from := func(name string) iter.Seq[*Queue] { return o.broker.queuesFrom(name, prefix, wanted) }
	return listing.Map(listing.Take(query.Cursor, from, (*Queue).Name), (*Queue).info), nil
}

// Depth returns the number of messages in the queue.
func (s *QueueStats) Depth() int64 { return s.Ready + s.Delayed + s.Unacked }

// Fill returns how many percent of its capacity the queue uses, or 0 if it has none.
func (q *QueueInfo) Fill() int64 { return q.fill(q.Policy) }

func (s *QueueStats) fill(p Policy) int64 {
	return max(percentOf(s.Depth(), p.MaxMessages), percentOf(s.Bytes, p.MaxBytes))
}

func percentOf(used, limit int64) int64 {
	if limit == 0 {
		return 0
	}
	return 100 * used / limit
}

// A QueueGroup is the queues that are in one state. A queue may be in several.
type QueueGroup uint8

// The groups.
const (
	AllQueues        QueueGroup = iota
	HoldingQueues               // they have failed messages for which the dead store has no room
	PausedQueues                // and not empty
	NearlyFullQueues            // see NearlyFullPercent
	DeadStores                  // the default ones, and those that a rule names
	OtherReadyQueues            // the other named queues that have a ready message
	queueGroups
)

// NearlyFullPercent is the Fill from which a queue is nearly full.
const NearlyFullPercent = 90

// A SummaryQuery asks for the totals of the queues, and for so many of the deepest in each group.
// Only AllQueues is sure to be counted if none of its queues is asked for.
type SummaryQuery struct {
	Viewer  Viewer
	Deepest [queueGroups]int
}

// A QueueSummary describes all named queues and backlogs together.
type QueueSummary struct {
	Ready, Delayed, Unacked, Held, Bytes int64

	Unconsumed map[string]int64             // the backlogs that have no consumer, by their kind's prefix
	Groups     [queueGroups]Page[QueueInfo] // the deepest first, and then by name
}

func (o localOperator) Summarize(query SummaryQuery) (QueueSummary, error) {
	rules := o.broker.rules.Load()
	sum := QueueSummary{Unconsumed: make(map[string]int64)}
	var groups [queueGroups]listing.Top[*Queue]
	for g := range groups {
		groups[g].Limit = query.Deepest[g]
	}
	for q := range o.broker.queuesFrom("", "", query.Viewer.filter(rules)) {
		s := q.Stats()
		sum.add(s.Ready, s.Delayed, s.Unacked, s.Held, s.Bytes)
		if q.kind == backlogKind && s.Consumers == 0 {
			sum.Unconsumed[q.name[:strings.IndexByte(q.name, ':')+1]]++
		}
		depth, dead := s.Depth(), q.kind == namedKind && (policy.IsDefaultDeadStore(q.name) || rules.IsDeadStore(q.name))
		for g, in := range [queueGroups]bool{
			AllQueues:        true,
			HoldingQueues:    s.Held > 0,
			PausedQueues:     s.Paused && depth > 0,
			NearlyFullQueues: depth > 0 && query.Deepest[NearlyFullQueues] > 0 && s.fill(q.Policy()) >= NearlyFullPercent,
			DeadStores:       dead,
			OtherReadyQueues: q.kind == namedKind && !dead && s.Ready > 0,
		} {
			if in {
				groups[g].Add(q, depth)
			}
		}
	}
	for g := range groups {
		sum.Groups[g] = listing.Map(groups[g].Page(), (*Queue).info)
	}
	return sum, nil
}

func (s *QueueSummary) add(ready, delayed, unacked, held, bytes int64) {
	s.Ready += ready
	s.Delayed += delayed
	s.Unacked += unacked
	s.Held += held
	s.Bytes += bytes
}

// A ClientQuery asks for a page of the clients that are not hidden, in order of id. Each key that is set narrows it.
type ClientQuery struct {
	Cursor[uint64]
	User, Protocol string
	Name           string // its name, its stable name, or its id in decimal
	Search         Search // in its name, user, address and protocol
	Blocked        bool
}

func (o localOperator) FindClients(query ClientQuery) Page[ClientStatus] {
	b := o.broker
	id, _ := strconv.ParseUint(query.Name, 10, 64) // no client has the id 0
	wanted := func(c *Client) bool {
		info := &c.info
		return !info.Hidden && (!query.Blocked || c.blocked.Load()) &&
			(query.User == "" || query.User == info.Identity.Name) && (query.Protocol == "" || query.Protocol == info.Protocol) &&
			(query.Name == "" || query.Name == info.Name || query.Name == info.StableName || id == c.id) &&
			query.Search.Finds(info.Name, info.Identity.Name, info.Remote, info.Protocol)
	}
	from := func(id uint64) iter.Seq[*Client] {
		return listing.Select(listing.Ascend(&b.clientsMu, &b.clients, id), func(*Client) bool { return true }, wanted)
	}
	return listing.Map(listing.Take(query.Cursor, from, func(c *Client) uint64 { return c.id }), (*Client).status)
}

var everyClient = ClientQuery{Cursor: Cursor[uint64]{Limit: math.MaxInt}}

func (o localOperator) Clients() []ClientStatus { return o.FindClients(everyClient).Items }
