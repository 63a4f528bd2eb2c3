package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"bridge/internal/importer/mosquitto"
)

func importBrokerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Translate another broker's configuration and data",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usagef("name the broker to import from; see '%s --help'", cmd.CommandPath())
		},
	}
	cmd.AddCommand(importMosquittoCommand(), importRabbitMQCommand())
	return cmd
}

func importMosquittoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mosquitto FILE",
		Short: "Translate mosquitto.conf, and load mosquitto.db",
		Long: "Print the configuration that serves the clients of the Mosquitto whose mosquitto.conf is FILE. It holds their password hashes.\n" +
			"Each line that does not carry over is named on standard error. Mosquitto's files are only read.",
		Args: cobra.ExactArgs(1),
	}
	dataDir := cmd.Flags().String("data-dir", "", "also load the stopped Mosquitto's retained messages and sessions into this empty `DIR`")
	_ = cmd.MarkFlagDirname("data-dir") // fails only for an unknown flag
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		im, err := mosquitto.Read(args[0])
		if err != nil {
			return err
		}
		var loaded mosquitto.Loaded
		_, mistakes := im.Check()
		if *dataDir != "" && mistakes == nil {
			if loaded, err = im.Load(cmd.Context(), *dataDir); err != nil {
				return err
			}
		}
		for _, note := range im.Notes() {
			fmt.Fprintln(cmd.ErrOrStderr(), printable(note.String()))
		}
		if _, err := cmd.OutOrStdout().Write(im.YAML()); err != nil {
			return err
		}
		if mistakes != nil {
			return fmt.Errorf("the broker would not start on this configuration, and no data was loaded:\n%s", printableLines(mistakes.Error()))
		}
		if *dataDir != "" {
			fmt.Fprintf(cmd.ErrOrStderr(), "Loaded %s, and %s with %s and %s. %s had expired.\n",
				counted(loaded.Retained, "retained message"), counted(loaded.Sessions, "session"),
				counted(loaded.Subscriptions, "subscription"), counted(loaded.Messages, "waiting message"), grouped(loaded.Expired))
		}
		return nil
	}
	return cmd
}
