package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func clientCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "client NAME",
		Short: "Show one client's filters, backlogs, refusals and last disconnect",
		Long:  "Show all that is known about the client with a name, or the connection with an ID. It need not be connected.",
		Args:  cobra.ExactArgs(1),
	}
	newRemote(cmd, func(r *remote, args []string) error {
		var detail api.ClientDetail
		if err := r.get(api.Path(nil, "clients", args[0]), &detail); err != nil {
			return err
		}
		return r.print(detail, func(w io.Writer) { writeClient(w, detail) })
	})
	return cmd
}

func writeClient(w io.Writer, detail api.ClientDetail) {
	line := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%-17s%s\n", label, printable(fmt.Sprintf(format, args...)))
	}
	filters := func(all []string) { line("  Filters", "%s", cmp.Or(strings.Join(all, "  "), "none")) }
	if len(detail.Connections) == 0 {
		line("Connection", "none")
	}
	for _, c := range detail.Connections {
		line("Connection", "%s, over %s from %s for %s, user %s", c.ID, c.Protocol, c.Remote, age(c.Since), cmp.Or(c.User, "-"))
		filters(c.Filters)
		line("  Messages", "%s received, %s sent, %s unacked, %s dropped, %s refused",
			grouped(c.Received), grouped(c.Sent), grouped(c.Unacked), grouped(c.Dropped), grouped(c.Refused))
		if c.LastRefusal != "" {
			line("  Last refusal", "%s", c.LastRefusal)
		}
		if c.Blocked {
			line("  BLOCKED", "%s", c.BlockedBy)
		}
	}
	for _, b := range detail.Backlogs {
		line("Backlog", "%s: %s ready, %s unacked, %s", b.Name, grouped(b.Ready), grouped(b.Unacked), roundedSize(b.Bytes))
		filters(b.Filters)
	}
	for _, left := range detail.Disconnects {
		line("Last disconnect", "%s, over %s: %s", left.LastSeen.Local().Format(time.DateTime), left.Protocol, left.Reason)
		if left.Refused > 0 {
			line("  Refused", "%s, the last with: %s", counted(left.Refused, "message"), left.LastRefusal)
		}
	}
}
