package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"bridge/core"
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
	protocol := strings.ToLower(c.query.Get("protocol"))
	clients := slices.DeleteFunc(h.broker.Operator().Clients(), func(s core.ClientStatus) bool {
		wanted := (protocol == "" || protocol == s.Protocol) && (s.Blocked || !onlyBlocked)
		return !c.seesClientsOf(s.Identity.Name) || !wanted || !c.finds(s.Name, s.Identity.Name, s.Remote, s.Protocol)
	})
	slices.SortFunc(clients, func(a, b core.ClientStatus) int { return cmp.Compare(a.ID, b.ID) })
	page, more := pageOf(clients, limit, func(s core.ClientStatus) bool { return s.ID > after })

	answer := api.ClientPage{Clients: make([]api.Connection, len(page)), Total: len(clients)}
	for i, s := range page {
		answer.Clients[i] = connectionOf(s)
	}
	if more {
		answer.Next = answer.Clients[len(page)-1].ID
	}
	return c.reply(answer)
}

func (c *call) seesClientsOf(user string) bool {
	return c.admin || c.user.Name != "" && user == c.user.Name
}

func connectionOf(s core.ClientStatus) api.Connection {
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
