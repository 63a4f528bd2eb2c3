package cli

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func reloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the broker apply its configuration file, all of it or nothing",
		Args:  cobra.NoArgs,
	}
	pid := cmd.Flags().Int("pid", 0, "on Linux, ask the broker with this process `ID` directly: as root or as its user, with no login")
	newRemote(cmd, func(r *remote, _ []string) (err error) {
		var report api.Reload
		if cmd.Flags().Changed("pid") {
			report, err = reloadProcess(cmd.Context(), *pid)
		} else {
			err = r.call(http.MethodPost, api.Path(nil, "reload"), nil, &report)
		}
		if err != nil {
			return err
		}
		return r.print(report, func(w io.Writer) {
			if len(report.Changed) == 0 {
				fmt.Fprintln(w, "Reloaded; nothing changed.")
			} else {
				fmt.Fprintln(w, "Reloaded. Changed:", printable(strings.Join(report.Changed, ", ")))
			}
			if len(report.NeedsRestart) > 0 {
				fmt.Fprintln(w, "Needs a restart:", printable(strings.Join(report.NeedsRestart, ", ")))
			}
		})
	})
	cmd.MarkFlagsMutuallyExclusive("pid", "server")
	return cmd
}
