package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func queuesCommand() *cobra.Command {
	var limit uint
	cmd := &cobra.Command{
		Use:   "queues [GLOB]",
		Short: "List queues and subscription backlogs",
		Args:  cobra.MaximumNArgs(1),
	}
	cmd.Flags().UintVarP(&limit, "limit", "n", 0, "list at most `N` (default all)")
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		all, query := api.QueuePage{Queues: []api.Queue{}}, url.Values{"match": args}
		next, err := pages(query, limit, func() (int, string, error) {
			var page api.QueuePage
			err := r.get(api.Path(query, "queues"), &page)
			all.Queues, all.Total = append(all.Queues, page.Queues...), page.Total
			return len(page.Queues), page.Next, err
		})
		if err != nil {
			return err
		}
		all.Next = next
		var stats api.Stats
		if err := r.get(api.Path(nil, "stats"), &stats); err != nil {
			return err
		}
		return r.print(all, func(w io.Writer) {
			writeQueues(w, all.Queues)
			writeWarnings(w, all.Queues, stats.LargeBacklogs)
		})
	}).completeQueues
	return cmd
}

func writeQueues(w io.Writer, queues []api.Queue) {
	if len(queues) == 0 {
		fmt.Fprintln(w, "No queues.")
		return
	}
	t := newTable("NAME", ">READY", ">DELAYED", ">UNACKED", ">SIZE", ">CONSUMERS", ">ENQUEUED", ">ACKED", ">PURGED", ">DEAD", ">DROPPED", ">FULL", ">OLDEST")
	for _, q := range queues {
		fill := "-"
		if q.Fill > 0 {
			fill = grouped(q.Fill) + "%"
		}
		t.add(q.Name, grouped(q.Ready), grouped(q.Delayed), grouped(q.Unacked), roundedSize(q.Bytes), grouped(q.Consumers),
			grouped(q.Enqueued), grouped(q.Acked), grouped(q.Purged), grouped(q.Dead), grouped(q.Dropped), fill, age(q.Oldest))
	}
	t.write(w)
}

// writeWarnings says which of the queues need an operator, and what for.
func writeWarnings(w io.Writer, queues []api.Queue, large []api.LargeBacklog) {
	for _, q := range queues {
		if q.Paused {
			fmt.Fprintf(w, "\n%s is paused, and delivers nothing until it is resumed.\n", printable(q.Name))
		}
		if q.Held > 0 {
			fmt.Fprintf(w, "\n%s holds %s, counted as delayed, until its dead store has room.\n", printable(q.Name), counted(q.Held, "failed message"))
		}
	}
	for _, backlog := range large {
		if !slices.ContainsFunc(queues, func(q api.Queue) bool { return q.Name == backlog.Name }) {
			continue
		}
		effect := "will hold its publishers back if it goes on growing"
		if backlog.Blocking {
			effect = "holds its publishers back"
		}
		fmt.Fprintf(w, "\n%s takes %s of the store, and %s. This would drop its oldest messages instead:\n  %s\n",
			printable(backlog.Name), roundedSize(backlog.Bytes), effect, printable(backlog.Rule))
	}
}

func deleteCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "delete QUEUE",
		Short: "Delete a queue or a backlog, with its messages",
		Long: "Delete a queue or a backlog, with its messages and what was declared for it. Its consumers are disconnected.\n" +
			"Deleting a backlog ends the session or the subscription that owns it.",
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		name, err := queueArgument(args[0])
		if err != nil {
			return err
		}
		query := url.Values{}
		err = r.confirm(yes, func() (string, error) {
			var q api.QueueDetail
			err := r.get(api.Path(nil, "queues", name), &q)
			depth := q.Ready + q.Delayed + q.Unacked
			query.Set("limit", strconv.FormatInt(depth, 10))
			question := fmt.Sprintf("Delete the queue %s, with %s and %s?", name, counted(depth, "message"), counted(q.Consumers, "consumer"))
			if len(q.Names) == 0 { // only a backlog has none
				question += " That ends the session or the subscription that owns it."
			}
			return question, err
		})
		if err != nil {
			return err
		}
		if err := r.call(http.MethodDelete, api.Path(query, "queues", name), nil, nil); err != nil {
			return err
		}
		return r.say(map[string]string{"deleted": name}, "Deleted the queue %s.", name)
	}).completeQueues
	return cmd
}

func pauseCommand() *cobra.Command {
	return pausing("Paused", &cobra.Command{
		Use:   "pause QUEUE",
		Short: "Stop a queue's deliveries, and keep its consumers connected",
		Long: `Stop a queue's deliveries until it is resumed, across restarts too.

It still takes messages, and they still expire. Its consumers stay connected, and can ack what they have.`,
	})
}

func resumeCommand() *cobra.Command {
	return pausing("Resumed", &cobra.Command{Use: "resume QUEUE", Short: "Let a paused queue deliver again"})
}

// pausing makes cmd call the route of its own name.
func pausing(did string, cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		name, err := queueArgument(args[0])
		if err != nil {
			return err
		}
		var q api.QueueDetail
		if err := r.call(http.MethodPost, api.Path(nil, "queues", name, cmd.Name()), nil, &q); err != nil {
			return err
		}
		return r.say(q, "%s %s.", did, name)
	}).completeQueues
	return cmd
}
