// Package core routes messages and owns every rule: confirmation, order,
// redelivery, purge, TTL, capacity, permissions and the broker's limits.
// It knows no protocol and no file format.
//
// An adapter connects a [Client] for each connection, turns what it reads into
// calls on that client, and encodes each [Delivery] that the client's writer
// hands it. A [Store] keeps what must survive a restart.
//
// A message comes in through [Client.Submit], alone or in a [Tx], and its answer
// is written after its sync. [Client.Reply] answers every other request. A
// [Consumer] takes messages from a [Queue] or straight from topics, and its client
// settles each with [Client.Ack], [Client.Cancel] or [Client.Reject]. All of that
// is gathered until [Client.Flush].
//
// A cluster runs one Broker for each partition, joined by [Broker.Trunk]. A client
// of any of them reaches the topics and queues of all.
package core

// Locks are taken in this order. None is held across a write to a socket, and
// only those of the first three lines while waiting for a sync:
//
//	Client.workMu, Broker.configureMu
//	office.mu
//	retained.mu
//	Broker.mu
//	Queue.mu, several in order of their ids
//	topicIndex.mu
//	journal.mu, the store's before temp's
//	Table.mu, Client.mu, buffer.mu, tasks.mu, mesh.mu, peer.mu
//	trunk.mu
