package cli

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
)

type purgeFlags struct {
	selector      string
	keepDead, yes bool
}

func purgeCommand() *cobra.Command {
	var f purgeFlags
	cmd := &cobra.Command{
		Use:   "purge QUEUE|topic:FILTER",
		Short: "Empty a queue, or clear a topic's retained messages and history",
		Long: `Empty a queue, or clear a topic's retained messages and history.

Messages that are already on the wire stay with their consumers.
The dead letters that came from the queue are deleted too, unless you keep them or give a selector.`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.selector, "selector", "", selectorUsage)
	flags.BoolVar(&f.keepDead, "keep-dead", false, "keep the dead letters that came from the queue")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask first")
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		on := api.ParseAddress(args[0], core.QueueAddress)
		if on.Queue {
			return r.purgeQueue(on, f)
		}
		return r.purgeTopic(on, f)
	}).completeQueues
	return cmd
}

func (r *remote) purgeQueue(on core.Address, f purgeFlags) error {
	err := r.confirm(f.yes, func() (string, error) {
		var q api.Queue
		err := r.get(resource(on, nil), &q)
		what := counted(q.Ready+q.Delayed, "message")
		if f.selector != "" {
			what = fmt.Sprintf("those of %s that match %s", what, f.selector)
		}
		if f.keepDead || f.selector != "" {
			return fmt.Sprintf("Purge %s from %s?", what, on.Name), err
		}
		return fmt.Sprintf("Purge %s from %s, and its dead letters?", what, on.Name), err
	})
	if err != nil {
		return err
	}
	var report api.QueuePurge
	query := url.Values{"selector": {f.selector}, "keep_dead": {strconv.FormatBool(f.keepDead)}}
	if err := r.call(http.MethodPost, resource(on, query, "purge"), nil, &report); err != nil {
		return err
	}
	text := fmt.Sprintf("Purged %s from %s", counted(report.Purged, "message"), on.Name)
	if report.DeadPurged > 0 {
		text += ", and " + counted(report.DeadPurged, "dead letter")
	}
	if report.Unacked > 0 {
		text += fmt.Sprintf("; left %s on the wire", counted(report.Unacked, "message"))
	}
	return r.say(report, "%s.", text)
}

func (r *remote) purgeTopic(on core.Address, f purgeFlags) error {
	if f.selector != "" || f.keepDead {
		return usagef("--selector and --keep-dead are for queues")
	}
	err := r.confirm(f.yes, func() (string, error) {
		return fmt.Sprintf("Clear the retained messages and the history of %s?", on.Name), nil
	})
	if err != nil {
		return err
	}
	var report api.TopicPurge
	if err := r.call(http.MethodPost, resource(on, nil, "purge"), nil, &report); err != nil {
		return err
	}
	return r.say(report, "Purged %s from %s.", counted(report.Purged, "message"), on.Name)
}

func redriveCommand() *cobra.Command {
	var selector, to string
	cmd := &cobra.Command{
		Use:   "redrive DEADSTORE",
		Short: "Put dead letters back on the queues that they came from",
		Long: `Put the dead letters in a queue back on the queues that they came from, with a fresh TTL and delivery count.

A redrive stops at a queue that is full, and leaves the letters that nothing would receive. It then fails, and says how far it got.`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&selector, "selector", "", selectorUsage)
	cmd.Flags().StringVar(&to, "to", "", "send them to this `QUEUE`, or to topic:NAME, instead")
	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		name, err := queueArgument(args[0])
		if err != nil {
			return err
		}
		var report api.Redrive
		path := api.Path(url.Values{"selector": {selector}, "to": {to}}, "queues", name, "redrive")
		if err := r.call(http.MethodPost, path, nil, &report); err != nil {
			return err
		}
		return r.say(report, "Redrove %s from %s.", counted(report.Redriven, "dead letter"), name)
	}).completeQueues
	return cmd
}
