package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func rolesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "roles",
		Short: "List, add, change and remove roles",
		Long:  "List the roles of the configuration and of the store. Only stored ones can be changed from here.",
		Args:  cobra.NoArgs,
	}
	newRemote(cmd, func(r *remote, _ []string) error {
		answer, err := r.roles()
		if err != nil {
			return err
		}
		return r.print(answer, func(w io.Writer) { writeRoles(w, answer.Roles) })
	})
	cmd.AddCommand(addRoleCommand(), setRoleCommand(), removeRoleCommand())
	return cmd
}

func (r *remote) roles() (answer api.Roles, err error) {
	err = r.get(api.Path(nil, "roles"), &answer)
	return answer, err
}

func writeRoles(w io.Writer, roles []api.Role) {
	if len(roles) == 0 {
		fmt.Fprintln(w, "No roles.")
		return
	}
	t := newTable("NAME", "FROM", ">USERS", "ADMIN", "ALLOW", "DENY")
	for _, role := range roles {
		t.add(role.Name, definedIn(role.Stored), strconv.Itoa(role.Users), adminMark(role.Admin), formatGrants(role.Allow), formatGrants(role.Deny))
	}
	t.write(w)
}

func keysOfRole(role api.Role) rightsKeys {
	return rightsKeys{Admin: role.Admin, Allow: role.Allow, Deny: role.Deny, MaxConnections: role.MaxConnections, MaxRate: role.MaxRate}
}

func addRoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "add NAME",
		Short:   "Store a new role",
		Long:    "Store a new role, for stored users, tokens and the hook to name.",
		Example: "  roles add sensor --allow 'publish=topic:sensors/{user}/#' --max-rate 10/s",
		Args:    cobra.ExactArgs(1),
	}
	applyRights := rightsFlags(cmd)
	newRemote(cmd, func(r *remote, args []string) error {
		var keys rightsKeys
		if err := applyRights(&keys); err != nil {
			return err
		}
		return r.storeRole(api.Path(url.Values{"new": {"true"}}, "roles", args[0]), keys)
	})
	return cmd
}

func setRoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a stored role",
		Long: `Change the given keys of a stored role, and keep the others. Connected clients follow at once.

--allow and --deny each replace the whole list, and "none" empties it.`,
		Example: "  roles set sensor --max-rate 20/s --deny none",
		Args:    cobra.ExactArgs(1),
	}
	applyRights := rightsFlags(cmd)
	newRemote(cmd, func(r *remote, args []string) error {
		all, err := r.roles()
		if err != nil {
			return err
		}
		i := slices.IndexFunc(all.Roles, func(role api.Role) bool { return role.Name == args[0] })
		if i < 0 {
			return fmt.Errorf("there is no role %q", args[0])
		}
		keys := keysOfRole(all.Roles[i])
		if err := applyRights(&keys); err != nil {
			return err
		}
		return r.storeRole(api.Path(nil, "roles", args[0]), keys)
	})
	return cmd
}

func (r *remote) storeRole(path string, keys rightsKeys) error {
	var change api.RoleChange
	if err := r.call(http.MethodPut, path, keys, &change); err != nil {
		return err
	}
	r.printWarnings(change.Warnings)
	return r.say(change, "Stored role %s, held by %s.", change.Name, counted(int64(change.Users), "listed user"))
}

func removeRoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a stored role",
		Long:  "Remove a stored role. If users have it, a terminal is asked first, and a script needs --yes.",
		Args:  cobra.ExactArgs(1),
	}
	yes := cmd.Flags().BoolP("yes", "y", false, "remove it even if users have it")
	newRemote(cmd, func(r *remote, args []string) error { return r.removeRole(args[0], *yes) })
	return cmd
}

func (r *remote) removeRole(name string, yes bool) error {
	var removal api.RoleRemoval
	if err := r.call(http.MethodDelete, api.Path(withDryRun(url.Values{}, true), "roles", name), nil, &removal); err != nil {
		return err
	}
	if removal.Users > 0 && !yes {
		loss := fmt.Sprintf("%s would lose what role %s allows and denies", counted(removal.Users, "user"), name)
		if _, interactive := terminalOf(r.cmd.InOrStdin()); !interactive {
			return fmt.Errorf("%s; give --yes to remove it", loss)
		}
		if err := r.confirm(false, func() (string, error) { return loss + ". Remove it?", nil }); err != nil {
			return err
		}
	}
	query := url.Values{"limit": {strconv.FormatInt(removal.Users, 10)}}
	if err := r.call(http.MethodDelete, api.Path(query, "roles", name), nil, &removal); err != nil {
		return err
	}
	return r.say(removal, "Removed role %s from %s.", name, counted(removal.Users, "user"))
}
