package topictree

import "strings"

// Match reports whether filter matches topic. A leading wildcard does
// not match a topic that starts with $.
func Match(filter, topic string) bool {
	if strings.HasPrefix(topic, "$") && !strings.HasPrefix(filter, "$") {
		return false
	}
	for {
		want, filterRest, filterMore := strings.Cut(filter, "/")
		if want == "#" {
			return true
		}
		level, topicRest, topicMore := strings.Cut(topic, "/")
		if want != "+" && want != level {
			return false
		}
		if !filterMore || !topicMore {
			return filterMore == topicMore || filterRest == "#"
		}
		filter, topic = filterRest, topicRest
	}
}
