package admin

import (
	"cmp"
	"fmt"
	"slices"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/fleet"
)

// showClient takes the name of a client, or the id of a connection.
func (h *Handler) showClient(c *call) error {
	detail := api.ClientDetail{Name: c.name, Connections: []api.Connection{}, Disconnects: []api.OfflineClient{}}
	stableName, protocols := c.name, []string{}
	for _, s := range h.connectionsNamed(c) {
		detail.Connections = append(detail.Connections, connectionOf(s))
		stableName = cmp.Or(s.StableName, stableName)
		protocols = append(protocols, s.Protocol)
	}
	departures, unreached := fleet.Departures(h.broker, stableName)
	for _, s := range departures {
		if c.seesClientsOf(s.User) {
			left := offlineClientOf(s)
			detail.Disconnects = append(detail.Disconnects, left)
			protocols = append(protocols, left.Protocol)
		}
	}
	if len(protocols) == 0 {
		protocols = []string{"mqtt", "stomp", "xmpp"} // a session may outlast the record of its client
	}
	slices.Sort(protocols)
	detail.Backlogs = h.backlogsOf(c, slices.Compact(protocols), stableName)
	if len(detail.Connections)+len(detail.Disconnects)+len(detail.Backlogs) == 0 {
		return cmp.Or(unreached, fmt.Errorf("%w: you may see no client named %.200q", core.ErrNotFound, c.name))
	}
	return c.reply(detail)
}

func (h *Handler) connectionsNamed(c *call) []operator.ClientStatus {
	if c.name == "" {
		return nil
	}
	return h.findClients(c, operator.ClientQuery{Cursor: operator.Cursor[uint64]{Limit: defaultPage}, Name: c.name}).Items
}

// backlogsOf returns the backlogs of a client, with their filters.
func (h *Handler) backlogsOf(c *call, protocols []string, client string) []api.ClientBacklog {
	var names []string
	for _, protocol := range protocols {
		prefix := protocol + ":" + client
		if protocol == "stomp" {
			prefix = h.options.DurablePrefix(client)
		}
		queues, _ := h.broker.Operator().List(prefix) // the stats say which partitions are missing
		for q := range queues {
			its := q.Name == prefix || protocol == "stomp"
			if its && (c.seesClientsOf(q.Owner) || h.sees(c, core.QueueAddress(q.Name))) {
				names = append(names, q.Name)
			}
		}
	}
	slices.Sort(names)
	backlogs := []api.ClientBacklog{}
	for _, name := range names[:min(len(names), defaultPage)] {
		q, err := h.broker.Operator().Describe(c.r.Context(), name)
		if err != nil {
			continue // it has gone meanwhile
		}
		counters := []api.Queue{countersOf(q)}
		h.addOldest(counters)
		backlog := api.ClientBacklog{Queue: counters[0], Filters: []string{}}
		for _, s := range q.Subscriptions[:min(len(q.Subscriptions), mostFilters)] {
			backlog.Filters = append(backlog.Filters, s.Filter)
		}
		backlogs = append(backlogs, backlog)
	}
	return backlogs
}
