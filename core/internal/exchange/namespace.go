package exchange

import (
	"net/url"
	"strings"

	"bridge/core/internal/message"
)

// The exchanges whose keys name their destinations.
const (
	Default    = ""          // the key is a queue's name
	TopicSpace = "amq.topic" // the key is a topic, with . for /
)

// builtIn has the exchanges that each namespace starts with.
var builtIn = map[string]Kind{
	Default: Direct, TopicSpace: Topic, "amq.direct": Direct, "amq.fanout": Fanout, "amq.headers": Headers, "amq.match": Headers,
}

// emptyKey is the topic of the key that has no words.
const emptyKey = "%00"

// A Namespace is the prefix that keeps one virtual host's exchanges, queues
// and topics apart from all others. The zero Namespace is everybody's.
type Namespace string

// NamespaceOf returns the namespace of a virtual host other than the default one.
func NamespaceOf(host string) Namespace {
	return Namespace(message.NamespacePrefix + url.QueryEscape(host) + "/")
}

// Split returns the namespace of an exchange, a queue or a topic, and its name in there.
func Split(name string) (Namespace, string) {
	prefix, local := message.SplitNamespace(name)
	return Namespace(prefix), local
}

// escapedPrefix stands for NamespacePrefix in a name of the zero Namespace, which could otherwise reach into another.
var escapedPrefix = "%24" + message.NamespacePrefix[1:]

// Name returns the full name of an exchange.
func (n Namespace) Name(local string) string {
	if rest, ok := strings.CutPrefix(local, message.NamespacePrefix); ok && n == "" {
		return escapedPrefix + rest
	}
	return string(n) + local
}

// Local reverses Name. It returns false for a name of another namespace.
func (n Namespace) Local(name string) (string, bool) {
	in, local := Split(name)
	if rest, ok := strings.CutPrefix(local, escapedPrefix); ok && in == "" {
		local = message.NamespacePrefix + rest
	}
	return local, in == n
}

var (
	queueEscapes = strings.NewReplacer("+", "%2B", "#", "%23")
	topicEscapes = strings.NewReplacer(".", "/", "/", ".", "+", "%2B", "#", "%23")
)

// escapedColon keeps a queue such as delay:5000 apart from the backlogs.
const escapedColon = "%3A"

// Enter returns the full address of a queue, a topic or a filter. A temporary queue has its namespace behind its prefix.
func (n Namespace) Enter(local message.Address) message.Address {
	if rest, temporary := strings.CutPrefix(local.Name, message.TemporaryQueuePrefix); temporary && local.Queue {
		return message.QueueAddress(message.TemporaryQueuePrefix + n.Name(rest))
	}
	return message.Address{Name: n.Name(local.Name), Queue: local.Queue}
}

// Leave reverses Enter. It returns false for an address of another namespace.
func (n Namespace) Leave(a message.Address) (message.Address, bool) {
	if rest, temporary := strings.CutPrefix(a.Name, message.TemporaryQueuePrefix); temporary && a.Queue {
		local, within := n.Local(rest)
		if local != rest {
			a.Name = message.TemporaryQueuePrefix + local
		}
		return a, within
	}
	local, within := n.Local(a.Name)
	return message.Address{Name: local, Queue: a.Queue}, within
}

// Queue returns the queue that a key of the default exchange names.
func (n Namespace) Queue(key string) message.Address {
	name := queueEscapes.Replace(key)
	if n == "" && message.BacklogPrefix(name) != "" {
		name = strings.Replace(name, ":", escapedColon, 1)
	}
	return n.Enter(message.QueueAddress(name))
}

// Topic returns the topic that a key of the topic space names.
func (n Namespace) Topic(key string) message.Address {
	if key == "" {
		key = emptyKey
	}
	return message.TopicAddress(n.Name(topicEscapes.Replace(key)))
}

// Key reverses Queue and Topic. It returns false for an address of another namespace.
func (n Namespace) Key(a message.Address) (string, bool) {
	_, ok := n.Leave(a)
	return string(n.AppendKey(nil, a)), ok
}

// AppendKey appends what Key returns.
func (n Namespace) AppendKey(b []byte, a message.Address) []byte {
	local, _ := n.Leave(a)
	name := local.Name
	if before, after, escaped := strings.Cut(name, escapedColon); escaped && a.Queue && n == "" && message.BacklogPrefix(before+":") != "" {
		name = before + ":" + after
	}
	if !a.Queue && name == emptyKey {
		return b
	}
	for i := 0; i < len(name); i++ {
		switch c := name[i]; {
		case c == '/' && !a.Queue:
			b = append(b, '.')
		case c == '.' && !a.Queue:
			b = append(b, '/')
		case c == '%' && strings.HasPrefix(name[i:], "%2B"):
			b, i = append(b, '+'), i+2
		case c == '%' && strings.HasPrefix(name[i:], "%23"):
			b, i = append(b, '#'), i+2
		default:
			b = append(b, c)
		}
	}
	return b
}

// Filter returns the narrowest topic filter that covers a binding key of the topic space.
// If that covers more, because # is not the key's last word, pattern says the rest to MatchPattern.
func (n Namespace) Filter(key string) (filter, pattern string) {
	if key == "" {
		return n.Topic(key).Name, ""
	}
	levels := strings.Split(key, ".")
	end := len(levels)
	for i, word := range levels {
		switch word {
		case "*":
			levels[i] = "+"
		case "#":
			end = min(end, i+1)
		default:
			levels[i] = topicEscapes.Replace(word)
		}
	}
	filter = n.Name(strings.Join(levels[:end], "/"))
	if end < len(levels) {
		pattern = n.Name(strings.Join(levels, "/"))
	}
	return filter, pattern
}

// MatchPattern reports whether a topic matches a filter that may have # in any place.
func MatchPattern(pattern, topic string) bool {
	want, got := strings.Split(pattern, "/"), strings.Split(topic, "/")
	var afterHash, resume []string // where to try again, with the latest # taking one more level
	hashed := false
	for len(got) > 0 {
		switch {
		case len(want) > 0 && want[0] == "#":
			want = want[1:]
			afterHash, resume, hashed = want, got, true
		case len(want) > 0 && (want[0] == "+" || want[0] == got[0]):
			want, got = want[1:], got[1:]
		case hashed:
			resume = resume[1:]
			want, got = afterHash, resume
		default:
			return false
		}
	}
	for len(want) > 0 && want[0] == "#" {
		want = want[1:]
	}
	return len(want) == 0
}

// Guard returns the topic whose permissions hold for an exchange: exchange/NAME, in its namespace.
func Guard(exchange string) message.Address {
	n, local := Split(exchange)
	return message.TopicAddress(string(n) + "exchange/" + guardEscapes.Replace(local))
}

var guardEscapes = strings.NewReplacer("%", "%25", "/", "%2F", "+", "%2B", "#", "%23")

// GuardKey is Guard for one routing key, whose words are further levels.
func GuardKey(exchange, key string) message.Address {
	a := Guard(exchange)
	if key != "" {
		a.Name += "/" + topicEscapes.Replace(key)
	}
	return a
}
