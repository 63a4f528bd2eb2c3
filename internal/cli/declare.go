package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bridge/core"
	"bridge/internal/admin/api"
)

func declareCommand() *cobra.Command {
	var rule api.Rule
	var deadIfNoConsumers, dryRun, yes bool
	cmd := &cobra.Command{
		Use:   "declare QUEUE|topic:FILTER",
		Short: "Create a queue, or set the rule of a queue or a topic",
		Long: `Create a queue, or set the rule of a queue or a topic.

The flags are a rule's keys, with values as in the configuration file; none lifts a limit.
The rule is kept across restarts, wins over the file, and replaces what was declared before.`,
		Args: cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	// The file's spelling, max_messages, works too.
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	flags.StringVar(&rule.TTL, "ttl", "", "expire messages after `DURATION`, such as 90s or 7d")
	flags.StringVar(&rule.MaxMessages, "max-messages", "", "hold at most `N` messages")
	flags.StringVar(&rule.MaxBytes, "max-bytes", "", "hold at most `SIZE`, such as 200mb")
	flags.StringVar(&rule.WhenFull, "when-full", "", "`WHAT` to do when full: block, reject or drop_oldest")
	flags.StringVar(&rule.DeadStore, "dead-store", "", "`WHERE` dead letters go: queue:NAME, topic:NAME or none")
	flags.StringVar(&rule.MaxDeliveries, "max-deliveries", "", "give up on a message after `N` deliveries")
	flags.StringVar(&rule.Retry.Delay, "retry-delay", "", "wait `DURATION` before the first redelivery")
	flags.Float64Var(&rule.Retry.Factor, "retry-factor", 0, "wait `N` times longer before each further one")
	flags.StringVar(&rule.Retry.Max, "retry-max", "", "never wait longer than `DURATION`")
	flags.StringVar(&rule.Router, "router", "", "`HOW` to pick a consumer: round_robin or exclusive")
	flags.StringVar(&rule.History, "history", "", "keep the last `N` messages of each topic")
	flags.StringVar(&rule.ExpectEvery, "expect-every", "", "report a topic that has had no message for `DURATION`")
	flags.BoolVar(&deadIfNoConsumers, "dead-if-no-consumers", false, "dead-store a topic's message if nobody is subscribed")
	flags.BoolVar(&dryRun, "dry-run", false, "only say how many waiting messages the rule would displace")
	flags.BoolVarP(&yes, "yes", "y", false, "do not ask first if it displaces any")

	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		if flags.Changed("retry-factor") && rule.Retry.Factor == 0 { // which the request would leave out
			return usagef("--retry-factor must be 1 or more")
		}
		if flags.Changed("dead-if-no-consumers") {
			rule.DeadIfNoConsumers = &deadIfNoConsumers
		}
		on := api.ParseAddress(args[0], core.QueueAddress)
		if dryRun {
			effect, err := r.effectOf(on, rule)
			if err != nil {
				return err
			}
			return r.say(effect, "The rule would displace %s.", counted(effect.Displaced, "message"))
		}
		return r.declare(on, rule, yes)
	}).completeQueues
	return cmd
}

func (r *remote) effectOf(on core.Address, rule api.Rule) (effect api.RuleEffect, err error) {
	err = r.call(http.MethodPut, resource(on, withDryRun(url.Values{}, true)), rule, &effect)
	return effect, err
}

// declare sets a rule, and prints what holds then. It asks first if that costs messages.
func (r *remote) declare(on core.Address, rule api.Rule, yes bool) error {
	query := url.Values{}
	err := r.confirm(yes, func() (string, error) {
		effect, err := r.effectOf(on, rule)
		query.Set("limit", strconv.FormatInt(effect.Displaced, 10))
		if effect.Displaced == 0 {
			return "", err
		}
		return fmt.Sprintf("This rule displaces %s. Declare it?", counted(effect.Displaced, "waiting message")), err
	})
	if err != nil {
		return err
	}
	var queue api.QueueDetail
	var topic api.Topic
	answer, terms := any(&topic), &topic.Terms
	if on.Queue {
		answer, terms = &queue, &queue.Terms
	}
	if err := r.call(http.MethodPut, resource(on, query), rule, answer); err != nil {
		return err
	}
	return r.print(answer, func(w io.Writer) {
		fmt.Fprintf(w, "Declared %s.\n\n", printable(on.String()))
		t, sources := newTable("KEY", "VALUE", "FROM"), map[string]string{}
		for _, key := range keysOf(terms.Declared) {
			sources[key.Name] = "declared"
		}
		for _, key := range policyKeys(*terms, sources, "file or default") {
			t.add(key.Name, key.Value, key.Source)
		}
		t.write(w)
	})
}

// keysOf returns the keys that a rule sets, with their values as the file writes them.
func keysOf(r api.Rule) []fact {
	retry, deadIfNoConsumers := r.Retry.Delay, ""
	if retry != "" && retry != "none" {
		retry = fmt.Sprintf("{delay: %s, factor: %g, max: %s}", retry, r.Retry.Factor, r.Retry.Max)
	}
	if r.DeadIfNoConsumers != nil {
		deadIfNoConsumers = strconv.FormatBool(*r.DeadIfNoConsumers)
	}
	var keys []fact
	for _, key := range [][2]string{
		{"ttl", r.TTL}, {"max_messages", r.MaxMessages}, {"max_bytes", r.MaxBytes}, {"when_full", r.WhenFull},
		{"dead_store", r.DeadStore}, {"max_deliveries", r.MaxDeliveries}, {"retry", retry}, {"router", r.Router},
		{"history", r.History}, {"dead_if_no_consumers", deadIfNoConsumers}, {"expect_every", r.ExpectEvery},
	} {
		if key[1] != "" {
			keys = append(keys, fact{Name: key[0], Value: key[1]})
		}
	}
	return keys
}

// These are listed with a policy's keys. No rule can set them, so they do not look like keys.
const (
	failedMessages   = "failed messages"
	immediateRetries = "retries at once"
)

// policyKeys returns the keys of a policy, each with its source, or with otherwise if it has none.
func policyKeys(terms api.Terms, sources map[string]string, otherwise string) []fact {
	policy := terms.Policy
	policy.Retry.Delay = cmp.Or(policy.Retry.Delay, "none")
	keys := keysOf(policy)
	for i, key := range keys {
		keys[i].Source = cmp.Or(sources[key.Name], otherwise)
	}
	if terms.ImmediateRetries > 0 {
		keys = append(keys, fact{immediateRetries, strconv.Itoa(terms.ImmediateRetries), "default"})
	}
	if terms.FailureStore != policy.DeadStore {
		keys = append(keys, fact{failedMessages, terms.FailureStore, "default"})
	}
	return keys
}
