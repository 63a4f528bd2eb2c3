package cli

import (
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

// transferFlags are those of move and redrive.
type transferFlags struct {
	selector, to string
	limit        uint64
	dryRun       bool
}

func (f *transferFlags) addTo(cmd *cobra.Command, toUsage string) {
	flags := cmd.Flags()
	flags.StringVar(&f.selector, "selector", "", selectorUsage)
	flags.StringVar(&f.to, "to", "", toUsage)
	flags.Uint64VarP(&f.limit, "limit", "n", 0, "take at most `N`, oldest first (default all)")
	flags.BoolVar(&f.dryRun, "dry-run", false, dryRunUsage)
}

// transfer calls the route of that name for the queue in argument, and returns the queue's name.
func (r *remote) transfer(route, argument string, f transferFlags, report any) (string, error) {
	name, err := queueArgument(argument)
	if err != nil {
		return "", err
	}
	query := url.Values{"selector": {f.selector}, "to": {f.to}}
	if r.cmd.Flags().Changed("limit") {
		query.Set("limit", strconv.FormatUint(f.limit, 10))
	}
	return name, r.call(http.MethodPost, api.Path(withDryRun(query, f.dryRun), "queues", name, route), nil, report)
}

func redriveCommand() *cobra.Command {
	var f transferFlags
	cmd := &cobra.Command{
		Use:   "redrive DEADSTORE",
		Short: "Put dead letters back on the queues that they came from",
		Long: `Put the dead letters in a queue back on the queues that they came from, with a fresh TTL and delivery count.
Other messages stay; move takes those.

A redrive stops at a queue that is full, and leaves the letters that nothing would receive. It then fails, and says how far it got.`,
		Args: cobra.ExactArgs(1),
	}
	f.addTo(cmd, "send them to this `QUEUE`, or to topic:NAME, instead")
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		var report api.Redrive
		name, err := r.transfer("redrive", args[0], f, &report)
		if err != nil {
			return err
		}
		return r.say(report, "%s %s from %s.", tense(f.dryRun, "Would redrive", "Redrove"), counted(report.Redriven, "dead letter"), name)
	}).completeQueues
	return cmd
}

func moveCommand() *cobra.Command {
	var f transferFlags
	cmd := &cobra.Command{
		Use:   "move QUEUE --to QUEUE",
		Short: "Move the messages that wait in a queue to another",
		Long: `Move the messages that wait in a queue to another, in order. Those that are with consumers stay there.

A move displaces nothing. It stops at a queue that is full, fails, and says how far it got.`,
		Args: cobra.ExactArgs(1),
	}
	f.addTo(cmd, "the `QUEUE` to move them to, or topic:NAME")
	_ = cmd.MarkFlagRequired("to") // it exists
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		var report api.Move
		name, err := r.transfer("move", args[0], f, &report)
		if err != nil {
			return err
		}
		return r.say(report, "%s %s from %s to %s.", tense(f.dryRun, "Would move", "Moved"), counted(report.Moved, "message"), name, f.to)
	}).completeQueues
	return cmd
}
