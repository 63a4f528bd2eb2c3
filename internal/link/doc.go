// Package link carries messages to and from other brokers, over MQTT, STOMP or AMQP, and posts them to webhooks.
//
// What goes out waits in the backlog link:NAME until the remote has confirmed
// it. What comes in is acknowledged once it is safe here.
//
// A [Set] holds a link for each [Config]. A link has one connection at a time,
// and a session is its life on that connection. One goroutine runs the link and
// each of its sessions, so their state needs no lock: the session's reader and
// the core's writer only hand it packets and messages.
//
// A webhook has the same backlog and mappings, and sends requests in place of sessions.
//
// Three types with no I/O make the decisions that take some thought: retries
// says what a refusal means for a message, holds which topics to pass over, and
// pacer how fast to send. Only local.go, feeder.go and webhook_round.go use a client of the core.
package link
