// Package record spells the state that the core stores besides messages.
//
// The records are JSON under these keys. Stored data must open in every later
// release, so a key or a field may be added but never changed.
//
//	queue/ID           a Queue; ID is decimal
//	sub/ID/KEY         one of that queue's subscriptions
//	item/ID/KEY        a value in that queue's table, as the adapter wrote it; KEY $replay/SUB is a replay's progress
//	table/NAME/KEY     a value in one of the broker's tables, likewise
//	rule/queue:NAME    a declared rule; rule/topic:FILTER for topics
//	receipt/PARTITION  the id of the last outbox record that was applied of another partition's, in decimal
package record

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"bridge/core/internal/fault"
	"bridge/core/internal/journal"
	"bridge/core/internal/kind"
	"bridge/core/internal/message"
	"bridge/core/internal/partset"
	"bridge/core/internal/policy"
	"bridge/core/internal/subscription"
	"bridge/core/operator"
)

// A Type is the first part of a key.
type Type string

// The types.
const (
	OfQueue        Type = "queue"
	OfSubscription Type = "sub"
	OfItem         Type = "item"
	OfTable        Type = "table"
	OfRule         Type = "rule"
	OfReceipt      Type = "receipt"
)

// The core's own tables.
const (
	UserTable       = "users"       // the users and roles that were added at run time; each partition has a copy
	DefinitionTable = "definitions" // the changes that add an exchange, a binding or a queue's terms; likewise
	SilenceTable    = "silence"     // the topics that expect_every watches: "active" or "silent"
	CutTable        = "cuts"        // the messages that counted purges have yet to remove
)

// DeclaredSource is the Source of a rule that is stored, rather than in the settings.
const DeclaredSource = "declared"

// A Queue is what a durable queue stores of itself, and what any queue is made from.
type Queue struct {
	Kind        kind.Kind             `json:"kind"`
	Name        string                `json:"name"`
	Owner       string                `json:"owner,omitempty"`
	OwnerMethod policy.LoginMethod    `json:"owner_method,omitempty"`
	SkipAbsent  bool                  `json:"skip_absent,omitempty"`
	Passive     bool                  `json:"passive,omitempty"`
	Keep        int64                 `json:"keep,omitempty"`
	KeepBytes   int64                 `json:"keep_bytes,omitempty"`
	Fence       uint64                `json:"fence,omitempty"`
	Purge       *operator.PurgeRecord `json:"purge,omitempty"`
	Unclaimed   partset.Set           `json:"unclaimed,omitempty"`
	Paused      bool                  `json:"paused,omitempty"`
	Kept        bool                  `json:"kept,omitempty"`
	Consumed    bool                  `json:"consumed,omitempty"`
	Doubt       uint64                `json:"doubt,omitempty"`     // redelivery.State.Doubt
	Displaced   uint64                `json:"displaced,omitempty"` // a history has been full, and has let this message go

	AutoDelete bool `json:"-"` // such a queue is never stored
}

// QueueKey returns the key of a Queue.
func QueueKey(id uint64) string { return string(OfQueue) + "/" + strconv.FormatUint(id, 10) }

// SubscriptionKey returns the key of one of a queue's subscriptions.
func SubscriptionKey(queue uint64, key string) string {
	return string(OfSubscription) + "/" + strconv.FormatUint(queue, 10) + "/" + key
}

// ItemKey returns the key of a value in a queue's table.
func ItemKey(queue uint64, key string) string {
	return string(OfItem) + "/" + strconv.FormatUint(queue, 10) + "/" + key
}

// TableKey returns the key of a value in one of the broker's tables.
func TableKey(table, key string) string { return string(OfTable) + "/" + table + "/" + key }

// RuleKey returns the key of the rule that is declared for an address.
func RuleKey(on message.Address) string { return string(OfRule) + "/" + on.String() }

// ReceiptKey returns the key of the receipt for another partition's outbox records.
func ReceiptKey(partition int) string { return string(OfReceipt) + "/" + strconv.Itoa(partition) }

// A Key is taken apart. Which of its fields are set depends on its Type.
type Key struct {
	Type  Type
	Queue uint64          // the id of the queue that it is, or belongs to
	Table string          // the broker's table that it is in
	Name  string          // its key in a table or among subscriptions, or a receipt's partition
	On    message.Address // a rule's
}

// ParseKey reverses the functions above.
func ParseKey(text string) (k Key, err error) {
	first, rest, _ := strings.Cut(text, "/")
	owner, name, _ := strings.Cut(rest, "/")
	k.Type = Type(first)
	switch k.Type {
	case OfQueue, OfSubscription, OfItem:
		k.Name = name
		k.Queue, err = strconv.ParseUint(owner, 10, 64)
	case OfTable:
		k.Table, k.Name = owner, name
	case OfRule:
		err = k.On.UnmarshalText([]byte(rest))
	case OfReceipt:
		k.Name = rest
	default:
		err = fmt.Errorf("%w kind of record", fault.ErrInvalid)
	}
	return k, err
}

// New returns a record with the JSON of a value.
func New(key string, value any) journal.State {
	encoded, _ := json.Marshal(value) // Only a NaN could fail, and Rule.Check refuses that.
	return journal.State{Key: key, Value: encoded}
}

// ParseRule reads a declared rule.
func ParseRule(value []byte) (policy.Rule, error) {
	r := policy.Rule{Source: DeclaredSource}
	err := json.Unmarshal(value, &r)
	return r, err
}

// Subscription returns the record of one of a queue's subscriptions, or of its end for nil.
func Subscription(queue uint64, key string, s *subscription.Compiled) journal.State {
	if s == nil {
		return journal.State{Key: SubscriptionKey(queue, key)}
	}
	return New(SubscriptionKey(queue, key), s)
}

// ParseSubscription reads the subscription that is stored under a Key's Name.
func ParseSubscription(name string, value []byte, parseSelector func(string) (policy.Selector, error)) (*subscription.Compiled, error) {
	s := &subscription.Compiled{Identity: new(policy.Identity)}
	err := json.Unmarshal(value, s)
	if err == nil && s.Selector != "" {
		s.Match, err = parseSelector(s.Selector)
	}
	// JSON would have altered a key that is not UTF-8. Most keys are their filters, and need no memory of their own.
	s.Key = s.Filter
	if name != s.Filter {
		s.Key = strings.Clone(name)
	}
	return s, err
}

// Each visits records with their keys taken apart, and names the one at which it fails.
func Each(all []journal.State, visit func(Key, journal.State) error) error {
	for _, state := range all {
		key, err := ParseKey(state.Key)
		if err == nil {
			err = visit(key, state)
		}
		if err != nil {
			return fmt.Errorf("reading the stored record %.200q: %w", state.Key, err)
		}
	}
	return nil
}
