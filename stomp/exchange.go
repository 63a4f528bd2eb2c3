package stomp

import (
	"strings"

	"bridge/core"
	"bridge/mapping"
)

// RabbitMQ's /exchange/NAME/KEY is the topic exchange/NAME/KEY, with a level for each word of KEY.
const (
	exchangePrefix = "/exchange/"
	exchangeTopics = "exchange/"
)

// exchangeAsTopic returns the destination that stands for an exchange's, and any other as it is.
// Subscribing with no key takes all keys, as it does on a fanout exchange.
func exchangeAsTopic(destination string, subscribing bool) string {
	rest, isExchange := strings.CutPrefix(destination, exchangePrefix)
	name, key, _ := strings.Cut(rest, "/")
	if !isExchange || name == "" || name == "amq.topic" { // that one is /topic/
		return destination
	}
	topic := "/topic/exchange." + strings.ReplaceAll(name, ".", "/")
	switch {
	case subscribing && (key == "" || name == "amq.fanout"):
		return topic + ".#"
	case key == "":
		return topic
	}
	return topic + "." + key
}

// exchangeDestination reverses exchangeAsTopic. It returns "" for an address that is no exchange's.
func exchangeDestination(a core.Address) string {
	rest, isExchange := strings.CutPrefix(a.Name, exchangeTopics)
	if a.Queue || !isExchange {
		return ""
	}
	name, key, keyed := strings.Cut(strings.TrimPrefix(mapping.Destination(core.TopicAddress(rest)), "/topic/"), ".")
	name = exchangePrefix + strings.ReplaceAll(name, "/", ".")
	if keyed {
		return name + "/" + key
	}
	return name
}
