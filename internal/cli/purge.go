package cli

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
)

const dryRunUsage = "only say what it would do"

type purgeFlags struct {
	selector              string
	keepDead, dryRun, yes bool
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
	flags.BoolVar(&f.dryRun, "dry-run", false, dryRunUsage)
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
	var report api.QueuePurge
	query := url.Values{"selector": {f.selector}, "keep_dead": {strconv.FormatBool(f.keepDead)}}
	describe := func(verb string) string {
		text := fmt.Sprintf("%s %s from %s", verb, counted(report.Purged, "message"), on.Name)
		if report.DeadPurged > 0 {
			text += ", and " + counted(report.DeadPurged, "dead letter")
		}
		return text
	}
	err := r.confirm(f.yes || f.dryRun, func() (string, error) {
		err := r.countPurge(on, query, &report)
		query.Set("limit", strconv.FormatInt(report.Purged, 10))
		query.Set("dead_limit", strconv.FormatInt(report.DeadPurged, 10))
		return describe("Purge") + "?", err
	})
	if err != nil {
		return err
	}
	if err := r.call(http.MethodPost, resource(on, withDryRun(query, f.dryRun), "purge"), nil, &report); err != nil {
		return err
	}
	text := describe(tense(f.dryRun, "Would purge", "Purged"))
	if report.Unacked > 0 {
		text += fmt.Sprintf("; %s %s on the wire", tense(f.dryRun, "would leave", "left"), counted(report.Unacked, "message"))
	}
	return r.say(report, "%s.", text)
}

// countPurge makes a dry run, and keeps query from reaching any message that is published after it.
func (r *remote) countPurge(on core.Address, query url.Values, report any) error {
	var now struct {
		LastID string `json:"last_id"`
	}
	if err := r.get(resource(on, nil), &now); err != nil {
		return err
	}
	query.Set("up_to", now.LastID)
	return r.call(http.MethodPost, resource(on, withDryRun(query, true), "purge"), nil, report)
}

// withDryRun returns a copy of query that asks for a dry run, or else query.
func withDryRun(query url.Values, dryRun bool) url.Values {
	if dryRun {
		query = maps.Clone(query)
		query.Set("dry_run", "true")
	}
	return query
}

func tense(dryRun bool, would, did string) string {
	if dryRun {
		return would
	}
	return did
}

func (r *remote) purgeTopic(on core.Address, f purgeFlags) error {
	if f.selector != "" || f.keepDead {
		return usagef("--selector and --keep-dead are for queues")
	}
	var report api.TopicPurge
	query := url.Values{}
	err := r.confirm(f.yes || f.dryRun, func() (string, error) {
		err := r.countPurge(on, query, &report)
		return fmt.Sprintf("Clear the retained messages and the history of %s, %s in all?", on.Name, counted(report.Purged, "message")), err
	})
	if err != nil {
		return err
	}
	if err := r.call(http.MethodPost, resource(on, withDryRun(query, f.dryRun), "purge"), nil, &report); err != nil {
		return err
	}
	return r.say(report, "%s %s from %s.", tense(f.dryRun, "Would purge", "Purged"), counted(report.Purged, "message"), on.Name)
}
