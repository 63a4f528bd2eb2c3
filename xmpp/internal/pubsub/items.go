package pubsub

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/mapping"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Queues and histories may be far larger than memory, so one request reaches only so far.
const (
	browsedItems = 1000
	heldBytes    = 32 << 20
)

// A span is a run of a node's items: up to count of them, next to an id.
type span struct {
	from      uint64
	backwards bool
	count     int
}

func newest(count int) span { return span{from: math.MaxUint64, backwards: true, count: count} }

// kept returns those of the histories and the retained messages under a filter
// that lie in a span and are wanted, oldest first.
func (s *Service) kept(filter string, in span, wanted func(*core.Message) bool) ([]*core.Message, error) {
	history := s.broker.History().After
	if in.backwards {
		history = s.broker.History().Before
	}
	var kept []*core.Message
	size := 0
	for m, err := range history(filter, in.from) {
		if err != nil {
			return nil, err
		}
		if wanted(m) {
			kept, size = append(kept, m), size+m.Size()
			if len(kept) >= in.count || size >= heldBytes {
				break
			}
		}
	}
	for m, err := range s.broker.History().Retained(filter) { // in no order
		if err != nil {
			return nil, err
		}
		if m.ID != in.from && m.ID < in.from == in.backwards && wanted(m) {
			kept, size = append(kept, m), size+m.Size()
			if len(kept) > 2*in.count || size > 2*heldBytes {
				kept, size = in.cut(kept)
			}
		}
	}
	kept, _ = in.cut(kept)
	return kept, nil
}

// cut returns each of the messages that fill the span once, oldest first, and their size. It stops at heldBytes.
func (in span) cut(messages []*core.Message) (_ []*core.Message, size int) {
	slices.SortStableFunc(messages, func(a, b *core.Message) int { return cmp.Compare(a.ID, b.ID) })
	messages = slices.CompactFunc(messages, func(a, b *core.Message) bool { return a.ID == b.ID && a.To == b.To })
	if in.backwards {
		slices.Reverse(messages)
	}
	n := 0
	for ; n < min(len(messages), in.count) && size < heldBytes; n++ {
		size += messages[n].Size()
	}
	messages = slices.Delete(messages, n, len(messages))
	if in.backwards {
		slices.Reverse(messages)
	}
	return messages, size
}

const everything = math.MaxInt32

// A choice says which of a node's items a request is for.
type choice struct {
	newest int             // everything, or at most longestHistory
	ids    map[string]bool // none means any
}

func (c choice) takes(m *core.Message) bool { return len(c.ids) == 0 || c.ids[mapping.ItemID(m)] }

// items returns the chosen items of a node that p may see, oldest first.
func (s *Service) items(p *peer.Peer, node core.Address, c choice) ([]*core.Message, error) {
	if node.Queue {
		front, err := s.browse(p, node)
		front = slices.DeleteFunc(front, func(m *core.Message) bool { return !c.takes(m) })
		return front[max(0, len(front)-c.newest):], err
	}
	if err := s.broker.Authorize(p.User, core.ActionSubscribe, node); err != nil {
		return nil, err
	}
	return s.kept(node.Name, newest(min(c.newest, longestHistory+1)), s.wanted(p, c))
}

func (s *Service) wanted(p *peer.Peer, c choice) func(*core.Message) bool {
	return func(m *core.Message) bool { return c.takes(m) && s.may(p, core.ActionSubscribe, m.To) }
}

// pageable is items for a request that is answered in pages. If they are too many
// to hold, it returns an excerpt: those next to the request's cursor.
func (s *Service) pageable(p *peer.Peer, node core.Address, c choice, request *xmlstream.Element) (_ []*core.Message, excerpt bool, _ error) {
	items, err := s.items(p, node, c)
	if err != nil || node.Queue || c.newest != everything {
		return items, false, err
	}
	items, size := newest(everything).cut(items)
	if len(items) <= longestHistory && size < heldBytes {
		return items, false, nil
	}
	in := span{count: stanza.MaxPage}
	cursor, backwards := stanza.Cursor(request)
	if backwards {
		in = newest(stanza.MaxPage)
	}
	if cursor != "" {
		if in.from, err = strconv.ParseUint(cursor, 10, 63); err != nil {
			return nil, false, stanza.Errorf(stanza.ItemNotFound, "%.80q is not in the list", cursor)
		}
	}
	items, err = s.kept(node.Name, in, s.wanted(p, c))
	return items, true, err
}

func (s *Service) browse(p *peer.Peer, node core.Address) (items []*core.Message, err error) {
	if err := s.broker.Authorize(p.User, core.ActionBrowse, node); err != nil {
		return nil, err
	}
	size := 0
	for m, err := range s.broker.Operator().Browse(context.Background(), node.Name, 0) {
		if errors.Is(err, core.ErrNotFound) {
			break
		} else if err != nil {
			return nil, err
		}
		items = append(items, m)
		size += m.Size()
		if size > heldBytes || len(items) == browsedItems {
			break
		}
	}
	return items, nil
}

func (s *Service) fetch(r request) error {
	node, err := r.filter()
	if err != nil {
		return err
	}
	c := choice{ids: map[string]bool{}}
	for item := range r.verb.All("item") {
		c.ids[item.Attr("id")] = true
	}
	if c.newest, err = stanza.ParseCount("max_items", r.verb.Attr("max_items"), everything); err != nil {
		return err
	}
	if c.newest != everything {
		c.newest = min(c.newest, longestHistory)
	}
	items, excerpt, err := s.pageable(r.peer, node, c, r.pubsub)
	if err != nil {
		return err
	}
	page, err := stanza.Listing{IDs: itemIDs(items), Excerpt: excerpt, Budget: r.peer.Budget() / 2, Render: func(i int) xmlstream.XML {
		if whole := item(items[i]); r.peer.Fits(whole) {
			return whole
		}
		return item(shortened(r.peer, items[i]))
	}}.Page(r.pubsub)
	if err != nil {
		return err
	}
	return r.reply(xmlstream.Format("<items node='%s'>%s</items>%s", mapping.Path(node), xmlstream.Join(page.Items), page.SetIfPaged()))
}

// itemIDs returns cursors for paging. Keys would not do: they repeat across the topics of a filter.
func itemIDs(items []*core.Message) []string {
	ids := make([]string, len(items))
	for i, m := range items {
		ids[i] = strconv.FormatUint(m.ID, 10)
	}
	return ids
}

func item(m *core.Message) xmlstream.XML {
	var room [1024]byte // most items need no more
	item := xmlstream.AppendAttribute(append(room[:0], "<item id='"...), mapping.ItemID(m))
	return xmlstream.XML(append(mapping.AppendPayload(append(item, "'>"...), m), "</item>"...))
}

const shortenedHeader = "shortened-from"

// shortened returns what stands in for a message that is too large to reach p.
func shortened(p *peer.Peer, m *core.Message) *core.Message {
	return &core.Message{
		To: m.To, ID: m.ID, Time: m.Time, ContentType: "text/plain",
		Body:    []byte(p.Shortened(mapping.Text(m), len(m.Body))),
		Headers: []core.Header{{Name: shortenedHeader, Value: strconv.Itoa(len(m.Body))}},
	}
}
