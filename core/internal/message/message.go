// Package message holds what every part of the broker passes around: messages, their
// addresses and times, their one binary encoding, and the count of those in memory.
package message

import (
	"slices"
	"sync/atomic"
)

// A Guarantee says how hard the broker tries to deliver.
type Guarantee uint8

// The guarantees, weakest first. A message above AtMostOnce is persistent.
const (
	AtMostOnce Guarantee = iota
	AtLeastOnce
	ExactlyOnce
)

// A Header is one name and value. Names may repeat, and their order is kept.
type Header struct{ Name, Value string }

// Blanks name the fields of a Message that its sender gave with their zero value.
// MQTT 5 tells those from absent ones, and must pass them on.
type Blanks uint8

// The fields that can be blank.
const (
	BlankUTF8 Blanks = 1 << iota
	BlankContentType
	BlankCorrelationID
)

// Has reports whether field is among them.
func (b Blanks) Has(field Blanks) bool { return b&field != 0 }

// Set notes whether field is blank.
func (b *Blanks) Set(field Blanks, blank bool) {
	*b &^= field
	if blank {
		*b |= field
	}
}

// A Message is shared by all who receive it. Whoever builds one publishes it
// once and must not change it afterwards; Copy gives one that may be changed.
type Message struct {
	To          Address
	SentTo      *Address // set if To is no longer where its sender sent it; see CopyFor
	Body        []byte
	ContentType string
	Headers     []Header

	ReplyTo       Address
	CorrelationID string // any bytes
	Group         string // a queue gives all messages of a group to one consumer
	Key           string // replaces the message with the same key in a topic's history
	Origin        string // the sender, as Subscription.SkipOrigin would name it

	// Death is set on a dead letter. Unlike the dead-* headers, no client can forge it.
	Death *Death
	// Via is set if the message was published to an exchange, or has been a letter of one.
	Via *Via

	ID       uint64  // set on publishing; unique, and rising within each queue
	Time     Instant // set on publishing
	Deadline Instant // the message's own; a rule may end it sooner
	Due      Instant // the message is held back until then

	Guarantee Guarantee
	Priority  int8 // from -4 up; higher goes first
	Retain    bool // becomes its topic's retained message, or clears it if Body is empty
	UTF8      bool // the sender says that Body is text
	Blanks    Blanks

	// AsSent says that Via.Properties still tell all of its fields and headers. A Copy starts without it, and it is not stored.
	AsSent bool

	turnedAway bool         // see MarkTurnedAway
	routed     bool         // see MarkRouted
	holders    atomic.Int32 // the places that keep it in memory
	cost       uint32       // Size, worked out once
	hidden     uint64       // nobody may see the message before the commit with this number is synced
}

// New returns a message that holds a copy of body. A small body shares
// the message's allocation.
func New(to Address, body []byte) *Message {
	var m *Message
	switch n := len(body); {
	case n <= 64:
		both := new(struct {
			Message
			body [64]byte
		})
		m, both.Body = &both.Message, both.body[:n:n]
	case n <= 256:
		both := new(struct {
			Message
			body [256]byte
		})
		m, both.Body = &both.Message, both.body[:n:n]
	default:
		return &Message{To: to, Body: append([]byte(nil), body...)}
	}
	m.To = to
	copy(m.Body, body)
	return m
}

// Copy returns an unpublished message like m. It shares m's body and headers:
// replace them rather than write into them.
func (m *Message) Copy() *Message {
	c := new(Message)
	m.copyTo(c, m.Body)
	return c
}

func (m *Message) copyTo(c *Message, body []byte) {
	*c = Message{
		To: m.To, SentTo: m.SentTo, Body: body, ContentType: m.ContentType, Headers: slices.Clip(m.Headers),
		ReplyTo: m.ReplyTo, CorrelationID: m.CorrelationID, Group: m.Group, Key: m.Key, Origin: m.Origin,
		Death: m.Death, Via: m.Via, Time: m.Time, Deadline: m.Deadline, Due: m.Due,
		Guarantee: m.Guarantee, Priority: m.Priority, Retain: m.Retain, UTF8: m.UTF8, Blanks: m.Blanks,
	}
}

// Header returns the value of the first header with that name.
func (m *Message) Header(name string) (string, bool) {
	for _, h := range m.Headers {
		if h.Name == name {
			return h.Value, true
		}
	}
	return "", false
}

// Size returns the bytes that m counts for against a queue's max_bytes.
func (m *Message) Size() int {
	if m.cost != 0 {
		return int(m.cost)
	}
	return len(m.To.Name) + m.SentTo.size() + len(m.Body) + m.HeaderSize() + m.Via.size()
}

// HeaderSize returns the bytes that m counts for against limits.header_size.
func (m *Message) HeaderSize() int {
	n := len(m.ContentType) + len(m.ReplyTo.Name) + len(m.CorrelationID) + len(m.Group) + len(m.Key)
	for _, h := range m.Headers {
		n += len(h.Name) + len(h.Value)
	}
	return n
}

// A Reason says why a message died.
type Reason string

// The reasons, as the dead-reason header spells them.
const (
	Expired       Reason = "expired"
	Overflowed    Reason = "overflow"
	Rejected      Reason = "rejected"
	MaxDeliveries Reason = "max_deliveries"
	NoConsumers   Reason = "no_consumers"
	Undeliverable Reason = "undeliverable"
	Denied        Reason = "denied"
)

// A Death is what a dead letter remembers of its past.
type Death struct {
	Origin Address   // the queue that lost the message, or its topic if no queue held it
	To     Address   // where the message had been sent
	Trail  []Address // what it has left since it was last delivered; it may not return there
	Kept   bool      // on its way to the dead store: no default bound there may cost it
}

// ClearsRetained reports whether m empties its topic's retained slot.
func (m *Message) ClearsRetained() bool { return m.Retain && len(m.Body) == 0 }

// The functions below are not methods, so that only the core can reach them.

// Seal works out m's size once, for SealedSize and Memory. m must not change afterwards.
func Seal(m *Message) {
	if m.cost == 0 {
		m.cost = uint32(m.Size())
	}
}

// SealedSize is Size for a message that has been sealed.
func SealedSize(m *Message) uint32 { return m.cost }

// HideUntil keeps m from its receivers until the commit with that number is synced.
func HideUntil(m *Message, commit uint64) { m.hidden = commit }

// HiddenUntil returns what HideUntil was given, or 0.
func HiddenUntil(m *Message) uint64 { return m.hidden }
