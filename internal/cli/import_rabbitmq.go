package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"bridge/internal/importer/rabbitmq"
)

func importRabbitMQCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rabbitmq FILE",
		Short: "Translate RabbitMQ's definitions.json",
		Long: "Print the configuration for the users, permissions and policies in FILE, which rabbitmqctl export_definitions has written.\n" +
			"It holds their password hashes. All that does not carry over is named on standard error. The file holds no messages; a link can fetch those.",
		Args: cobra.ExactArgs(1),
	}
	dataDir := cmd.Flags().String("data-dir", "", "also store the exchanges, queues and bindings in this empty `DIR`")
	_ = cmd.MarkFlagDirname("data-dir") // fails only for an unknown flag
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		im, err := rabbitmq.Read(args[0])
		if err != nil {
			return err
		}
		_, mistakes := im.Check()
		if *dataDir != "" && mistakes == nil {
			if err := im.Load(cmd.Context(), *dataDir); err != nil {
				return err
			}
		}
		for _, note := range im.Notes() {
			fmt.Fprintln(cmd.ErrOrStderr(), printable(args[0]+": "+note))
		}
		if _, err := cmd.OutOrStdout().Write(im.YAML()); err != nil {
			return err
		}
		if mistakes != nil {
			return fmt.Errorf("the broker would not start on this configuration, and nothing was stored:\n%s", printableLines(mistakes.Error()))
		}
		exchanges, queues, bindings := im.Stored()
		stored := fmt.Sprintf("%s, %s and %s", counted(exchanges, "exchange"), counted(queues, "queue"), counted(bindings, "binding"))
		if *dataDir != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "Stored %s.\n", stored)
		} else if exchanges+queues+bindings > 0 {
			fmt.Fprintf(cmd.ErrOrStderr(), "%s are left out: give --data-dir to store them.\n", stored)
		}
		return nil
	}
	return cmd
}
