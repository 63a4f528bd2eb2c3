package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List what needs attention",
		Long:  "List what needs attention: nodes, blocked publishers, limits, links, certificates, dead letters and growing queues.",
		Args:  cobra.NoArgs,
	}
	newRemote(cmd, func(r *remote, _ []string) error {
		var answer api.Attention
		if err := r.get(api.Path(nil, "attention"), &answer); err != nil {
			return err
		}
		return r.print(answer, func(w io.Writer) { writeConcerns(w, answer.Concerns) })
	})
	return cmd
}

func writeConcerns(w io.Writer, concerns []api.Concern) {
	if len(concerns) == 0 {
		fmt.Fprintln(w, "Nothing needs attention.")
		return
	}
	t := newTable("LEVEL", "KIND", "WHAT")
	for _, c := range concerns {
		level := "warning"
		if c.Urgent {
			level = "URGENT"
		}
		t.add(level, c.Kind, c.Text)
	}
	t.write(w)
}
