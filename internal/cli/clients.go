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

	"bridge/internal/admin/api"
)

func clientsCommand() *cobra.Command {
	var (
		protocol, disconnect string
		blocked, offline     bool
	)
	cmd := &cobra.Command{
		Use:   "clients [TEXT]",
		Short: "List the clients of all protocols, or disconnect one",
		Long:  "List the clients of all protocols, or those with TEXT in their name, user or address.",
		Args:  cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&protocol, "protocol", "", "only those of this `PROTOCOL`, such as mqtt")
	flags.BoolVar(&blocked, "blocked", false, "only those that a limit holds back")
	flags.BoolVar(&offline, "offline", false, "list those that have gone, with when and why")
	flags.StringVar(&disconnect, "disconnect", "", "disconnect the client with this `ID`")
	newRemote(cmd, func(r *remote, args []string) error {
		if disconnect != "" {
			if len(args) > 0 || protocol != "" || blocked || offline {
				return usagef("--disconnect takes one client's ID, and no search")
			}
			if err := r.call(http.MethodDelete, api.Path(nil, "clients", disconnect), nil, nil); err != nil {
				return err
			}
			return r.say(map[string]string{"disconnected": disconnect}, "Disconnected client %s.", disconnect)
		}
		if offline {
			return r.listOffline(url.Values{"search": args, "protocol": {protocol}, "offline": {"true"}})
		}
		return r.listClients(url.Values{"search": args, "protocol": {protocol}, "blocked": {strconv.FormatBool(blocked)}})
	})
	cmd.MarkFlagsMutuallyExclusive("blocked", "offline")
	return cmd
}

func (r *remote) listClients(query url.Values) error {
	all := api.ClientPage{Clients: []api.Connection{}}
	_, err := pages(query, 0, func() (int, string, error) {
		var page api.ClientPage
		err := r.get(api.Path(query, "clients"), &page)
		all.Clients, all.Total = append(all.Clients, page.Clients...), page.Total
		return len(page.Clients), page.Next, err
	})
	if err != nil {
		return err
	}
	return r.print(all, func(w io.Writer) { writeClients(w, all.Clients) })
}

func writeClients(w io.Writer, clients []api.Connection) {
	if len(clients) == 0 {
		fmt.Fprintln(w, "No clients.")
		return
	}
	t := newTable(">ID", "PROTOCOL", "NAME", "USER", "ADDRESS", ">AGE", ">SUBS", ">UNACKED", ">RECEIVED", ">SENT", ">DROPPED", ">REFUSED", "STATE", "FILTERS")
	for _, c := range clients {
		state := "active"
		if c.Blocked {
			state = "BLOCKED: " + c.BlockedBy
		}
		t.add(c.ID, c.Protocol, cmp.Or(c.Name, "-"), cmp.Or(c.User, "-"), c.Remote, age(c.Since),
			grouped(c.Subscriptions), grouped(c.Unacked), grouped(c.Received), grouped(c.Sent), grouped(c.Dropped), grouped(c.Refused), state, someFilters(c))
	}
	t.write(w)
}

// someFilters keeps a row short. The JSON has more.
func someFilters(c api.Connection) string {
	const most = 3
	if len(c.Filters) > most {
		return strings.Join(c.Filters[:most], " ") + " …"
	}
	return cmp.Or(strings.Join(c.Filters, " "), "-")
}
