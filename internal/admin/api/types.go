// Package api is the admin API as it looks on the wire, and a client for it.
// openapi.yaml, one folder up, describes each field.
package api

import (
	"time"

	"bridge/internal/link"
)

// A Failure is the body of every answer that is not a success.
type Failure struct {
	Error     string `json:"error"`
	Published int    `json:"published,omitempty"` // of a request's messages, before the one that was refused
	Redriven  int64  `json:"redriven,omitempty"`  // the letters that a redrive had moved when it stopped
	Moved     int64  `json:"moved,omitempty"`     // likewise, for a move
	Replayed  int64  `json:"replayed,omitempty"`  // the messages that a replay had copied when it stopped
}

// An Identity says who the caller is, and whom they are talking to.
type Identity struct {
	User    string `json:"user"`
	Admin   bool   `json:"admin"`
	Version string `json:"version"`

	MayPublish bool `json:"may_publish"` // to some topic
	MayDeclare bool `json:"may_declare"` // some queue
}

// A Gauge is a use of bytes against its limit. A limit of zero is none.
type Gauge struct {
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
}

// Usage is how much of each broker limit is taken.
type Usage struct {
	Memory Gauge `json:"memory"`
	Store  Gauge `json:"store"`
	Temp   Gauge `json:"temp"`
}

// Traffic is what the clients of one protocol have moved since the start.
type Traffic struct {
	Clients       int64 `json:"clients"`
	Received      int64 `json:"received"`
	ReceivedBytes int64 `json:"received_bytes"`
	Sent          int64 `json:"sent"`
	SentBytes     int64 `json:"sent_bytes"`
}

// Stats are the broker's totals at one time.
type Stats struct {
	Time          time.Time          `json:"time"`
	Started       time.Time          `json:"started"`
	Usage         Usage              `json:"usage"`
	Protocols     map[string]Traffic `json:"protocols"`
	Blocked       int64              `json:"blocked"`
	Blockages     []Blockage         `json:"blockages"`
	Subscriptions int64              `json:"subscriptions"`
	Retained      int64              `json:"retained"`
	Queues        int64              `json:"queues"`
	Refused       int64              `json:"refused"`
	Dead          map[string]int64   `json:"dead"`
	Dropped       map[string]int64   `json:"dropped"`
	LargeBacklogs []LargeBacklog     `json:"large_backlogs"`
	TopicPurges   int64              `json:"topic_purges"`
	Unreached     []int              `json:"unreached_partitions,omitempty"`
}

// A LargeBacklog has no bound, while the backlogs fill over half of their share of the store.
type LargeBacklog struct {
	Name     string `json:"name"`
	Bytes    int64  `json:"bytes"`
	Blocking bool   `json:"blocking"`
	Rule     string `json:"rule"`
}

// A Queue is the counters of a named queue or a backlog.
type Queue struct {
	Name      string `json:"name"`
	Ready     int64  `json:"ready"`
	Delayed   int64  `json:"delayed"`
	Held      int64  `json:"held"` // a part of Delayed
	Unacked   int64  `json:"unacked"`
	Bytes     int64  `json:"bytes"`
	Consumers int64  `json:"consumers"`
	Enqueued  int64  `json:"enqueued"`
	Acked     int64  `json:"acked"`
	Purged    int64  `json:"purged"`
	Dead      int64  `json:"dead"`
	Dropped   int64  `json:"dropped"`
	Fill      int64  `json:"fill"` // of its capacity, in percent
	Paused    bool   `json:"paused"`

	Oldest time.Time `json:"oldest,omitzero"` // when its oldest message was published
}

// A QueuePage is part of the list of queues.
type QueuePage struct {
	Queues []Queue `json:"queues"`
	Total  int     `json:"total"`
	Next   string  `json:"next"`
}

// A QueueDetail is all that is known about one queue.
type QueueDetail struct {
	Queue
	Terms
	Owner     string    `json:"owner,omitempty"`
	Filters   []string  `json:"filters,omitempty"`
	LastPurge LastPurge `json:"last_purge,omitzero"`
	LastID    uint64    `json:"last_id,string"`
}

// A LastPurge says who purged a queue, and when.
type LastPurge struct {
	Time time.Time `json:"time"`
	User string    `json:"user"`
}

// Terms are how a queue or a topic is reached, and what holds for it.
type Terms struct {
	Names    []Spelling `json:"names"`
	Policy   Rule       `json:"policy"`
	Declared Rule       `json:"declared"`
	Revision string     `json:"revision"` // of Declared
	Allowed  []string   `json:"allowed"`

	// These hold too, but no key of a rule has their names.
	FailureStore     string `json:"failure_store"`
	ImmediateRetries int    `json:"immediate_retries"`
}

// A Spelling is a name as one protocol writes it.
type Spelling struct {
	Protocol string `json:"protocol"`
	Name     string `json:"name"`
}

// A Rule holds a rule's keys as the configuration file writes them.
type Rule struct {
	TTL               string `json:"ttl,omitempty"`
	MaxMessages       string `json:"max_messages,omitempty"`
	MaxBytes          string `json:"max_bytes,omitempty"`
	WhenFull          string `json:"when_full,omitempty"`
	DeadStore         string `json:"dead_store,omitempty"`
	MaxDeliveries     string `json:"max_deliveries,omitempty"`
	Retry             Retry  `json:"retry,omitzero"`
	Router            string `json:"router,omitempty"`
	History           string `json:"history,omitempty"`
	DeadIfNoConsumers *bool  `json:"dead_if_no_consumers,omitempty"`
	ExpectEvery       string `json:"expect_every,omitempty"`
}

// Retry is the retry key of a Rule.
type Retry struct {
	Delay  string  `json:"delay,omitempty"`
	Factor float64 `json:"factor,omitempty"`
	Max    string  `json:"max,omitempty"`
}

// A Topic is all that is known about a topic or a filter.
type Topic struct {
	Name   string `json:"name"`
	LastID uint64 `json:"last_id,string"`
	Terms
}

// A TopicPage is part of the list of topics.
type TopicPage struct {
	Topics []string `json:"topics"`
	Total  int      `json:"total"`
	Next   string   `json:"next"`
}

// A QueuePurge is what the purge of a queue did.
type QueuePurge struct {
	Purged     int64 `json:"purged"`
	Unacked    int64 `json:"unacked"`
	DeadPurged int64 `json:"dead_purged"`
}

// A TopicPurge is what the purge of a topic did.
type TopicPurge struct {
	Purged int64 `json:"purged"`
}

// A Redrive is what a redrive did.
type Redrive struct {
	Redriven int64 `json:"redriven"`
}

// A Replay says how many messages were copied from a history into a queue.
type Replay struct {
	Replayed int64 `json:"replayed"`
}

// A Move is what a move did.
type Move struct {
	Moved int64 `json:"moved"`
}

// A RuleEffect is what declaring a rule would do to the messages that wait.
type RuleEffect struct {
	Displaced int64 `json:"displaced"`
}

// DeadStores are the queues that rules name as a dead store.
type DeadStores struct {
	Queues []Queue `json:"queues"`
}

// A DeadGroup is the dead letters with one origin and one reason.
type DeadGroup struct {
	Origin   string    `json:"origin"`
	Reason   string    `json:"reason"`
	Count    int64     `json:"count"`
	Newest   time.Time `json:"newest"`
	Selector string    `json:"selector"`
}

// DeadGroups are the dead letters in one queue.
type DeadGroups struct {
	Groups  []DeadGroup `json:"groups"`
	Partial bool        `json:"partial"`
}

// A Connection is one client of any protocol.
type Connection struct {
	ID            string    `json:"id"` // text, as a Message's is
	Protocol      string    `json:"protocol"`
	Name          string    `json:"name"`
	User          string    `json:"user"`
	Remote        string    `json:"remote"`
	Since         time.Time `json:"since"`
	Blocked       bool      `json:"blocked"`
	BlockedBy     string    `json:"blocked_by,omitempty"`
	Filters       []string  `json:"filters"`
	Subscriptions int64     `json:"subscriptions"`
	Unacked       int64     `json:"unacked"`
	Received      int64     `json:"received"`
	Sent          int64     `json:"sent"`
	Dropped       int64     `json:"dropped"`
	Refused       int64     `json:"refused"`
	LastRefusal   string    `json:"last_refusal,omitempty"`
}

// A ClientPage is part of the list of clients.
type ClientPage struct {
	Clients []Connection `json:"clients"`
	Total   int          `json:"total"`
	Next    string       `json:"next"`
}

// Links are all the links that the caller may see.
type Links struct {
	Links []link.Status `json:"links"`
}

// A Reload is what reloading the configuration did.
type Reload struct {
	Changed      []string `json:"changed"`
	NeedsRestart []string `json:"needs_restart"`
}
