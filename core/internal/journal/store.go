package journal

import "bridge/core/internal/message"

// A Store keeps records in partitions. A single node uses partition 0.
type Store interface {
	Open(partition int) (Partition, error)
}

// A Partition is an ordered, durable set of records with one writer.
type Partition interface {
	// State returns every state record. Like Messages, it fails on a record
	// that it cannot read, and deletes nothing.
	State() ([]State, error)
	// Messages visits every message in order of id, without reading its body.
	// The Summary and its Holds are valid only during the visit.
	Messages(visit func(*Summary)) error
	// Commit applies all of a batch or none of it, and returns once it is
	// synced. Applying the last batch again changes nothing. It may answer ErrFenced.
	// It may keep the batch's messages and values, but none of its other slices.
	Commit(*Batch) error
	// Load sets into[i] to the message ids[i], or to nil if that is gone or
	// damaged; the error names the damage. It may run beside a Commit.
	// A message that has lost its last hold may linger until the partition is closed.
	Load(ids []uint64, into []*message.Message) error
	// ReadBody fills into from a message's body, starting fromEnd bytes before the body's end.
	// It checks no checksum, so Load the message first. It fails with ErrNotFound if that is gone.
	ReadBody(id uint64, fromEnd int, into []byte) error
	// Used returns the bytes on disk that are not free for new records. It is
	// asked for every message, and may fall between commits.
	Used() int64
	Close() error
}

// A LazyPartition can put off a sync that nobody waits for, which spares a flash drive.
type LazyPartition interface {
	// CommitLazily is Commit, but unless it reports a sync, the batch outlasts only the end of the process, and
	// not yet a power failure. The next Commit syncs it, even that of an empty batch. So do a few seconds.
	CommitLazily(*Batch) (synced bool, err error)
}

// A Batch is the unit of one sync. Its parts apply in the order of its fields.
type Batch struct {
	Messages []Stored // in order of id, all above those of earlier batches
	Changes  []Change
	State    []State
}

// A Stored message lives once, for as long as it has a Hold.
type Stored struct {
	Message *message.Message
	Holds   []Hold
}

// A Hold is one queue's claim on a message.
type Hold struct {
	Queue         uint64
	Deadline, Due message.Instant
	Failures, Pin uint16
	Marks         uint16
}

// A Change replaces or releases the hold of Hold.Queue on a message.
// One for a hold that does not exist changes nothing.
type Change struct {
	ID      uint64
	Hold    Hold
	Release bool
}

// A State record is a small value under a key. A nil Value deletes it.
type State struct {
	Key   string
	Value []byte
}

// A Summary is what start-up needs to know of a stored message.
type Summary struct {
	ID       uint64
	Size     uint32 // Message.Size
	Topic    string // empty for a message that was sent to a queue
	Priority int8
	Holds    []Hold
}
