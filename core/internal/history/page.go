package history

import (
	"cmp"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/replay"
	"bridge/core/internal/subscription"
)

// This file reads the pages of a new subscription's replay.

// PageBytes is about the most that one page of messages takes.
const PageBytes = 256 << 10

// NextPageBytes returns how much a replay should ask for. While memory is short, that is one message.
func (r *Reader) NextPageBytes() int {
	if r.Loader.Memory.Fits(0, r.Rules().QueueMemory) {
		return PageBytes
	}
	return 1
}

// SelectedPage returns the cursor's next page, less what the subscription does not select.
func (r *Reader) SelectedPage(s *subscription.Compiled, cursor *replay.Cursor) []entrylist.Entry {
	page := r.VisiblePage(s, cursor, r.NextPageBytes())
	if s.Match == nil && s.SkipOrigin == "" {
		return page
	}
	var selected []entrylist.Entry
	for en, err := range r.Loader.Each(page) {
		if err != nil {
			r.Log.Error("cannot read a retained message", "error", err)
		} else if s.Selects(en.Message) {
			if cursor.Since == 0 {
				en.Message = nil // the writer loads it again, so that it takes no memory while it waits
			}
			selected = append(selected, en)
		}
	}
	return selected
}

// VisiblePage returns the cursor's next page of the topics that s sees. Only a history's has its messages, and so a size.
func (r *Reader) VisiblePage(s *subscription.Compiled, cursor *replay.Cursor, bytes int) []entrylist.Entry {
	if cursor.Since == 0 {
		cursor.UpTo = cmp.Or(cursor.UpTo, r.IDs.Last())
		return r.Slots.Page(cursor, r.visibleTo(s))
	}
	page, err := r.page(cursor, bytes, r.visibleTo(s))
	if err != nil {
		r.Log.Error("cannot read a message in a history", "error", err)
	}
	return page
}

func (r *Reader) visibleTo(s *subscription.Compiled) func(topic string) bool {
	rules := r.Rules()
	return func(topic string) bool { return s.Sees(topic, rules) }
}
