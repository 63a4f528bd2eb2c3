package core

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"bridge/core/internal/topictree"
)

const (
	maxTopicBytes   = 65535
	maxQueueBytes   = 1024
	maxBacklogBytes = 3 * maxTopicBytes // a prefix, a group and a filter

	temporaryTopics = "$temp/"
	replyTopics     = temporaryTopics + "reply/"
	temporaryQueues = "$temp."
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
		return fmt.Errorf("%w address %q: write queue:NAME, topic:NAME or none", ErrInvalid, text)
	}
	return nil
}

// Check reports why a client could not publish to a.
func (a Address) Check() error {
	if a.Queue {
		return checkQueueName(a.Name)
	}
	if err := checkTopicText(a.Name); err != nil {
		return err
	}
	if hasWildcard(a.Name) {
		return fmt.Errorf("%w topic %.80q: only a filter may hold + or #", ErrInvalid, a.Name)
	}
	if strings.HasPrefix(a.Name, "$share/") {
		return fmt.Errorf("%w topic %.80q: $share/GROUP/ is for subscribing; publish to the topic that follows it", ErrInvalid, a.Name)
	}
	return nil
}

// temporary reports whether a is among the names that no wildcard and no listing reveals.
func (a Address) temporary() bool {
	if a.Queue {
		return strings.HasPrefix(a.Name, temporaryQueues)
	}
	return strings.HasPrefix(a.Name, temporaryTopics)
}

// forReplies reports whether a has the form that Client.Temporary gives. Such a
// name cannot be guessed, so knowing it is the permission to send to it.
func (a Address) forReplies() bool {
	return a.Queue && a.temporary() || !a.Queue && strings.HasPrefix(a.Name, replyTopics)
}

// CheckFilter reports why filter is not a topic filter.
func CheckFilter(filter string) error {
	if err := checkTopicText(filter); err != nil {
		return err
	}
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if hasWildcard(level) && level != "+" && (level != "#" || more) {
			return fmt.Errorf("%w filter %.80q: + and # must fill a level, and # must come last", ErrInvalid, filter)
		}
	}
	if strings.HasPrefix(filter, temporaryTopics) && hasWildcard(filter) {
		return fmt.Errorf("%w filter %.80q: temporary topics take no wildcard", ErrInvalid, filter)
	}
	return nil
}

// MatchFilter reports whether filter matches topic. A leading wildcard does
// not match a topic that starts with $.
func MatchFilter(filter, topic string) bool { return topictree.Match(filter, topic) }

// MatchQueue reports whether glob, in which * stands for any text and ? for one
// character, matches a queue's name. A backlog matches only a glob that spells
// its prefix, and the default dead store only its exact name, so that a rule or
// a permission for "*" reaches neither by accident.
func MatchQueue(glob, name string) bool {
	if name == defaultDeadStore {
		return glob == name
	}
	return strings.HasPrefix(glob, backlogPrefix(name)) && matchGlob(glob, name)
}

func matchGlob(glob, name string) bool {
	var afterStar, resume string
	starred := false
	for name != "" {
		want, wantSize := utf8.DecodeRuneInString(glob)
		got, size := utf8.DecodeRuneInString(name)
		switch {
		case want == '*':
			glob = glob[1:]
			afterStar, resume, starred = glob, name, true
		case glob != "" && (want == '?' || want == got):
			glob, name = glob[wantSize:], name[size:]
		case starred:
			_, size = utf8.DecodeRuneInString(resume)
			resume = resume[size:]
			glob, name = afterStar, resume
		default:
			return false
		}
	}
	return strings.Trim(glob, "*") == ""
}

// backlogPrefix returns the prefix that marks name as a subscription backlog, or "".
func backlogPrefix(name string) string {
	switch prefix := name[:strings.IndexByte(name, ':')+1]; prefix {
	case "mqtt:", "share:", "stomp:", "xmpp:", "link:", "delay:":
		return prefix
	}
	return ""
}

func hasWildcard(name string) bool { return strings.ContainsAny(name, "+#") }

func checkTopicText(name string) error {
	if err := checkText("topic", name, maxTopicBytes); err != nil {
		return err
	}
	if strings.HasPrefix(name, "$queue/") {
		return fmt.Errorf("%w topic %.80q: $queue/ starts the name of a queue", ErrInvalid, name)
	}
	return nil
}

func checkQueueName(name string) error {
	if err := checkText("queue", name, maxQueueBytes); err != nil {
		return err
	}
	if prefix := backlogPrefix(name); prefix != "" {
		return fmt.Errorf("%w queue %.80q: %s starts the name of a subscription backlog", ErrInvalid, name, prefix)
	}
	if hasWildcard(name) {
		return fmt.Errorf("%w queue %.80q: a queue's name cannot hold + or #", ErrInvalid, name)
	}
	return nil
}

func checkText(what, name string, maxBytes int) error {
	switch {
	case name == "":
		return fmt.Errorf("%w %s: the name is empty", ErrInvalid, what)
	case len(name) > maxBytes:
		return fmt.Errorf("%w %s %.80q: the name is longer than %d bytes", ErrInvalid, what, name, maxBytes)
	case !utf8.ValidString(name) || strings.IndexByte(name, 0) >= 0:
		return fmt.Errorf("%w %s %.80q: the name must be UTF-8 without NUL", ErrInvalid, what, name)
	}
	return nil
}
