package message

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"bridge/core/internal/fault"
)

const (
	maxTopicBytes   = 65535
	maxQueueBytes   = 1024
	maxBacklogBytes = 3 * maxTopicBytes // a prefix, a group and a filter
	temporaryTopics = "$temp/"
)

// The names that Client.Temporary gives begin with these.
const (
	ReplyTopicPrefix     = temporaryTopics + "reply/"
	TemporaryQueuePrefix = "$temp."
)

// An Address names a topic, a topic filter or a queue. The zero Address names nothing.
type Address struct {
	Name  string
	Queue bool
}

// TopicAddress returns the address of a topic or a filter, written as in MQTT.
func TopicAddress(name string) Address { return Address{Name: name} }

// QueueAddress returns the address of a queue.
func QueueAddress(name string) Address { return Address{Name: name, Queue: true} }

// IsZero reports whether a names nothing.
func (a Address) IsZero() bool { return a.Name == "" }

// String returns "queue:NAME", "topic:NAME" or "none".
func (a Address) String() string {
	switch {
	case a.IsZero():
		return "none"
	case a.Queue:
		return "queue:" + a.Name
	default:
		return "topic:" + a.Name
	}
}

// MarshalText returns what String does.
func (a Address) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads what String writes, with the keyword in any case.
func (a *Address) UnmarshalText(text []byte) error {
	kind, name, _ := strings.Cut(string(text), ":")
	switch {
	case strings.EqualFold(string(text), "none"):
		*a = Address{}
	case strings.EqualFold(kind, "queue") && name != "":
		*a = QueueAddress(name)
	case strings.EqualFold(kind, "topic") && name != "":
		*a = TopicAddress(name)
	default:
		return fmt.Errorf("%w address %q: write queue:NAME, topic:NAME or none", fault.ErrInvalid, text)
	}
	return nil
}

// Check reports why a client could not publish to a.
func (a Address) Check() error {
	if a.Queue {
		return CheckQueueName(a.Name)
	}
	if err := checkTopicText(a.Name); err != nil {
		return err
	}
	if HasWildcard(a.Name) {
		return fmt.Errorf("%w topic %.80q: only a filter may hold + or #", fault.ErrInvalid, a.Name)
	}
	if strings.HasPrefix(a.Name, "$share/") {
		return fmt.Errorf("%w topic %.80q: $share/GROUP/ is for subscribing; publish to the topic that follows it", fault.ErrInvalid, a.Name)
	}
	return nil
}

// IsTemporary reports whether a is among the names that no wildcard and no listing reveals.
func (a Address) IsTemporary() bool {
	if a.Queue {
		return strings.HasPrefix(a.Name, TemporaryQueuePrefix)
	}
	return strings.HasPrefix(a.Name, temporaryTopics)
}

// IsReplyAddress reports whether a has the form that Client.Temporary gives. Such a
// name cannot be guessed, so knowing it is the permission to send to it.
func (a Address) IsReplyAddress() bool {
	return a.Queue && a.IsTemporary() || !a.Queue && strings.HasPrefix(a.Name, ReplyTopicPrefix)
}

// CheckFilter reports why filter is not a topic filter.
func CheckFilter(filter string) error {
	if err := checkTopicText(filter); err != nil {
		return err
	}
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if HasWildcard(level) && level != "+" && (level != "#" || more) {
			return fmt.Errorf("%w filter %.80q: + and # must fill a level, and # must come last", fault.ErrInvalid, filter)
		}
	}
	if strings.HasPrefix(filter, temporaryTopics) && HasWildcard(filter) {
		return fmt.Errorf("%w filter %.80q: temporary topics take no wildcard", fault.ErrInvalid, filter)
	}
	return nil
}

// HasWildcard reports whether name holds + or #.
func HasWildcard(name string) bool { return strings.ContainsAny(name, "+#") }

func checkTopicText(name string) error {
	if err := checkText("topic", name, maxTopicBytes); err != nil {
		return err
	}
	if strings.HasPrefix(name, "$queue/") {
		return fmt.Errorf("%w topic %.80q: $queue/ starts the name of a queue", fault.ErrInvalid, name)
	}
	return nil
}

// CheckQueueName reports why clients cannot address a queue of that name.
func CheckQueueName(name string) error {
	if err := checkText("queue", name, maxQueueBytes); err != nil {
		return err
	}
	if prefix := BacklogPrefix(name); prefix != "" {
		return fmt.Errorf("%w queue %.80q: %s starts the name of a subscription backlog", fault.ErrInvalid, name, prefix)
	}
	if HasWildcard(name) {
		return fmt.Errorf("%w queue %.80q: a queue's name cannot hold + or #", fault.ErrInvalid, name)
	}
	return nil
}

func checkText(what, name string, maxBytes int) error {
	switch {
	case name == "":
		return fmt.Errorf("%w %s: the name is empty", fault.ErrInvalid, what)
	case len(name) > maxBytes:
		return fmt.Errorf("%w %s %.80q: the name is longer than %d bytes", fault.ErrInvalid, what, name, maxBytes)
	case !utf8.ValidString(name) || strings.IndexByte(name, 0) >= 0:
		return fmt.Errorf("%w %s %.80q: the name must be UTF-8 without NUL", fault.ErrInvalid, what, name)
	}
	return nil
}

// CheckBacklogName reports why name is not a backlog's.
func CheckBacklogName(name string) error {
	if err := checkText("backlog", name, maxBacklogBytes); err != nil {
		return err
	}
	if BacklogPrefix(name) == "" {
		return fmt.Errorf("%w backlog %.200q: its name lacks its protocol's prefix", fault.ErrInvalid, name)
	}
	return nil
}

// CheckPattern reports why a is neither a topic filter nor a glob for queues.
func CheckPattern(a Address) error {
	if a.Queue {
		return checkText("queue", a.Name, maxBacklogBytes)
	}
	return CheckFilter(a.Name)
}

// BrokerOnly reports whether no client may publish to a, whatever its permissions.
func (a Address) BrokerOnly() bool { return !a.Queue && isSystem(a.Name) }

// isSystem reports whether topic carries the broker's own figures or events.
// Other brokers that link to this one announce their state under connection/.
func isSystem(topic string) bool {
	return strings.HasPrefix(topic, "$SYS/") && !strings.HasPrefix(topic, "$SYS/broker/connection/")
}
