package cli

import (
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
)

const timeUsage = "`TIME`: how long ago, such as 1h, or a time in RFC 3339"

func replayCommand() *cobra.Command {
	var since, until, selector, to string
	cmd := &cobra.Command{
		Use:   "replay FILTER --since TIME --to queue:NAME",
		Short: "Copy a span of some topics' history into a queue",
		Long: `Copy a span of some topics' history into a queue, in publishing order. The history stays as it is.

Only topics whose rule has the key history keep one. A replay stops at a queue that is full. It then fails, and says how far it got.`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&since, "since", "", "begin at "+timeUsage)
	flags.StringVar(&until, "until", "", "end before this `TIME`, rather than now")
	flags.StringVar(&selector, "selector", "", selectorUsage)
	flags.StringVar(&to, "to", "", "the `QUEUE` to copy into, which is made if there is none")
	newRemote(cmd, func(r *remote, args []string) error {
		from, queue := api.ParseAddress(args[0], core.TopicAddress), api.ParseAddress(to, core.QueueAddress)
		switch {
		case from.Queue:
			return usagef("give a filter of topics; a queue has no history")
		case since == "":
			return usagef("give --since, such as --since 1h")
		case !queue.Queue || queue.Name == "":
			return usagef("give a queue with --to, such as --to queue:orders")
		}
		var report api.Replay
		query := url.Values{"since": {since}, "until": {until}, "selector": {selector}, "to": {queue.String()}}
		if err := r.call(http.MethodPost, resource(from, query, "replay"), nil, &report); err != nil {
			return err
		}
		return r.say(report, "Copied %s from %s to %s.", counted(report.Replayed, "message"), from.Name, queue.Name)
	})
	return cmd
}
