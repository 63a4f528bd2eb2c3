package admin

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"
	"strings"
	"time"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/admin/api"
)

// explore lists topics with their last values and rates. Only the rows of the page are read from the store.
func (h *Handler) explore(c *call) error {
	filter, prefix, after := cmp.Or(c.query.Get("match"), "#"), c.query.Get("prefix"), c.query.Get("after")
	limit, limitErr := c.limit()
	fold, foldErr := c.flag("fold")
	if err := cmp.Or(limitErr, foldErr, core.CheckFilter(filter)); err != nil {
		return err
	}
	watch, names, err := h.explorer.look(after != "")
	if err != nil {
		return err
	}
	names = wholeList(h, c, func() []string {
		if strings.HasPrefix(filter, "$") { // no wildcard reaches those
			names = h.broker.Operator().Topics(filter)
		}
		return h.visibleTopics(c, startingWith(names, prefix), filter)
	})

	answer := api.TopicRowPage{Rows: []api.TopicRow{}, Watched: time.Since(watch.began).Seconds(), Partial: watch.isPartial()}
	if !fold { // each topic is a row, so only the page's need a look, and one more
		page, _ := pageOf(names, limit+1, func(topic string) bool { return topic > after })
		answer.Total, names = len(names)-len(page), page
	}
	for len(names) > 0 {
		row, topics := api.TopicRow{Name: names[0]}, names[:1]
		if slash := strings.IndexByte(row.Name[len(prefix):], '/'); fold && slash >= 0 {
			row.Name = row.Name[:len(prefix)+slash+1]
			topics = startingWith(names, row.Name)
			row.Topics = len(topics)
		}
		names = names[len(topics):]
		answer.Total++
		switch {
		case row.Name <= after:
		case len(answer.Rows) == limit:
			answer.Next = answer.Rows[limit-1].Name
		default:
			row.Rate = watch.rate(topics)
			if row.Topics == 0 {
				row.Last = h.lastValue(c, watch, row.Name)
			}
			answer.Rows = append(answer.Rows, row)
		}
	}
	return c.reply(answer)
}

// watchTopics makes the explorer measure for as long as the request lasts. It sends only empty lines.
func (h *Handler) watchTopics(c *call) error {
	defer h.explorer.leave()
	if err := h.explorer.join(); err != nil {
		return err
	}
	f, err := h.follow(c, "topic explorer", newStream(c.w))
	if err != nil {
		return err
	}
	c.begin("application/x-ndjson")
	f.serve()
	return nil
}

// startingWith returns the part of some sorted names that have a prefix.
func startingWith(names []string, prefix string) []string {
	first, _ := slices.BinarySearch(names, prefix)
	names = names[first:]
	return names[:sort.Search(len(names), func(i int) bool { return !strings.HasPrefix(names[i], prefix) })]
}

// visibleTopics does not change names, which all callers share.
func (h *Handler) visibleTopics(c *call, names []string, filter string) (visible []string) {
	if c.admin && filter == "#" && c.query.Get("search") == "" {
		return names
	}
	for _, topic := range names {
		if core.MatchFilter(filter, topic) && c.finds(topic) && h.sees(c, core.TopicAddress(topic)) {
			visible = append(visible, topic)
		}
	}
	return visible
}

// lastValue returns what the watch has seen last, or else the newer of the retained message and the history's last.
func (h *Handler) lastValue(c *call, watch *topicWatch, topic string) (last api.LastValue) {
	if !h.may(c, core.ActionSubscribe, core.TopicAddress(topic)) {
		return last
	}
	if seen, ok := watch.last(topic); ok {
		return seen
	}
	retained, logged := firstOf(h.broker.History().Retained(topic)), firstOf(h.broker.History().Before(topic, math.MaxUint64))
	switch {
	case retained != nil && (logged == nil || retained.ID >= logged.ID):
		last = lastValueOf(retained.Body, len(retained.Body), retained.Time)
		last.Retained = true
	case logged != nil:
		last = lastValueOf(logged.Body, len(logged.Body), logged.Time)
	}
	return last
}

// firstOf returns nil if there is no message, or the first cannot be read.
func firstOf(messages iter.Seq2[*core.Message, error]) *core.Message {
	for m, err := range messages {
		if err != nil {
			return nil
		}
		return m
	}
	return nil
}

// lastValueOf takes the start of a body of some size, and keeps none of its memory.
func lastValueOf(body []byte, size int, at core.Instant) api.LastValue {
	body = slices.Clone(body[:min(len(body), previewBytes)])
	// A text that was cut inside a character is still text.
	for cut := 0; size > previewBytes && cut < utf8.UTFMax; cut++ {
		if text := body[:len(body)-cut]; utf8.Valid(text) {
			body = text
			break
		}
	}
	return api.LastValue{Payload: api.NewPayload(body), Size: size, Truncated: size > len(body), Time: at.Time().UTC()}
}
