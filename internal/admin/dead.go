package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"bridge/core"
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

// listDeadStores lists the queues that a queue or a known topic sends its dead letters to,
// and those that start with one: after a restart, no topic is known until it is used.
func (h *Handler) listDeadStores(c *call) error {
	named := map[core.Address]bool{core.QueueAddress("dead"): true}
	all, err := h.broker.Operator().List("")
	if err != nil {
		return err
	}
	var stores []core.QueueInfo
	for q := range all {
		if named[q.Policy.DeadStore] = true; h.sees(c, core.QueueAddress(q.Name)) {
			stores = append(stores, q)
		}
	}
	slices.SortFunc(stores, byName)
	for _, topic := range h.broker.Operator().Topics("#") {
		named[h.broker.Explain(core.TopicAddress(topic)).Policy.DeadStore] = true
	}
	probed := 0
	stores = slices.DeleteFunc(stores, func(q core.QueueInfo) bool {
		a := core.QueueAddress(q.Name)
		if named[a] || a.Check() != nil || q.Ready == 0 {
			return !named[a]
		}
		probed++
		return probed > mostProbedQueues || !h.startsWithLetter(c, q.Name)
	})
	return c.reply(api.DeadStores{Queues: countersOfAll(stores[:min(len(stores), largestPage)])})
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
