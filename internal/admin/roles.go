package admin

import (
	"maps"
	"slices"

	"bridge/internal/admin/api"
	"bridge/internal/auth"
)

func (h *Handler) listRoles(c *call) error {
	holders := map[string]int{}
	for _, u := range h.options.Access.List() {
		for _, role := range u.Roles {
			holders[role]++
		}
	}
	roles := h.options.Access.Roles()
	answer := api.Roles{Roles: []api.Role{}}
	for _, name := range slices.Sorted(maps.Keys(roles)) {
		shown := showUser(auth.Listed{User: auth.User{Rights: *roles[name]}})
		answer.Roles = append(answer.Roles, api.Role{
			Name: name, Users: holders[name], Admin: shown.Admin, Allow: shown.Allow, Deny: shown.Deny,
			MaxConnections: shown.MaxConnections, MaxRate: shown.MaxRate,
		})
	}
	return c.reply(answer)
}
