// Package peer drives a broker from outside, in the same words for every protocol.
//
// It shares no code with the broker: names and payloads are spelled here as the
// manual describes them, so that a fault in a mapping cannot cancel itself out.
package peer

import (
	"errors"
	"slices"
	"strings"
	"time"
)

// Patience bounds every wait for the broker. Only a failing test uses it up.
const Patience = time.Minute

// A Protocol is one way to talk to the broker.
type Protocol string

// The protocols.
const (
	MQTT3 Protocol = "mqtt3"
	MQTT5 Protocol = "mqtt5"
	STOMP Protocol = "stomp"
	AMQP  Protocol = "amqp"
	XMPP  Protocol = "xmpp"
	HTTP  Protocol = "http"
)

// Protocols lists those that a broker serves by default.
var Protocols = []Protocol{MQTT3, MQTT5, STOMP, XMPP, HTTP}

// WithAMQP lists them all, for a broker whose configuration has the section amqp.
var WithAMQP = append(slices.Clone(Protocols), AMQP)

// Listener returns the name under which the ready line lists p's address.
func (p Protocol) Listener() string { return strings.TrimRight(string(p), "35") }

// An Address is a topic or a filter, written as in MQTT, or a named queue.
type Address struct {
	Name  string
	Queue bool
}

// Topic returns the address of a topic or a filter.
func Topic(name string) Address { return Address{Name: name} }

// Queue returns the address of a named queue.
func Queue(name string) Address { return Address{Name: name, Queue: true} }

// node returns a as MQTT and XMPP write it.
func (a Address) node() string {
	if a.Queue {
		return "$queue/" + a.Name
	}
	return a.Name
}

func parseNode(node string) Address {
	name, queue := strings.CutPrefix(node, "$queue/")
	return Address{Name: name, Queue: queue}
}

// A Message is what is sent. A protocol leaves out what it cannot carry.
type Message struct {
	To          Address
	Body        []byte
	ContentType string
	Headers     map[string]string
	ReplyTo     string        // MQTT 5's response topic, as it is sent
	TTL         time.Duration // as received, what is left of it
	Transient   bool          // not persistent; MQTT then confirms nothing
	Retain      bool
}

// A Delivery is a message as it arrived.
type Delivery struct {
	Message
	Redelivered bool
	Attempts    int    // the earlier deliveries that have failed
	Reason      string // set it before Reject, to say why

	packet      uint32 // MQTT's packet id, AMQP's delivery tag, or the count of XMPP stanzas up to this one
	token       string // STOMP's ack id, the stanza's id, or the HTTP lease
	exactlyOnce bool
}

// A Subscription says what a client wants to receive.
type Subscription struct {
	From     Address
	Group    string // MQTT: the shared subscription's group
	Selector string // STOMP
	Since    string // where in the history it begins
	NoLocal  bool   // MQTT 5: not the client's own messages
	NoAck    bool   // deliveries settle once they are written
}

// A Refusal is the broker's no, in the terms of the protocol that carried it.
type Refusal struct {
	Code string // "0x97", "ERROR", "resource-constraint", "507"
	Text string
}

func (r *Refusal) Error() string { return "refused with " + r.Code + ": " + r.Text }

// Unavailable reports whether the broker said that it, or a partition, is going away.
func (r *Refusal) Unavailable() bool {
	return slices.Contains([]string{"0x03", "0x88", "0x8B", "320", "503", "system-shutdown", "service-unavailable"}, r.Code) ||
		r.Code == "ERROR" && (strings.Contains(r.Text, "stopping") || strings.Contains(r.Text, "unavailable"))
}

// The errors that are not the broker's words.
var (
	ErrClosed  = errors.New("the connection has ended")
	ErrTimeout = errors.New("the broker did not answer in time")
)
