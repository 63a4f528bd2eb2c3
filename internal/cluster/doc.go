// Package cluster makes several nodes one broker, which outlives any one of them.
//
// NATS JetStream does all consensus and replication. Each partition's records live
// in a stream. The node that holds a partition's lease is its owner for one [Epoch],
// and runs a core on it. For that partition the other nodes are standbys: they follow
// the stream to keep a local copy warm, and relay to the owner the clients that belong there.
// The owners' cores speak to each other over the same relays.
//
// Two things keep a former owner harmless. Each of its batches names the
// sequence number that the stream must end in, so none is taken after a new
// owner's fence. And its lease runs out by its own clock before anybody else may
// take it, which stops the confirmations that need no commit.
//
// docs/cluster.md describes the format. To read: stream.go, writer.go, log.go,
// follower.go, lease.go, epoch.go, partition.go, balance.go, node.go, route.go, protocol.go.
package cluster
