package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/link"
)

// listClients shows an admin every client, and other users their own.
func (h *Handler) listClients(c *call) error {
	limit, limitErr := c.limit()
	offline, offlineErr := c.flag("offline")
	if err := cmp.Or(limitErr, offlineErr); err != nil {
		return err
	}
	if offline {
		return h.listOffline(c, limit)
	}
	after, afterErr := c.number("after")
	onlyBlocked, blockedErr := c.flag("blocked")
	if err := cmp.Or(afterErr, blockedErr); err != nil {
		return err
	}
	page, _ := countedPage(h, c, func(count bool) (operator.Page[operator.ClientStatus], error) { // it cannot fail
		return h.findClients(c, operator.ClientQuery{
			Cursor:   operator.Cursor[uint64]{After: after, Limit: limit, Count: count},
			Protocol: strings.ToLower(c.query.Get("protocol")), Search: c.search(), Blocked: onlyBlocked,
		}), nil
	})
	answer := api.ClientPage{Clients: make([]api.Connection, len(page.Items)), Total: page.Total}
	for i, s := range page.Items {
		answer.Clients[i] = connectionOf(s)
	}
	if page.More {
		answer.Next = answer.Clients[limit-1].ID
	}
	return c.reply(answer)
}

// findClients narrows a query to the clients that the caller may see.
func (h *Handler) findClients(c *call, query operator.ClientQuery) operator.Page[operator.ClientStatus] {
	if !c.seesClientsOf(c.user.Name) {
		return operator.Page[operator.ClientStatus]{}
	}
	if !c.admin {
		query.User = c.user.Name
	}
	return h.broker.Operator().FindClients(query)
}

func (c *call) seesClientsOf(user string) bool {
	return c.admin || c.user.Name != "" && user == c.user.Name
}

func connectionOf(s operator.ClientStatus) api.Connection {
	return api.Connection{
		ID: strconv.FormatUint(s.ID, 10), Protocol: s.Protocol, Name: s.Name, User: s.Identity.Name, Remote: s.Remote,
		Since: s.Since, Blocked: s.Blocked, Subscriptions: int64(s.Subscriptions), Unacked: int64(s.Unacked),
		Received: s.Received, Sent: s.Sent, Dropped: s.Dropped, Refused: s.Refused, LastRefusal: s.LastRefusal,
		Filters: append([]string{}, s.Filters...), BlockedBy: s.BlockedBy,
	}
}

func (h *Handler) disconnect(c *call) error {
	id, err := strconv.ParseUint(c.name, 10, 64)
	found := false
	if err == nil {
		if found, err = h.broker.Operator().Kick(c.r.Context(), id); err != nil {
			return err
		}
	}
	if !found {
		return fmt.Errorf("%w: no client has the id %.80q", core.ErrNotFound, c.name)
	}
	return c.done()
}

func (h *Handler) listLinks(c *call) error { return c.reply(api.Links{Links: h.visibleLinks(c)}) }

// visibleLinks returns the links whose backlog the caller may see.
func (h *Handler) visibleLinks(c *call) []link.Status {
	links := []link.Status{}
	if h.options.Links != nil {
		links = append(links, h.options.Links()...)
	}
	return slices.DeleteFunc(links, func(l link.Status) bool { return !h.sees(c, core.QueueAddress("link:"+l.Name)) })
}
