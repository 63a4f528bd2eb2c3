package core

import (
	"net/url"

	"bridge/core/internal/record"
	"bridge/core/internal/table"
)

// A Table holds an adapter's own state: all of it in memory, and written through
// the same journal as the messages. A change is on disk within 100 ms. To confirm
// one, put it in a Tx, or pass OnceStored to Client.Reply.
type Table = table.Table

// Table returns the table with that name.
func (b *Broker) Table(name string) *Table { return b.table(url.PathEscape(name)) }

func (b *Broker) table(name string) *Table {
	b.tablesMu.Lock()
	defer b.tablesMu.Unlock()
	if b.tables[name] == nil {
		b.tables[name] = new(table.Make(b.store.Journal, record.TableKey(name, "")))
	}
	return b.tables[name]
}

// queueTable returns the empty table of a new queue.
func (b *Broker) queueTable(queue uint64, durable bool) Table {
	if !durable {
		return table.Make(b.store.Journal, "")
	}
	return table.Make(b.store.Journal, record.ItemKey(queue, ""))
}
