package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/spf13/cobra"
)

func healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Exit with status 0 if the broker is ready",
		Long: "Exit with status 0 if the broker is ready for clients, and otherwise say why not and exit with status 1.\n" +
			"It needs no login. In a cluster, it asks about the one node at --server.",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	r := connectionFlags(cmd)
	timeout := cmd.Flags().Duration("timeout", 5*time.Second, "give up after `DURATION`")
	cmd.RunE = func(*cobra.Command, []string) error {
		if *timeout <= 0 {
			return usagef("--timeout: write a duration such as 5s")
		}
		if err := r.prepare(); err != nil {
			return err
		}
		defer r.HTTP.CloseIdleConnections()
		r.User = "" // the check needs no login, so no password is sent
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		err := r.Call(ctx, http.MethodGet, "/readyz", nil, nil)
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("%s did not answer within %s", r.Server, *timeout)
		} else if err != nil {
			return forTerminal(err)
		}
		fmt.Fprintln(cmd.OutOrStdout(), "ready")
		return nil
	}
	return cmd
}
