package policy

import (
	"cmp"
	"math"
	"time"

	"bridge/core/internal/message"
)

// Settings are all that can change while the broker runs.
type Settings struct {
	Limits      Limits
	Queues      []Rule // every rule that matches applies, and a later key wins
	Topics      []Rule
	Routes      []Route
	Permissions Permissions // nil allows everything
}

// Limits bound the whole broker. Sizes are in bytes. Zero means no limit.
type Limits struct {
	Memory, Store, Temp int64
	WhenFull            Overflow // Block or Reject
	BlockTimeout        time.Duration

	MessageSize     int64
	Headers         int64 // per message
	HeaderSize      int64 // of all headers of a message together
	TopicDepth      int64
	SelectorSize    int64
	Subscriptions   int64 // per client, and per backlog
	Transactions    int64 // open at once on one connection
	TransactionSize int64
	Queues          int64
	Connections     int64
	LoginTimeout    time.Duration
}

// DefaultLimits returns the limits of a broker with no configuration.
func DefaultLimits() Limits {
	return Limits{
		Memory: 512 << 20, Store: 10 << 30, Temp: 2 << 30, WhenFull: Block,
		MessageSize: 16 << 20, Headers: 1000, HeaderSize: 256 << 10, TopicDepth: 200, SelectorSize: 16 << 10,
		Subscriptions: 200_000, Transactions: 100, TransactionSize: 64 << 20,
		Queues: 1_000_000, Connections: 200_000, LoginTimeout: 30 * time.Second,
	}
}

// An Overflow says what happens to a message for which there is no room.
type Overflow string

// The choices for when_full.
const (
	Block      Overflow = "block"
	Reject     Overflow = "reject"
	DropOldest Overflow = "drop_oldest"
)

// A Routing says how a queue picks among its consumers.
type Routing string

// The choices for router.
const (
	RoundRobin Routing = "round_robin"
	Exclusive  Routing = "exclusive"
)

// Retry delays the redelivery of a nacked message: by Delay the first time,
// Factor times longer each further time, and never by more than Max, if set.
type Retry struct {
	Delay  time.Duration `json:"delay"`
	Factor float64       `json:"factor"`
	Max    time.Duration `json:"max"`

	// Immediate is how many redeliveries come before the first delay. Only the default has any.
	Immediate int `json:"-"`
}

// A Rule sets keys for the queues or topics that it matches. A nil key is left
// as it was; a key that points at zero means none.
type Rule struct {
	Match  string `json:"match"` // a glob for queues, a filter for topics
	Source string `json:"-"`     // where the rule was written, such as bridge.yaml:14

	TTL           *time.Duration   `json:"ttl,omitempty"`
	MaxMessages   *int64           `json:"max_messages,omitempty"`
	MaxBytes      *int64           `json:"max_bytes,omitempty"`
	WhenFull      *Overflow        `json:"when_full,omitempty"`
	DeadStore     *message.Address `json:"dead_store,omitempty"`
	MaxDeliveries *int64           `json:"max_deliveries,omitempty"`
	Retry         *Retry           `json:"retry,omitempty"`
	Router        *Routing         `json:"router,omitempty"`

	History           *int64         `json:"history,omitempty"`              // topics only
	DeadIfNoConsumers *bool          `json:"dead_if_no_consumers,omitempty"` // topics only
	ExpectEvery       *time.Duration `json:"expect_every,omitempty"`         // topics only
}

// A Policy is what holds for one queue or topic: its defaults with every
// matching Rule applied. Zero means none.
type Policy struct {
	TTL               time.Duration
	MaxMessages       int64
	MaxBytes          int64
	WhenFull          Overflow
	DeadStore         message.Address
	FailureStore      message.Address // takes what is rejected, undeliverable or past MaxDeliveries; DeadStore if that is set
	MaxDeliveries     int64
	Retry             Retry
	Router            Routing
	History           int64
	DeadIfNoConsumers bool
	ExpectEvery       time.Duration
}

// Due returns when a message comes back after a number of failures, or 0 for at once.
func (r Retry) Due(failures uint16, now message.Instant) message.Instant {
	const longest = 100 * 365 * 24 * time.Hour
	delays := int(failures) - r.Immediate
	if r.Delay == 0 || delays <= 0 {
		return 0
	}
	delay := float64(r.Delay) * math.Pow(max(r.Factor, 1), float64(delays-1))
	return now.Add(time.Duration(min(delay, float64(cmp.Or(r.Max, longest)))))
}
