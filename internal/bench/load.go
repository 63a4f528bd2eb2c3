// Package bench puts a load on any MQTT, STOMP, AMQP or XMPP server, and checks that
// each message arrives once and in order. It shares no code with the broker, so
// it favours no server, and it frames messages by hand, so it is not the bottleneck.
package bench

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"
)

// A Load is some streams. Each is one destination with its own publishers and subscribers.
type Load struct {
	Publish   Target
	Subscribe Target // another protocol than Publish's measures a crossing

	Streams     int
	Publishers  int  // per stream; none measures idle connections
	Subscribers int  // per stream; none builds a backlog
	Compete     bool // the subscribers share the messages, as on a queue
	Durable     bool // messages are persistent and MQTT sessions are stored

	Size   int // of a payload, in bytes
	Window int // most unconfirmed messages per publisher; zero asks for no confirmations or acks
	Ahead  int // most messages that a stream's publishers may be ahead of its subscribers
	Rate   int // messages a second per publisher; zero is as fast as they can

	Duration time.Duration // of publishing; zero is until Count
	Count    int           // messages per publisher; zero is until Duration
	Patience time.Duration // how long the server may be silent before what it owes counts as lost

	TLS *tls.Config // nil is plain TCP
	PID int         // the server's process, if it runs on this Linux machine
}

// DefaultLoad returns one publisher and one subscriber of small messages, with no targets.
func DefaultLoad() Load {
	return Load{Streams: 1, Publishers: 1, Subscribers: 1, Size: 64, Ahead: 1000, Duration: 3 * time.Second, Patience: 5 * time.Second}
}

// Check reports what is wrong with l.
func (l Load) Check() error {
	var problems []error
	within := func(name string, value, least, most int) {
		if value < least || value > most {
			problems = append(problems, fmt.Errorf("%s is %d, and must be from %d to %d", name, value, least, most))
		}
	}
	within("streams", l.Streams, 1, 1_000_000)
	within("publishers", l.Publishers, 0, 65535)
	within("subscribers", l.Subscribers, 0, 65535)
	within("size", l.Size, stampBytes, largestFrame/2)
	within("window", l.Window, 0, 65535)
	within("ahead", l.Ahead, 1, 1<<30)
	within("rate", l.Rate, 0, 1<<30)
	within("count", l.Count, 0, 1<<30)
	refuse := func(wrong bool, text string) {
		if wrong {
			problems = append(problems, errors.New(text))
		}
	}
	refuse(l.Publishers+l.Subscribers == 0, "give at least one publisher or subscriber")
	refuse(l.Duration < 0 || l.Duration > 48*time.Hour, "the duration must be from 0 to 48h")
	refuse(l.Duration == 0 && (l.Count == 0 || l.Publishers == 0), "give a duration, or publishers and a count")
	refuse(l.Patience <= 0, "the patience must be more than 0")
	refuse(l.Durable && l.Window == 0 && l.Publishers > 0, "a durable load needs a window, or nothing is confirmed")
	refuse(l.Streams > 1 && l.Publishers > 0 && (!l.Publish.numbered() || !l.Subscribe.numbered()),
		"several streams need "+streamVariable+" in the destination")
	return errors.Join(problems...)
}

// copies returns how many deliveries each message is owed.
func (l Load) copies() int64 {
	if l.Compete {
		return int64(min(l.Subscribers, 1))
	}
	return int64(l.Subscribers)
}

// A Result is what a load has measured.
type Result struct {
	Connections int           `json:"connections"`
	Elapsed     time.Duration `json:"elapsed_ns"`

	Sent        int64 `json:"sent"`
	Unconfirmed int64 `json:"unconfirmed"`
	Delivered   int64 `json:"delivered"` // not counting repeats
	Lost        int64 `json:"lost"`
	Repeated    int64 `json:"repeated"`
	Reordered   int64 `json:"reordered"`
	Damaged     int64 `json:"damaged"`

	// PerSecond is of deliveries, or of publishes if nobody subscribes.
	PerSecond float64 `json:"per_second"`
	Latency   Latency `json:"latency_ns"`

	// These need Load.PID.
	ServerCPU    time.Duration `json:"server_cpu_ns,omitempty"`
	ServerMemory int64         `json:"server_memory_bytes,omitempty"`
	ServerGrowth int64         `json:"server_memory_growth_bytes,omitempty"` // since before the first connection
}

// Latency is from the write of a message to its read.
type Latency struct {
	P50  time.Duration `json:"p50"`
	P90  time.Duration `json:"p90"`
	P99  time.Duration `json:"p99"`
	P999 time.Duration `json:"p99.9"`
	Max  time.Duration `json:"max"`
}

// Fault returns an error unless every message was confirmed, and arrived whole, once and in order.
func (r Result) Fault() error {
	if r.Unconfirmed == 0 && r.Lost == 0 && r.Repeated == 0 && r.Reordered == 0 && r.Damaged == 0 {
		return nil
	}
	return fmt.Errorf("of %d messages sent: %d unconfirmed, %d deliveries lost, %d repeated, %d out of order, %d damaged",
		r.Sent, r.Unconfirmed, r.Lost, r.Repeated, r.Reordered, r.Damaged)
}
