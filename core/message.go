package core

import (
	"bridge/core/internal/message"
	"bridge/core/internal/topictree"
	"bridge/internal/binenc"
)

// These types belong to package message, which documents their fields and methods.
type (
	// A Message is shared by all who receive it. Whoever builds one publishes it
	// once and must not change it afterwards; Copy gives one that may be changed.
	Message = message.Message
	// A Header is one name and value of a Message.
	Header = message.Header
	// An Address names a topic, a topic filter or a queue.
	Address = message.Address
	// An Instant is a time in Unix milliseconds. Zero means none.
	Instant = message.Instant
	// A Guarantee says how hard the broker tries to deliver.
	Guarantee = message.Guarantee
	// Blanks name the fields of a Message that its sender gave with their zero value.
	Blanks = message.Blanks
	// A Reason says why a message died.
	Reason = message.Reason
	// A Death is what a dead letter remembers of its past.
	Death = message.Death
	// A DeadMessage is a message that has died.
	DeadMessage = message.Dead
	// A BacklogKind is the backlogs whose names begin with one prefix.
	BacklogKind = message.BacklogKind
)

// The guarantees, weakest first. A message above AtMostOnce is persistent.
const (
	AtMostOnce  = message.AtMostOnce
	AtLeastOnce = message.AtLeastOnce
	ExactlyOnce = message.ExactlyOnce
)

// The fields that can be blank.
const (
	BlankUTF8          = message.BlankUTF8
	BlankContentType   = message.BlankContentType
	BlankCorrelationID = message.BlankCorrelationID
)

// The reasons, as the dead-reason header spells them.
const (
	Expired       = message.Expired
	Overflowed    = message.Overflowed
	Rejected      = message.Rejected
	MaxDeliveries = message.MaxDeliveries
	NoConsumers   = message.NoConsumers
	Undeliverable = message.Undeliverable
	Denied        = message.Denied
)

// NewMessage returns a message that holds a copy of body.
func NewMessage(to Address, body []byte) *Message { return message.New(to, body) }

// Now returns the present Instant.
func Now() Instant { return message.Now() }

// TopicAddress returns the address of a topic or a filter, written as in MQTT.
func TopicAddress(name string) Address { return message.TopicAddress(name) }

// QueueAddress returns the address of a queue.
func QueueAddress(name string) Address { return message.QueueAddress(name) }

// CheckFilter reports why filter is not a topic filter.
func CheckFilter(filter string) error { return message.CheckFilter(filter) }

// MatchFilter reports whether filter matches topic. A leading wildcard does
// not match a topic that starts with $.
func MatchFilter(filter, topic string) bool { return topictree.Match(filter, topic) }

// FiltersOverlap reports whether some topic matches both filters.
func FiltersOverlap(a, b string) bool { return topictree.Overlap(a, b) }

// CheckRename reports why Rename cannot lead from one pattern to the other.
func CheckRename(from, to Address) error { return message.CheckRename(from, to) }

// Rename returns to, with its wildcards filled by what those of from stand for in a.
// The patterns must pass CheckRename, and a must match from.
func Rename(from, to, a Address) (Address, error) { return message.Rename(from, to, a) }

// RegisterBacklogKind reserves a prefix for an adapter's backlogs, so that no client can
// address them and no rule reaches them by accident. Call it from the adapter's init.
func RegisterBacklogKind(kind BacklogKind) { message.RegisterBacklogKind(kind) }

// AppendEnvelope appends the stored form of all of m but its id and its body.
func AppendEnvelope(b []byte, m *Message) []byte { return message.AppendEnvelope(b, m) }

// ReadEnvelope reverses AppendEnvelope. The message keeps none of r's bytes, and r.Err says whether they were enough.
func ReadEnvelope(r *binenc.Reader, into *Message) { message.ReadEnvelope(r, into) }
