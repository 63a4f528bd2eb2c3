package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func rolesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "roles",
		Short: "List the roles that users can be given",
		Long:  "List the roles that users can be given. To change a role, edit the configuration and reload.",
		Args:  cobra.NoArgs,
	}
	newRemote(cmd, func(r *remote, _ []string) error {
		var answer api.Roles
		if err := r.get(api.Path(nil, "roles"), &answer); err != nil {
			return err
		}
		return r.print(answer, func(w io.Writer) { writeRoles(w, answer.Roles) })
	})
	return cmd
}

func writeRoles(w io.Writer, roles []api.Role) {
	if len(roles) == 0 {
		fmt.Fprintln(w, "No roles.")
		return
	}
	t := newTable("NAME", ">USERS", "ADMIN", "ALLOW", "DENY")
	for _, role := range roles {
		admin := "-"
		if role.Admin {
			admin = "yes"
		}
		t.add(role.Name, strconv.Itoa(role.Users), admin, formatGrants(role.Allow), formatGrants(role.Deny))
	}
	t.write(w)
}

// formatGrants writes them as --allow takes them.
func formatGrants(grants []api.Grant) string {
	var words []string
	for _, g := range grants {
		actions := strings.Join(g.Actions, ",")
		for _, topic := range g.Topic {
			words = append(words, actions+"=topic:"+topic)
		}
		for _, queue := range g.Queue {
			words = append(words, actions+"=queue:"+queue)
		}
	}
	return cmp.Or(strings.Join(words, " "), "-")
}
