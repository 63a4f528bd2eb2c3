// Package retained knows which message each topic retains, and reads those under a filter oldest first.
package retained

import (
	"cmp"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/message"
	"bridge/core/internal/replay"
	"bridge/core/internal/topictree"
)

const (
	// pageEntries is the most in one page.
	pageEntries = 256

	// A filter with more than narrowMatches is not looked up in the tree for each page, but
	// tried on all retained messages in order, at most scanStep of them for one page.
	narrowMatches = 4 * pageEntries
	scanStep      = 64 * 1024
)

// A Message is the one that a topic retains. Its body is only in the store.
type Message struct {
	Topic string // empty once it is removed
	entrylist.Entry
}

// An Index has the retained messages by topic and by id. It has no lock of its own. The zero Index is empty.
type Index struct {
	topics topictree.Tree[*Message]
	byID   []*Message // oldest first; at most half of them are removed
	count  int64
}

// Len returns the number of topics that retain a message.
func (x *Index) Len() int64 { return x.count }

// Put takes a topic that retains nothing, and an entry with a higher id than all before it.
func (x *Index) Put(topic string, en entrylist.Entry) {
	m := &Message{topic, en}
	x.topics.Put(topic, m)
	x.byID = append(x.byID, m)
	x.count++
}

// Remove returns the entry that a topic has retained until now, or nil.
func (x *Index) Remove(topic string) *entrylist.Entry {
	old, ok := x.topics.Get(topic)
	if !ok {
		return nil
	}
	x.topics.Remove(topic)
	x.count--
	old.Topic = ""
	if int64(len(x.byID)) > 2*x.count+pageEntries {
		x.byID = slices.Clone(slices.DeleteFunc(x.byID, func(m *Message) bool { return m.Topic == "" }))
	}
	return &old.Entry
}

// Each visits the messages under a filter, or all for "", in no order.
func (x *Index) Each(filter string, visit func(*Message)) {
	if filter == "" {
		x.topics.Each(visit)
	} else {
		x.topics.TopicsOf(filter, visit)
	}
}

// Any reports whether a filter matches a retained message.
func (x *Index) Any(filter string) bool {
	return !x.topics.TopicsWhile(filter, func(*Message) bool { return false })
}

// Next returns the cursor's next page, which may be empty, of the unexpired messages whose topics allowed accepts.
func (x *Index) Next(c *replay.Cursor, allowed func(topic string) bool) (page []entrylist.Entry) {
	candidates := x.byID
	if !c.Wide {
		var matches []*Message
		c.Wide = !x.topics.TopicsWhile(c.Filter, func(m *Message) bool {
			matches = append(matches, m)
			return len(matches) <= narrowMatches
		})
		if !c.Wide {
			slices.SortFunc(matches, func(a, b *Message) int { return entrylist.ByID(a.Entry, b.Entry) })
			candidates = matches
		}
	}
	first, _ := slices.BinarySearchFunc(candidates, c.After+1, func(m *Message, id uint64) int { return cmp.Compare(m.ID, id) })
	now := message.Now()
	for i, m := range candidates[first:] {
		if m.ID > c.UpTo {
			break
		}
		if len(page) == pageEntries || i == scanStep {
			return page
		}
		c.After = m.ID
		if m.Topic != "" && !m.Deadline.Passed(now) && topictree.Match(c.Filter, m.Topic) && allowed(m.Topic) {
			page = append(page, m.Entry)
		}
	}
	c.Done = true
	return page
}
