// Package twophase decides how a run of one client's transactions is committed in
// all the partitions that they touch. It does no I/O, takes no lock and reads no
// clock, so the scripts in testdata can play every failure at every step.
//
// # The protocol
//
// The client's partition is the [Coordinator], and each other partition that has
// a part is a [Participant]. A run goes through three steps.
//
// Prepare: each partition reserves room for its parts, in order, until one does not
// fit, and votes. A reservation is invisible and lives only in memory. The run is cut
// before the first transaction that does not fit everywhere. So a refusal reaches no
// subscriber, a capacity is exact, and what is committed is a prefix of what was sent.
//
// Decide: the coordinator commits its own parts of that prefix.
//
// Conclude: each participant learns how long the prefix is, and releases the rest.
//
// # Two ways to decide
//
// Mostly the conclusion is the decision: a participant commits when it hears it.
// If the participant is lost just then, nobody knows whether it has. That will do for a plain
// publish, which is confirmed only once every partition has synced it. The client is
// disconnected with no confirmation, and sends it again.
//
// It will not do for parts that must take effect together, such as an ack in one partition
// and its result in another. Those are decided by outbox. The coordinator writes each
// participant's part as an outbox record, in the same commit as its own part. That one commit is
// the decision, and the records are delivered until they are applied, whoever crashes meanwhile.
// A participant keeps its reservations for them in [Prepared]. One that has crashed has
// lost those, and applies the records whatever its limits say.
//
// A run whose lasting transactions go to different partitions is decided by outbox too.
// Otherwise a crash could keep a later one and lose an earlier.
//
// Nobody is ever in doubt for long. When a coordinator connects again, it first sends all
// that its outbox holds. What is still reserved after that was never decided, and is released.
package twophase
