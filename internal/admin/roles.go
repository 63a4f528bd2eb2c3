package admin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/auth"
	"bridge/internal/config"
)

func (h *Handler) listRoles(c *call) error {
	holders := h.listedHolders()
	answer := api.Roles{Roles: []api.Role{}}
	for _, role := range h.options.Access.Roles() {
		answer.Roles = append(answer.Roles, showRole(role, len(holders[role.Name])))
	}
	return c.reply(answer)
}

// listedHolders returns, for each role, the set of listed users that have it.
func (h *Handler) listedHolders() map[string]map[string]bool {
	holders := map[string]map[string]bool{}
	for _, u := range h.options.Access.List() {
		for _, role := range u.Roles {
			if holders[role] == nil {
				holders[role] = map[string]bool{}
			}
			holders[role][u.Name] = true
		}
	}
	return holders
}

func (h *Handler) putRole(c *call) error {
	onlyNew, err := c.flag("new")
	if err != nil {
		return err
	}
	text, err := c.body(userBytes)
	if err = errors.Join(err, c.onlyParameters("new")); err != nil {
		return err
	}
	rights, warnings, err := config.ParseRole(c.name, asYAML(text))
	if err != nil {
		return fmt.Errorf("%w role: %w", core.ErrInvalid, err)
	}
	h.usersMu.Lock()
	defer h.usersMu.Unlock()
	record, err := h.options.Access.RoleRecord(c.name, rights)
	if err != nil {
		return err
	}
	if onlyNew && h.options.Access.CheckStoredRole(c.name) == nil {
		return conflict("role %q exists already", c.name)
	}
	if err := h.broker.Operator().StoreUser(c.r.Context(), operator.RolePrefix+c.name, record); err != nil {
		return err
	}
	stored := showRole(auth.Role{Name: c.name, Rights: rights, Stored: true}, len(h.listedHolders()[c.name]))
	return c.reply(api.RoleChange{Role: stored, Warnings: warnings})
}

// removeRole takes a role from no more users than the caller has agreed to, since they lose its denies too.
func (h *Handler) removeRole(c *call) error {
	var limit uint64
	var errs [3]error
	errs[0] = c.only("limit", "dry_run")
	limit, errs[1] = c.number("limit")
	c.dryRun, errs[2] = c.flag("dry_run")
	if err := cmp.Or(errs[:]...); err != nil {
		return err
	}
	h.usersMu.Lock()
	defer h.usersMu.Unlock()
	if err := h.options.Access.CheckStoredRole(c.name); err != nil {
		return err
	}
	removal := api.RoleRemoval{Users: h.usersLosing(c.name)}
	if c.dryRun {
		return c.reply(removal)
	}
	if uint64(removal.Users) > limit {
		return conflict("%s would lose role %q, but the limit of this request is %d", counted(removal.Users, "user"), c.name, limit)
	}
	if err := h.broker.Operator().StoreUser(c.r.Context(), operator.RolePrefix+c.name, nil); err != nil {
		return err
	}
	return c.reply(removal)
}

// usersLosing counts the listed users of a stored role, and the connected ones that a token or the hook gave it to.
func (h *Handler) usersLosing(role string) int64 {
	if h.options.Access.RoleInFile(role) {
		return 0
	}
	users := h.listedHolders()[role]
	if users == nil {
		users = map[string]bool{}
	}
	for _, client := range h.broker.Operator().Clients() {
		if slices.Contains(strings.Fields(client.Identity.Roles), role) {
			users[client.Identity.Name] = true
		}
	}
	return int64(len(users))
}

func showRole(r auth.Role, users int) api.Role {
	shown := showUser(auth.Listed{User: auth.User{Rights: r.Rights}})
	return api.Role{
		Name: r.Name, Stored: r.Stored, Users: users, Admin: shown.Admin, Allow: shown.Allow, Deny: shown.Deny,
		MaxConnections: shown.MaxConnections, MaxRate: shown.MaxRate,
	}
}
