package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

// rightsKeys are the keys that a user and a role both have.
type rightsKeys struct {
	Admin          bool        `json:"admin,omitempty"`
	Allow          []api.Grant `json:"allow,omitempty"`
	Deny           []api.Grant `json:"deny,omitempty"`
	MaxConnections string      `json:"max_connections,omitempty"`
	MaxRate        string      `json:"max_rate,omitempty"`
}

// rightsFlags adds a flag for each of those keys. The function that it returns sets the keys whose flags were given.
func rightsFlags(cmd *cobra.Command) (apply func(*rightsKeys) error) {
	flags := cmd.Flags()
	admin := flags.Bool("admin", false, "make it an admin")
	allow := flags.StringArray("allow", nil, "allow `ACTIONS=ADDRESS`, such as publish,subscribe=topic:lab/#; may be repeated")
	deny := flags.StringArray("deny", nil, "deny `ACTIONS=ADDRESS`; may be repeated")
	connections := flags.String("max-connections", "", "at most `N` connections at once")
	rate := flags.String("max-rate", "", "slow its publishes to `RATE`, such as 100/s")
	return func(keys *rightsKeys) error {
		var allowErr, denyErr error
		if flags.Changed("admin") {
			keys.Admin = *admin
		}
		if flags.Changed("allow") {
			keys.Allow, allowErr = parseGrants("--allow", *allow)
		}
		if flags.Changed("deny") {
			keys.Deny, denyErr = parseGrants("--deny", *deny)
		}
		if flags.Changed("max-connections") {
			keys.MaxConnections = *connections
		}
		if flags.Changed("max-rate") {
			keys.MaxRate = *rate
		}
		return cmp.Or(allowErr, denyErr)
	}
}

func parseGrants(flag string, texts []string) ([]api.Grant, error) {
	if len(texts) == 1 && texts[0] == "none" {
		return nil, nil
	}
	var grants []api.Grant
	for _, text := range texts {
		actions, address, _ := strings.Cut(text, "=")
		grant := api.Grant{Actions: strings.Split(actions, ",")}
		switch kind, name, _ := strings.Cut(address, ":"); kind {
		case "topic":
			grant.Topic = []string{name}
		case "queue":
			grant.Queue = []string{name}
		default:
			return nil, usagef("%s %q: write ACTIONS=topic:FILTER or ACTIONS=queue:GLOB", flag, text)
		}
		grants = append(grants, grant)
	}
	return grants, nil
}

// formatGrants writes them as --allow takes them.
func formatGrants(grants []api.Grant) string {
	var words []string
	for _, g := range grants {
		actions := strings.Join(g.Actions, ",")
		for _, topic := range g.Topic {
			words = append(words, actions+"=topic:"+topic)
		}
		for _, queue := range g.Queue {
			words = append(words, actions+"=queue:"+queue)
		}
	}
	return cmp.Or(strings.Join(words, " "), "-")
}

func definedIn(stored bool) string {
	if stored {
		return "store"
	}
	return "file"
}

func adminMark(admin bool) string {
	if admin {
		return "yes"
	}
	return "-"
}

func (r *remote) printWarnings(warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(r.cmd.ErrOrStderr(), "warning:", printable(warning))
	}
}
