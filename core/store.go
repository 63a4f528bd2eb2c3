package core

import (
	"net/url"

	"bridge/core/internal/journal"
	"bridge/core/internal/table"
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

// A Table holds an adapter's own state: all of it in memory, and written through
// the same journal as the messages. A change is on disk within 100 ms. To confirm
// one, put it in a Tx, or pass OnceStored to Client.Reply.
type Table = table.Table

// Table returns the table with that name.
func (b *Broker) Table(name string) *Table { return b.tables.Get(url.PathEscape(name)) }
