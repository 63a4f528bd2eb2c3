package core

import (
	"bridge/core/internal/journal"
)

// These types belong to package journal, which documents their fields and methods.
type (
	// A Store keeps records in partitions. A single node uses partition 0.
	Store = journal.Store
	// A Partition is an ordered, durable set of records with one writer.
	Partition = journal.Partition
	// A Batch is the unit of one sync.
	Batch = journal.Batch
	// A Stored message lives once, for as long as it has a Hold.
	Stored = journal.Stored
	// A Hold is one queue's claim on a message.
	Hold = journal.Hold
	// A Change replaces or releases a Hold.
	Change = journal.Change
	// A State record is a small value under a key.
	State = journal.State
	// A Summary is what start-up needs to know of a stored message.
	Summary = journal.Summary
)
