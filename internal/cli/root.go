// Package cli is the command line: it parses arguments, calls the broker or
// its admin listener, and prints the result for people or for scripts.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bridge/internal/config"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// The groups of commands in the help text.
const (
	groupLocal  = "local"
	groupRemote = "remote"
)

// A usageError is a mistake in the arguments.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run runs the command in args, which start with the program's path, and returns the exit status.
func Run(ctx context.Context, args []string, in io.Reader, out, errOut io.Writer) int {
	root := newRoot(strings.TrimSuffix(filepath.Base(args[0]), ".exe"))
	root.SetArgs(args[1:])
	root.SetIn(in)
	root.SetOut(out)
	root.SetErr(errOut)
	addCompletion(root)

	// Cobra's own errors have no type, so they are told by having come before the command began.
	began := false
	root.PersistentPreRunE = func(cmd *cobra.Command, args []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups(), refuseEmpty(cmd, args))
		began = err == nil
		return err
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	if mistakes, ok := errors.AsType[*config.Error](err); ok {
		fmt.Fprintln(errOut, mistakes) // each line starts with its file, for editors to jump to
		return exitUsage
	}
	fmt.Fprintf(errOut, "%s: %v\n", root.Name(), err)
	if !began {
		fmt.Fprintf(errOut, "See '%s --help'.\n", cmd.CommandPath())
		return exitUsage
	}
	if _, ok := errors.AsType[usageError](err); ok {
		return exitUsage
	}
	return exitFailed
}

// refuseEmpty refuses a value that is left out. It comes from a shell variable that is not set, and
// would be taken for the default: every message for --selector, and this machine's broker for --server.
func refuseEmpty(cmd *cobra.Command, args []string) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Value.Type() == "string" && strings.TrimSpace(f.Value.String()) == "" {
			err = fmt.Errorf("--%s is empty; give a value, or leave it out", f.Name)
		}
	})
	switch cmd.Name() {
	case cobra.ShellCompRequestCmd: // its last argument is what has been typed so far
		return nil
	case "pub": // a body may be anything
		args = args[:1]
	}
	for _, arg := range args {
		if slices.Contains([]string{"", "queue:", "topic:", "$queue/"}, arg) {
			return fmt.Errorf("the argument %q names nothing", arg)
		}
	}
	return err
}

// addCompletion adds cobra's command, but has it refuse an unknown shell: its help must not end up in a profile.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	if cmd, _, err := root.Find([]string{"completion"}); err == nil {
		cmd.RunE = func(*cobra.Command, []string) error { return usagef("name a shell: bash, zsh, fish or powershell") }
	}
}

// newRoot builds the commands under the name that the program was called by.
func newRoot(name string) *cobra.Command {
	root := runsBroker(&cobra.Command{
		Use:           name,
		Short:         "A message broker for MQTT, STOMP, AMQP, XMPP and HTTP",
		Version:       versionText(),
		SilenceErrors: true,
		SilenceUsage:  true,
	})
	root.SetVersionTemplate("{{.Name}} {{.Version}}\n")
	root.AddGroup(
		&cobra.Group{ID: groupLocal, Title: "Commands that need no running broker:"},
		&cobra.Group{ID: groupRemote, Title: "Commands that talk to the admin listener:"},
	)
	root.SetCompletionCommandGroupID(groupLocal)
	root.SetHelpCommandGroupID(groupLocal)
	addGroup(root, groupLocal, serveCommand(), checkCommand(), initCommand(), importBrokerCommand(), passwdCommand(), explainCommand(), verifyCommand(), benchCommand(), versionCommand())
	addGroup(root, groupRemote, remoteCommands()...)
	return root
}

func addGroup(root *cobra.Command, group string, commands ...*cobra.Command) {
	for _, cmd := range commands {
		cmd.GroupID = group
		root.AddCommand(cmd)
	}
}
