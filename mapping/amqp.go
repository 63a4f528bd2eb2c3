package mapping

import (
	"strings"

	"bridge/core"
)

// AMQPName says in a few words how an AMQP client names a queue, a topic or a filter in its virtual host.
func AMQPName(a core.Address) string {
	namespace, _ := core.SplitNamespace(a.Name)
	if a.Queue {
		name, _ := namespace.Key(a)
		return name
	}
	key, _ := namespace.Key(core.TopicAddress(strings.ReplaceAll(a.Name, "+", "*")))
	return key + " on " + core.TopicSpace
}
