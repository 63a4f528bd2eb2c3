package admin

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/auth"
	"bridge/internal/config"
	"bridge/mapping"
)

const userBytes = 1 << 20

func (h *Handler) listUsers(c *call) error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	users := wholeList(h, c, func() []auth.Listed {
		return slices.DeleteFunc(h.options.Access.List(), func(u auth.Listed) bool { return !c.finds(u.Name) })
	})
	after := c.query.Get("after")
	page, more := pageOf(users, limit, func(u auth.Listed) bool { return u.Name > after })
	answer := api.UserPage{Users: make([]api.User, len(page)), Total: len(users)}
	for i, u := range page {
		answer.Users[i] = showUser(u)
	}
	if more {
		answer.Next = page[len(page)-1].Name
	}
	return c.reply(answer)
}

func (h *Handler) putUser(c *call) error {
	onlyNew, err := c.flag("new")
	if err != nil {
		return err
	}
	user, warnings, err := readUser(c, "new")
	if err != nil {
		return err
	}
	h.usersMu.Lock()
	defer h.usersMu.Unlock()
	if _, err := h.options.Access.Stored(c.name); err == nil && onlyNew {
		return fmt.Errorf("%w: user %q exists already", auth.ErrConflict, c.name)
	}
	return h.storeUserLocked(c, user, warnings)
}

func (h *Handler) setPassword(c *call) error {
	given, _, err := readUser(c)
	if err != nil {
		return err
	}
	onlyPassword := auth.User{Name: c.name, Password: given.Password, PasswordHash: given.PasswordHash}
	if given.Password+given.PasswordHash == "" || !reflect.DeepEqual(given, onlyPassword) {
		return fmt.Errorf("%w body: give password or password_hash, and no other key", core.ErrInvalid)
	}
	h.usersMu.Lock()
	defer h.usersMu.Unlock()
	user, err := h.options.Access.Stored(c.name)
	if err != nil {
		return err
	}
	user.Password, user.PasswordHash = given.Password, given.PasswordHash
	return h.storeUserLocked(c, user, nil)
}

func readUser(c *call, parameters ...string) (user auth.User, warnings []string, err error) {
	text, err := c.body(userBytes)
	if err = errors.Join(err, c.onlyParameters(parameters...)); err != nil {
		return user, nil, err
	}
	if user, warnings, err = config.ParseUser(c.name, asYAML(text)); err != nil {
		return user, nil, fmt.Errorf("%w user: %w", core.ErrInvalid, err)
	}
	return user, warnings, nil
}

func (h *Handler) storeUserLocked(c *call, user auth.User, warnings []string) error {
	record, err := h.options.Access.Record(user)
	if err != nil {
		return err
	}
	if err := h.broker.Operator().StoreUser(c.r.Context(), c.name, record); err != nil {
		return err
	}
	if user, err = h.options.Access.Stored(c.name); err != nil {
		return err
	}
	return c.reply(api.UserChange{User: showUser(auth.Listed{User: user, Stored: true}), Warnings: warnings})
}

func (h *Handler) removeUser(c *call) error {
	if err := c.only(); err != nil {
		return err
	}
	h.usersMu.Lock()
	defer h.usersMu.Unlock()
	if _, err := h.options.Access.Stored(c.name); err != nil {
		return err
	}
	if err := h.broker.Operator().StoreUser(c.r.Context(), c.name, nil); err != nil {
		return err
	}
	return c.done()
}

func showUser(u auth.Listed) api.User {
	shown := api.User{
		Name: u.Name, Stored: u.Stored, PasswordKind: u.PasswordKind(), Admin: u.Admin, Roles: append([]string{}, u.Roles...),
		JIDs: u.JIDs, Listeners: showListeners(u.Listeners), Allow: showGrants(u.Allow), Deny: showGrants(u.Deny),
	}
	if u.MaxConnections != nil {
		shown.MaxConnections = config.FormatCount(*u.MaxConnections)
	}
	if u.MaxRate != nil {
		shown.MaxRate = mapping.Rate{Lines: int(*u.MaxRate), Per: u.RatePeriod}.String()
	}
	return shown
}

func showGrants(grants []auth.Grant) []api.Grant {
	shown := make([]api.Grant, len(grants))
	for i, g := range grants {
		shown[i] = api.Grant{
			Topic: g.Topics, Queue: g.Queues, Listeners: showListeners(g.Listeners), Placeholders: string(g.Placeholders), Override: g.Override,
		}
		for _, action := range g.Actions {
			shown[i].Actions = append(shown[i].Actions, string(action))
		}
	}
	return shown
}

func showListeners(listeners auth.Listeners) []string {
	if listeners == nil {
		return nil
	}
	shown := make([]string, len(listeners))
	for i, l := range listeners {
		shown[i] = l.String()
	}
	return shown
}
