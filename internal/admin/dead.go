package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/internal/admin/api"
)

// Grouping reads each letter, so it stops at the default dead store's capacity.
const (
	mostLetters = 100_000
	mostGroups  = 1000
)

// mostProbedQueues is how many queues are looked into for dead letters.
const mostProbedQueues = 200

func (h *Handler) redrive(c *call) error {
	options, err := h.parseTransfer(c)
	if err != nil {
		return err
	}
	redriven, err := deadstore.Redrive(c.r.Context(), h.broker, c.name, options)
	if err != nil {
		return partialError{api.Failure{Redriven: redriven}, err}
	}
	return c.reply(api.Redrive{Redriven: redriven})
}

func (h *Handler) move(c *call) error {
	options, err := h.parseTransfer(c)
	if err != nil {
		return err
	}
	moved, err := deadstore.Move(c.r.Context(), h.broker, c.name, options)
	if err != nil {
		return partialError{api.Failure{Moved: moved}, err}
	}
	return c.reply(api.Move{Moved: moved})
}

// parseTransfer reads the parameters of a redrive or a move.
func (h *Handler) parseTransfer(c *call) (o deadstore.Options, err error) {
	if o.UpTo, o.Limit, err = c.scope("selector", "to"); err != nil {
		return o, err
	}
	o.User, o.Selector, o.DryRun = c.user, c.query.Get("selector"), c.dryRun
	switch to := c.query.Get("to"); to {
	case "":
	case "queue:", "topic:", "$queue/":
		return o, fmt.Errorf("%w to: %q has no name", core.ErrInvalid, to)
	default:
		o.To = api.ParseAddress(to, core.QueueAddress)
	}
	return o, h.checkSpaces(c, o.To)
}

// listDeadStores lists the queues that a rule sends dead letters to, and those that start with one.
func (h *Handler) listDeadStores(c *call) error {
	query := operator.SummaryQuery{Viewer: c.viewer()}
	query.Deepest[operator.DeadStores], query.Deepest[operator.OtherReadyQueues] = largestPage, mostProbedQueues
	sum, err := h.broker.Operator().Summarize(query)
	if err != nil {
		return err
	}
	stores := sum.Groups[operator.DeadStores].Items
	for _, q := range sum.Groups[operator.OtherReadyQueues].Items {
		if h.startsWithLetter(c, q.Name) {
			stores = append(stores, q)
		}
	}
	slices.SortFunc(stores, func(a, b operator.QueueInfo) int { return cmp.Compare(a.Name, b.Name) })
	return c.reply(api.DeadStores{Queues: countersOfAll(stores)})
}

func (h *Handler) startsWithLetter(c *call, queue string) bool {
	for m, err := range h.broker.Operator().Browse(c.r.Context(), queue, 0) {
		return err == nil && m.Death != nil
	}
	return false
}

func (h *Handler) groupDeadLetters(c *call) error {
	if err := h.authorizeQueue(c, core.ActionBrowse); err != nil {
		return err
	}
	answer, read := api.DeadGroups{Groups: []api.DeadGroup{}}, 0
	index := map[[2]string]int{}
	for m, err := range h.inspect(c, 0) {
		if err != nil {
			return err
		}
		read++
		if read > mostLetters || len(index) == mostGroups {
			answer.Partial = true
			break
		}
		if m.Death == nil {
			continue
		}
		origin, _ := m.Header("dead-origin")
		reason, _ := m.Header("dead-reason")
		i, seen := index[[2]string{origin, reason}]
		if !seen {
			i = len(answer.Groups)
			index[[2]string{origin, reason}] = i
			answer.Groups = append(answer.Groups, api.DeadGroup{Origin: origin, Reason: reason, Selector: selectorOf(origin, reason)})
		}
		answer.Groups[i].Count++
		diedAt, _ := m.Header("dead-at")
		answer.Groups[i].Newest, _ = time.Parse(time.RFC3339, diedAt) // the broker wrote it
	}
	slices.SortStableFunc(answer.Groups, func(a, b api.DeadGroup) int { return cmp.Compare(b.Count, a.Count) })
	return c.reply(answer)
}

// selectorOf returns the selector that picks one group of dead letters.
func selectorOf(origin, reason string) string {
	quote := strings.NewReplacer("'", "''").Replace
	return fmt.Sprintf("dead-origin = '%s' AND dead-reason = '%s'", quote(origin), quote(reason))
}
