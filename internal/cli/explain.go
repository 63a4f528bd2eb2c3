package cli

import (
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
	"bridge/mapping"
)

// An explanation is what the configuration says about one address.
type explanation struct {
	Address  core.Address `json:"address"`
	Names    []fact       `json:"names"`
	Rules    []fact       `json:"rules"`
	Routes   []fact       `json:"routes"`
	Settings []fact       `json:"settings"`
	Access   []fact       `json:"access,omitempty"`
	Message  []fact       `json:"message,omitempty"`
}

type fact struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Source string `json:"source,omitempty"`
}

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain NAME",
		Short: "Show a name in every protocol, and the rules that apply to it",
		Long: "Show a topic's or a queue's name in every protocol, and the rules of the file that apply to it.\n" +
			"NAME is topic:NAME, queue:NAME, or a name as any protocol writes it.\n" +
			"Rules declared on a running broker win over these, and are not shown.\n" +
			"For exchange:NAME/KEY it asks the running broker where that exchange would lead a message with that routing key.\n" +
			"For a stored --user it asks the running broker, as the admin in $BRIDGE_USER.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	file := configFlag(cmd)
	asker := askerFlags(cmd)
	sample := sampleFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, jsonUsage)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if exchange, ok := strings.CutPrefix(args[0], "exchange:"); ok {
			return asker.broker.explainExchange(exchange, *asJSON)
		}
		addresses, err := meaningsOf(args[0])
		if err != nil {
			return usageError{err}
		}
		c, err := loadConfig(*file)
		if err != nil {
			return err
		}
		permissions, err := asker.permissions(c)
		if err != nil {
			return err
		}
		var all []explanation
		for _, a := range addresses {
			e := explain(c, a)
			if permissions != nil {
				e.Access = permissions(a)
			}
			if e.Message, err = sample.explain(c, a); err != nil {
				return err
			}
			all = append(all, e)
		}
		return printAnswer(cmd, *asJSON, all, func(w io.Writer) {
			for i, e := range all {
				fmt.Fprint(w, strings.Repeat("\n", min(i, 1)))
				e.write(w)
			}
		})
	}
	return cmd
}

// meaningsOf returns what a name stands for. A bare word may be a topic as well as a queue.
func meaningsOf(name string) ([]core.Address, error) {
	a, err := api.ParseAddress(name, core.TopicAddress), error(nil)
	switch kind, rest, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/"); {
	case !strings.HasPrefix(name, "/"):
	case kind == "topic" || kind == "queue":
		a, err = mapping.ParseDestinationFilter(name)
	case kind == "topics" || kind == "queues":
		a.Queue = kind == "queues"
		a.Name, err = url.PathUnescape(rest)
	}
	bare := core.QueueAddress(name)
	switch {
	case err != nil:
		return nil, err
	case a.Name == name && isBacklog(bare):
		return []core.Address{bare}, nil
	case a.Name == name && !strings.Contains(name, "/") && bare.Check() == nil:
		return []core.Address{a, bare}, nil
	case isBacklog(a):
		return []core.Address{a}, nil
	case a.Queue:
		return []core.Address{a}, a.Check()
	default:
		return []core.Address{a}, core.CheckFilter(a.Name)
	}
}

// isBacklog tells a backlog by the one thing that sets its name apart: * does not reach it.
func isBacklog(a core.Address) bool {
	return a.Queue && strings.Contains(a.Name, ":") && !core.MatchQueue("*", a.Name)
}

func explain(c *config.Config, a core.Address) explanation {
	found := c.Settings().Explain(a)
	e := explanation{Address: a, Names: []fact{}, Rules: []fact{}, Routes: []fact{}, Settings: settingsOf(found, a)}
	for _, s := range api.Spellings(a, c.RoomsShowing) {
		e.Names = append(e.Names, fact{Name: s.Protocol, Value: s.Name})
	}
	for _, rule := range found.Rules {
		e.Rules = append(e.Rules, fact{"match", rule.Match, rule.Source})
	}
	for _, route := range found.Routes {
		var to []string
		for _, a := range route.To {
			to = append(to, a.String())
		}
		verb, targets := "copies to", strings.Join(to, ", ")
		if route.Move {
			verb = "moves to"
		}
		if route.Selector != "" {
			targets += " if " + route.Selector
		}
		e.Routes = append(e.Routes, fact{verb, targets, route.Source})
	}
	return e
}

// leftToBacklogs are the keys for which a topic has no default of its own.
var leftToBacklogs = []string{"max_messages", "max_bytes", "when_full", "max_deliveries", "retry", "router", failedMessages, immediateRetries}

// settingsOf returns each key's value with the line of the rule that had the last word.
func settingsOf(found core.Explanation, a core.Address) []fact {
	sources := map[string]string{}
	for _, rule := range found.Rules {
		for _, key := range keysOf(api.NewRule(rule)) {
			sources[key.Name] = rule.Source
		}
	}
	settings := policyKeys(api.NewTerms(a, found.Policy), sources, "default")
	return slices.DeleteFunc(settings, func(f fact) bool {
		return !a.Queue && sources[f.Name] == "" && slices.Contains(leftToBacklogs, f.Name)
	})
}

func (e explanation) write(w io.Writer) {
	fmt.Fprintln(w, printable(e.Address.String()))
	section := func(title string, facts []fact) {
		if len(facts) == 0 {
			return
		}
		t := newTable("  "+title, "", "")
		for _, f := range facts {
			t.add("    "+f.Name, f.Value, f.Source)
		}
		t.write(w)
	}
	section("Names", e.Names)
	section("Rules", e.Rules)
	section("Routes", e.Routes)
	section("Settings", e.Settings)
	section("Access", e.Access)
	section("Message", e.Message)
}
