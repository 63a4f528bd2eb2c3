package sendqueue

import (
	"bridge/core/internal/entrylist"
	"bridge/core/internal/loader"
	"bridge/core/internal/message"
)

// A Page holds the messages that a writer has loaded for its next items, so that one read of the disk serves many.
type Page struct {
	entries []entrylist.Entry
	size    int64
	counted int64 // what it adds to the memory in use
}

// Empty reports whether the next item that is on disk needs a new page.
func (p *Page) Empty() bool { return len(p.entries) == 0 }

// Select starts a page with the first of items, which is on disk, and those after it up to about so many bytes.
func Select[D, C any](p *Page, items []Item[D, C], bytes int) {
	p.size, p.entries = 0, make([]entrylist.Entry, 0, min(len(items), loader.MostEntries, bytes/message.Overhead))
	for i := 0; i < len(items) && len(p.entries) < cap(p.entries) && p.size < int64(bytes); i++ {
		it := &items[i]
		if it.IsFrame() || it.Entry.Message != nil {
			continue
		}
		if it.Entry.Size >= loader.LargeBytes { // it is loaded and counted by itself
			if len(p.entries) == 0 {
				p.entries = append(p.entries, it.Entry)
			}
			return
		}
		p.entries = append(p.entries, it.Entry)
		p.size += int64(it.Entry.Size) + message.Overhead
	}
}

// Load reads what Select has chosen. It counts as in use until the next Load, or Release.
func (p *Page) Load(l *loader.Loader) error {
	l.Memory.AddWriting(p.size - p.counted)
	p.counted = p.size
	return l.Load(p.entries)
}

// Take returns the next message, or nil if that was not loaded.
func (p *Page) Take() (m *message.Message) {
	m, p.entries[0].Message, p.entries = p.entries[0].Message, nil, p.entries[1:]
	return m
}

// Release follows the write of all that was loaded.
func (p *Page) Release(l *loader.Loader) {
	l.Memory.AddWriting(-p.counted)
	p.counted = 0
}
