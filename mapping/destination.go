package mapping

import (
	"fmt"
	"strings"

	"bridge/core"
)

// destinationPrefixes lists the spellings that ActiveMQ and RabbitMQ accept.
var destinationPrefixes = []struct {
	text  string
	queue bool
}{
	{"/queue/", true},
	{"/topic/", false},
	{"/amq/queue/", true},
	{"/exchange/amq.topic/", false},
	{"queue://", true},
	{"topic://", false},
}

// Destination returns a topic, a filter or a queue as STOMP writes it.
func Destination(a core.Address) string { return string(AppendDestination(nil, a)) }

// AppendDestination appends what Destination returns.
func AppendDestination(b []byte, a core.Address) []byte {
	prefix, separator := "/topic/", "/"
	if a.Queue {
		prefix, separator = "/queue/", "."
	}
	b = append(b, prefix...)
	for rest, more := a.Name, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, separator)
		b = appendStompLevel(b, level, !a.Queue)
		if more {
			b = append(b, '.')
		}
	}
	return b
}

// ParseDestination returns the topic or queue that a message is sent to.
// What would be a wildcard in a subscription is an ordinary level here.
func ParseDestination(destination string) (core.Address, error) {
	return parseDestination(destination, false)
}

// ParseDestinationFilter returns the topic filter or queue that a subscription names.
func ParseDestinationFilter(destination string) (core.Address, error) {
	return parseDestination(destination, true)
}

func parseDestination(destination string, wildcards bool) (core.Address, error) {
	name, queue, err := cutDestinationPrefix(destination)
	if err != nil {
		return core.Address{}, err
	}
	separator := byte('/')
	if queue {
		separator = '.'
	}
	b := make([]byte, 0, 128)
	for more := true; more; {
		var level string
		level, name, more = strings.Cut(name, ".")
		switch {
		case !wildcards || level != "*" && level != ">" && level != "#":
			b = appendCoreLevel(b, level, !queue)
		case queue:
			return core.Address{}, fmt.Errorf("%w destination %.80q: only topics take wildcards", core.ErrInvalid, destination)
		case level == "*":
			b = append(b, '+')
		case more:
			return core.Address{}, fmt.Errorf("%w destination %.80q: %s must come last", core.ErrInvalid, destination, level)
		default:
			b = append(b, '#')
		}
		if more {
			b = append(b, separator)
		}
	}
	return checked(core.Address{Name: string(b), Queue: queue})
}

// checked takes a topic for a filter, because only a wildcard can have put a + or # in it.
func checked(a core.Address) (_ core.Address, err error) {
	if a.Queue {
		err = a.Check()
	} else {
		err = core.CheckFilter(a.Name)
	}
	if err != nil {
		return core.Address{}, err
	}
	return a, nil
}

func cutDestinationPrefix(destination string) (name string, queue bool, err error) {
	for _, prefix := range destinationPrefixes {
		if name, ok := strings.CutPrefix(destination, prefix.text); ok {
			return name, prefix.queue, nil
		}
	}
	if strings.HasPrefix(destination, "/") {
		return "", false, fmt.Errorf("%w destination %.80q: write /queue/NAME or /topic/NAME", core.ErrInvalid, destination)
	}
	return destination, true, nil // a bare name is a queue, as in ActiveMQ
}

// appendStompLevel escapes what STOMP would read as a wildcard, a list or an escape.
func appendStompLevel(b []byte, level string, topic bool) []byte {
	switch level {
	case "+":
		return append(b, '*')
	case "#":
		return append(b, '>')
	case "*":
		return append(b, "%2A"...)
	case ">":
		return append(b, "%3E"...)
	case "%2A", "%3E":
		return append(append(b, "%25"...), level[1:]...)
	case "%23":
		return append(b, level...)
	}
	for i := 0; i < len(level); i++ {
		switch c, escape := level[i], escapeAt(level, i); {
		case c == '.' && topic:
			b = append(b, '/')
		case c == ',':
			b = append(b, "%2C"...)
		case escape == "%2C" || escape == "%25":
			b = append(b, "%25"...)
		case escape == "%2B":
			b, i = append(b, '+'), i+2
		case escape == "%23":
			b, i = append(b, '#'), i+2
		default:
			b = append(b, c)
		}
	}
	return b
}

// appendCoreLevel reverses appendStompLevel for a level that is no wildcard.
func appendCoreLevel(b []byte, level string, topic bool) []byte {
	switch level {
	case "%2A":
		return append(b, '*')
	case "%3E":
		return append(b, '>')
	}
	for i := 0; i < len(level); i++ {
		switch c, escape := level[i], escapeAt(level, i); {
		case c == '/' && topic:
			b = append(b, '.')
		case c == '+':
			b = append(b, "%2B"...)
		case c == '#':
			b = append(b, "%23"...)
		case escape == "%2C":
			b, i = append(b, ','), i+2
		case escape == "%25":
			b, i = append(b, '%'), i+2
		default:
			b = append(b, c)
		}
	}
	return b
}

// escapeAt returns the three bytes at i if they start with a percent sign.
func escapeAt(level string, i int) string {
	if level[i] != '%' || i+3 > len(level) {
		return ""
	}
	return level[i : i+3]
}
