// Package core routes messages and owns every rule: confirmation, order,
// redelivery, purge, TTL, capacity, permissions and the broker's limits.
// It knows no protocol and no file format. A [Store] keeps what must survive a restart.
//
// It has three APIs, one for each kind of caller.
//
// # Adapters
//
// An adapter connects a [Client] for each connection, and turns what it reads into calls
// on that client. A message comes in through [Client.Submit], alone or in a [Tx], and its
// answer is written after its sync. [Client.Reply] answers every other request. A [Consumer]
// takes messages from a [Queue] or straight from topics, and hands each [Delivery] to the
// adapter's [Encoder]. The adapter keeps it in a table of package unacked until it settles it with
// [Client.Ack], [Client.Requeue] or [Client.Reject]. All of that is gathered until [Client.Flush].
//
// A protocol that has exchanges declares them through [Client.Declarer], and sends to them with package publisher.
//
// # Operators
//
// An operator's tool uses [Broker.Operator], which lists and changes queues, topics and clients by name.
// Package operator has that API.
//
// # A cluster
//
// A cluster runs one Broker for each partition, and joins them through [Broker.Member]. seams.go names each
// place where the engine meets the cluster, and only the files that begin with cluster_ are on the other side.
//
// A client of any partition reaches the topics, queues and exchanges of all, and its confirmations wait for the
// syncs of all. Its temporary queues, and those that the broker names, live in its own. These calls see only one:
//
//   - A [Queue], an [Audience], a backlog that is opened rather than joined, and an inbox must be in the
//     caller's partition. [Broker.IsHome] says whether a name is.
//   - [Consumer.Matching], [Consumer.Replayed], [Delivery.FromHistory] and [Request.TurnedAway] know
//     nothing of a queue in another.
//   - [Broker.Usage], [Broker.Sync] and a user's rate are each partition's own.
//   - Retained messages, histories and logs are all in partition 0, so read and copy them there. Only
//     there do [Broker.Watch] and [Broker.WatchUsers] hear of the whole cluster.
package core

// Locks are taken in this order. None is held across a write to a socket, and
// only those of the first three lines while waiting for a sync:
//
//	Client.workMu, settings.Keeper
//	outboxLock.mu
//	Broker.retained
//	history.Cut
//	Broker.queues
//	Queue.mu, several in order of their ids
//	Broker.topics, interest.Table
//	journal.Journal, the store's before temp's
//	idle.List, Table, table.Set, roster.Roster, parking.Lot, Client.mu, backpressure.Buffer, tasks.Group, cluster.mu, peer.mu
//	sendqueue.Queue, peerConn.mu
//	rpc.Conn
