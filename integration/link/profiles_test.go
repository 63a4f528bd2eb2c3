package link_test

import (
	"time"

	"github.com/mochi-mqtt/server/v2/packets"
)

// A profile is the limits of one service, as its maker publishes them. Zero is no limit.
// Where the maker does not say what happens past a limit, the fake does what is hardest on a link.
type profile struct {
	name string

	clientCertificate bool // over TLS, of course
	alpn              string
	connectInterval   time.Duration // for one client id
	bridgeBit         bool

	maxQoS         byte // always set
	noRetain       bool
	maxPacket      int
	maxPayload     int
	maxTopicBytes  int
	maxTopicLevels int
	receiveMaximum int
	minKeepAlive   uint16
	maxKeepAlive   uint16

	publishRate int // a second, for each connection
	overRate5   reaction
	overRate311 reaction
	denied5     reaction
	denied311   reaction

	subscribeRate    int
	maxSubscriptions int
	ignoresOptions   bool // of a subscription: No Local and Retain As Published
	exactReplayOnly  bool // a filter with a wildcard gets no retained messages
	closesOnNack     bool

	maxSessionExpiry uint32 // in seconds
	maxQueued        int    // for a session; the fake's publishers stay below it
	sendWindow       int
	sendRate         int
}

// A reaction is what a fake does with a publish that it does not take.
type reaction struct {
	code    byte // of the PUBACK, if there is one
	acks    bool
	closes  bool
	delayed bool // it stops reading, and takes the publish later
}

var (
	ignore        = reaction{}
	closeIt       = reaction{closes: true}
	pauseReading  = reaction{delayed: true}
	pretend       = reaction{acks: true}
	quotaExceeded = reaction{acks: true, code: packets.ErrQuotaExceeded.Code}
	notAuthorized = reaction{acks: true, code: packets.ErrNotAuthorized.Code}
)

// From "AWS IoT Core endpoints and quotas", and the page on MQTT in its developer guide.
var awsIoTCore = profile{
	name: "aws", clientCertificate: true, alpn: "x-amzn-mqtt-ca", connectInterval: time.Second,
	maxQoS: 1, maxPacket: 146 << 10, maxPayload: 128 << 10, maxTopicBytes: 256, maxTopicLevels: 8, receiveMaximum: 100,
	minKeepAlive: 30, maxKeepAlive: 1200,
	publishRate: 100, overRate5: quotaExceeded, overRate311: ignore, denied5: notAuthorized, denied311: closeIt,
	maxSubscriptions: 50, ignoresOptions: true, exactReplayOnly: true,
	maxSessionExpiry: 3600, sendWindow: 100, sendRate: 100,
}

// From "Azure Event Grid quotas and limits", and "MQTT features supported by Azure Event Grid".
var azureEventGrid = profile{
	name: "azure", clientCertificate: true, connectInterval: time.Second,
	maxQoS: 1, maxPacket: 512 << 10, maxTopicBytes: 256, maxTopicLevels: 15, receiveMaximum: 1000, maxKeepAlive: 1160,
	publishRate: 1000, overRate5: quotaExceeded, overRate311: closeIt, denied5: notAuthorized, denied311: closeIt,
	subscribeRate: 5, maxSubscriptions: 50, closesOnNack: true,
	maxSessionExpiry: 3600, maxQueued: 100, sendWindow: 100, sendRate: 100,
}

// From the defaults in EMQX's "MQTT Configuration", with the messages_rate of its page on the rate limiter.
var emqx = profile{
	name: "emqx", bridgeBit: true,
	maxQoS: 2, maxPacket: 1 << 20, maxTopicLevels: 128, receiveMaximum: 32,
	publishRate: 1000, overRate5: pauseReading, overRate311: pauseReading, denied5: notAuthorized, denied311: pretend,
	maxQueued: 1000, sendWindow: 32,
}

var clouds = []profile{awsIoTCore, azureEventGrid, emqx}

// faster multiplies the rates, so that a long drain fits into a test.
func (p profile) faster(times int) profile {
	p.publishRate, p.sendRate = p.publishRate*times, p.sendRate*times
	return p
}
