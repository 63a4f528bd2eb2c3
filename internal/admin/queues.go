package admin

import (
	"cmp"
	"errors"
	"iter"
	"math"
	"slices"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/purge"
)

const (
	// pageBytes ends a page of messages early, so that large ones cannot exhaust memory.
	pageBytes = 8 << 20
	// mostFilters is how many of a backlog's subscriptions are shown.
	mostFilters = 100
)

func (h *Handler) listQueues(c *call) error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	page, err := countedPage(h, c, func(count bool) (operator.Page[operator.QueueInfo], error) {
		cursor := operator.Cursor[string]{After: c.query.Get("after"), Limit: limit, Count: count}
		return h.broker.Operator().FindQueues(operator.QueueQuery{Cursor: cursor, Viewer: c.viewer(), Glob: c.query.Get("match"), Search: c.search()})
	})
	if err != nil {
		return err
	}
	answer := api.QueuePage{Queues: countersOfAll(page.Items), Total: page.Total}
	h.addOldest(answer.Queues)
	if page.More {
		answer.Next = page.Items[limit-1].Name
	}
	return c.reply(answer)
}

// addOldest reads a message of each queue that has any, so it is for one page only.
func (h *Handler) addOldest(queues []api.Queue) {
	var names []string
	for _, q := range queues {
		if q.Ready+q.Delayed+q.Unacked > 0 {
			names = append(names, q.Name)
		}
	}
	if len(names) == 0 {
		return
	}
	times := h.broker.Operator().Oldest(names)
	for i := range queues {
		queues[i].Oldest = timeOf(times[queues[i].Name])
	}
}

// authorizeQueue is for the queue that the path names. It comes first, so that a refusal does not tell which queues exist.
func (h *Handler) authorizeQueue(c *call, action core.Action) error {
	return h.broker.Authorize(c.user, action, core.QueueAddress(c.name))
}

func (h *Handler) showQueue(c *call) error {
	address := core.QueueAddress(c.name)
	if !h.sees(c, address) {
		return h.broker.Authorize(c.user, core.ActionBrowse, address)
	}
	q, err := h.broker.Operator().Describe(c.r.Context(), address.Name)
	if err != nil {
		return err
	}
	counters := []api.Queue{countersOf(q)}
	h.addOldest(counters)
	detail := api.QueueDetail{Queue: counters[0], Terms: h.terms(c, address, q.Policy), Owner: q.Owner, LastID: q.LastID}
	detail.LastPurge = api.LastPurge{Time: q.LastPurge.Time, User: q.LastPurge.User}
	for _, s := range q.Subscriptions[:min(len(q.Subscriptions), mostFilters)] {
		detail.Filters = append(detail.Filters, s.Filter)
	}
	return c.reply(detail)
}

func (h *Handler) declareQueue(c *call) error {
	return h.declare(c, core.QueueAddress(c.name), h.showQueue)
}

func (h *Handler) deleteQueue(c *call) error {
	limit, limitErr := c.bound("limit")
	if err := cmp.Or(h.authorizeQueue(c, core.ActionManage), c.only("limit"), limitErr); err != nil {
		return err
	}
	most := *cmp.Or(limit, new(int64(math.MaxInt64)))
	switch held, err := h.broker.Operator().DeleteAtMost(c.r.Context(), c.name, most); {
	case err != nil:
		return err
	case held > most:
		return conflict("nothing changed: the queue now holds %d messages, not %d", held, most)
	}
	return c.done()
}

func (h *Handler) pauseQueue(c *call) error  { return h.setPaused(c, true) }
func (h *Handler) resumeQueue(c *call) error { return h.setPaused(c, false) }

func (h *Handler) setPaused(c *call, paused bool) error {
	if err := cmp.Or(h.authorizeQueue(c, core.ActionManage), c.only()); err != nil {
		return err
	}
	if err := h.broker.Operator().SetPaused(c.r.Context(), c.name, paused); err != nil {
		return err
	}
	return h.showQueue(c)
}

func (h *Handler) purgeQueue(c *call) error {
	o := purge.Options{User: c.user, Selector: c.query.Get("selector")}
	var errs [3]error
	o.UpTo, o.Limit, errs[0] = c.scope("selector", "keep_dead", "dead_limit")
	o.KeepDead, errs[1] = c.flag("keep_dead")
	o.DeadLimit, errs[2] = c.bound("dead_limit")
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	o.DryRun = c.dryRun
	report, err := purge.Queue(c.r.Context(), h.broker, c.name, o)
	if err != nil {
		return err
	}
	return c.reply(api.QueuePurge(report))
}

// inspect returns the messages of the queue that the path names. A dead store that has had no letter yet is empty.
func (h *Handler) inspect(c *call, after uint64) iter.Seq2[operator.QueuedMessage, error] {
	return func(yield func(operator.QueuedMessage, error) bool) {
		for m, err := range h.broker.Operator().Inspect(c.r.Context(), c.name, after) {
			if errors.Is(err, core.ErrNotFound) && h.broker.Operator().IsDeadStore(c.name) {
				return
			}
			if !yield(m, cmp.Or(err, c.r.Context().Err())) {
				return
			}
		}
	}
}

func (h *Handler) browseQueue(c *call) error {
	if err := h.authorizeQueue(c, core.ActionBrowse); err != nil {
		return err
	}
	b, err := h.parseBrowsing(c)
	if err != nil {
		return err
	}
	page, bytes := api.MessagePage{Messages: []api.Message{}}, 0
	for m, err := range h.inspect(c, b.after) {
		if err != nil {
			return err
		}
		if b.id != 0 && m.ID != b.id {
			break
		}
		if b.selects != nil && !b.selects(m.Message) {
			continue
		}
		if len(page.Messages) == b.limit || bytes > pageBytes {
			page.Next = page.Messages[len(page.Messages)-1].ID
			break
		}
		page.Messages = append(page.Messages, messageOf(m, b.maxBody))
		bytes += m.Size() - len(m.Body) + len(clip(m.Body, b.maxBody))
	}
	return c.reply(page)
}

// browsing is which messages a caller wants to see, and how much of each.
type browsing struct {
	selects        core.Selector
	after, maxBody uint64
	id             uint64 // if set, only that message
	limit          int
}

func (h *Handler) parseBrowsing(c *call) (b browsing, err error) {
	var errs [5]error
	b.selects, errs[0] = h.broker.Selector(c.query.Get("selector"))
	b.after, errs[1] = c.number("after")
	b.maxBody, errs[2] = c.number("max_body")
	b.limit, errs[3] = c.limit()
	b.id, errs[4] = c.number("id")
	if b.id != 0 {
		b.after = b.id - 1
	}
	return b, cmp.Or(errs[:]...)
}

func countersOf(q operator.QueueInfo) api.Queue {
	s := q.QueueStats
	return api.Queue{
		Name: s.Name, Ready: s.Ready, Delayed: s.Delayed, Held: s.Held, Unacked: s.Unacked, Bytes: s.Bytes, Consumers: s.Consumers,
		Enqueued: s.Enqueued, Acked: s.Acked, Purged: s.Purged, Dead: s.Dead, Dropped: s.Dropped, Paused: s.Paused,
		Fill: q.Fill(),
	}
}

// visibleBacklogs returns the large backlogs that the caller may see, largest first.
func (h *Handler) visibleBacklogs(c *call, all []operator.LargeBacklog) []api.LargeBacklog {
	visible := []api.LargeBacklog{}
	for _, backlog := range all {
		if h.sees(c, core.QueueAddress(backlog.Name)) {
			visible = append(visible, api.LargeBacklog(backlog))
		}
	}
	slices.SortStableFunc(visible, func(a, b api.LargeBacklog) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return visible
}

func countersOfAll(queues []operator.QueueInfo) []api.Queue {
	counters := make([]api.Queue, len(queues))
	for i, q := range queues {
		counters[i] = countersOf(q)
	}
	return counters
}
