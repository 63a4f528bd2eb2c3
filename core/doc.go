// Package core routes messages and owns every rule: confirmation, order,
// redelivery, purge, TTL, capacity, permissions and the broker's limits.
// It knows no protocol and no file format. A [Store] keeps what must survive a restart.
//
// It has three APIs, one for each kind of caller.
//
// An adapter connects a [Client] for each connection, and turns what it reads into calls
// on that client. A message comes in through [Client.Submit], alone or in a [Tx], and its
// answer is written after its sync. [Client.Reply] answers every other request. A [Consumer]
// takes messages from a [Queue] or straight from topics, and hands each [Delivery] to the
// adapter's [Encoder]. The adapter keeps it in a table of package unacked until it settles it with
// [Client.Ack], [Client.Requeue] or [Client.Reject]. All of that is gathered until [Client.Flush].
//
// An operator's tool uses [Broker.Operator], which lists and changes queues, topics and clients by name.
//
// A cluster runs one Broker for each partition, and joins them through [Broker.Member]. A client of
// any of them reaches the topics and queues of all. seams.go names each place where the engine meets
// the cluster, and only the files that begin with cluster_ are on the other side.
package core

// Locks are taken in this order. None is held across a write to a socket, and
// only those of the first three lines while waiting for a sync:
//
//	Client.workMu, Broker.configureMu
//	outboxLock.mu
//	retainedSlots.mu
//	historyCut.mu
//	Broker.mu
//	Queue.mu, several in order of their ids
//	topicIndex.mu
//	journal.Journal.mu, the store's before temp's
//	idle.List.mu, Table.mu, Client.mu, backpressure.Buffer.mu, tasks.Group.mu, cluster.mu, peer.mu
//	peerConn.mu
//	rpc.Conn.mu
