package core

import (
	"bridge/core/internal/definition"
	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
)

// These types belong to packages exchange, definition and message, which document their fields and methods.
type (
	// An Exchange is a named set of bindings.
	Exchange = exchange.Exchange
	// An ExchangeKind says how an exchange picks among its bindings.
	ExchangeKind = exchange.Kind
	// A Binding leads from an exchange to a queue or to another exchange.
	Binding = exchange.Binding
	// A BindingArgument is a header that a binding of a headers exchange asks for.
	BindingArgument = exchange.Argument
	// A Namespace keeps one virtual host's exchanges, queues and topics apart from all others.
	Namespace = exchange.Namespace
	// A Via says how a message came through an exchange.
	Via = message.Via
	// A PastDeath counts the deaths of a message in one queue, for one reason.
	PastDeath = message.PastDeath
	// QueueTerms are what a client declares of a named queue.
	QueueTerms = definition.Terms
	// A DeadLetterExchange routes a queue's dead letters.
	DeadLetterExchange = definition.DeadLetterExchange
	// A QueueStatus is the answer to a declaration.
	QueueStatus = definition.QueueStatus
	// A Declarer declares and deletes exchanges, bindings and named queues for one client.
	Declarer = definition.Declarer
)

// The kinds of exchange.
const (
	DirectExchange  = exchange.Direct
	FanoutExchange  = exchange.Fanout
	TopicExchange   = exchange.Topic
	HeadersExchange = exchange.Headers
)

// The exchanges whose keys name queues and topics.
const (
	DefaultExchange = exchange.Default
	TopicSpace      = exchange.TopicSpace
)

// NamespaceOf returns the namespace of a virtual host other than the default one.
func NamespaceOf(host string) Namespace { return exchange.NamespaceOf(host) }

// SplitNamespace returns the namespace of an exchange, a queue or a topic, and its name in there.
func SplitNamespace(name string) (Namespace, string) { return exchange.Split(name) }

// ExchangeTopic returns the topic whose permissions hold for an exchange.
func ExchangeTopic(name string) Address { return exchange.Guard(name) }

// SendersPriority returns the priority of m as Via.Priority counts it.
func SendersPriority(m *Message) uint8 { return definition.SendersPriority(m) }
