package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func exchangesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "exchanges [NAME]",
		Short: "List the AMQP exchanges, or the bindings of one",
		Args:  cobra.MaximumNArgs(1),
	}
	newRemote(cmd, func(r *remote, args []string) error {
		if len(args) == 1 {
			return r.listBindings(args[0])
		}
		all, query := api.ExchangePage{Exchanges: []api.Exchange{}}, url.Values{}
		_, err := pages(query, 0, func() (int, string, error) {
			var page api.ExchangePage
			err := r.get(api.Path(query, "exchanges"), &page)
			all.Exchanges, all.Total = append(all.Exchanges, page.Exchanges...), page.Total
			return len(page.Exchanges), page.Next, err
		})
		if err != nil {
			return err
		}
		return r.print(all, func(w io.Writer) { writeExchanges(w, all.Exchanges) })
	})
	cmd.AddCommand(deleteExchangeCommand())
	return cmd
}

func writeExchanges(w io.Writer, exchanges []api.Exchange) {
	t := newTable("NAME", "TYPE", ">BINDINGS", "ALTERNATE", "FLAGS")
	for _, e := range exchanges {
		var flags []string
		for flag, set := range map[string]bool{"durable": e.Durable, "auto-delete": e.AutoDelete, "internal": e.Internal} {
			if set {
				flags = append(flags, flag)
			}
		}
		slices.Sort(flags)
		t.add(e.Name, e.Type, grouped(int64(e.Bindings)), cmp.Or(e.Alternate, "-"), cmp.Or(strings.Join(flags, " "), "-"))
	}
	t.write(w)
}

func (r *remote) listBindings(exchange string) error {
	all, query := api.BindingPage{Bindings: []api.Binding{}}, url.Values{}
	_, err := pages(query, 0, func() (int, string, error) {
		var page api.BindingPage
		err := r.get(api.Path(query, "exchanges", exchange, "bindings"), &page)
		all.Bindings, all.Total = append(all.Bindings, page.Bindings...), page.Total
		return len(page.Bindings), page.Next, err
	})
	if err != nil {
		return err
	}
	return r.print(all, func(w io.Writer) {
		if len(all.Bindings) == 0 {
			fmt.Fprintln(w, "No bindings.")
			return
		}
		t := newTable("DESTINATION", "KEY", "ARGUMENTS")
		for _, b := range all.Bindings {
			var arguments []string
			for _, name := range slices.Sorted(maps.Keys(b.Arguments)) {
				arguments = append(arguments, name+"="+b.Arguments[name])
			}
			t.add(b.Destination, cmp.Or(b.Key, "-"), cmp.Or(strings.Join(arguments, " "), "-"))
		}
		t.write(w)
	})
}

func deleteExchangeCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "delete NAME",
		Short: "Delete an exchange, with the bindings from it and to it",
		Args:  cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	newRemote(cmd, func(r *remote, args []string) error {
		name := args[0]
		err := r.confirm(yes, func() (string, error) {
			var page api.BindingPage
			err := r.get(api.Path(url.Values{"limit": {"1"}}, "exchanges", name, "bindings"), &page)
			return fmt.Sprintf("Delete the exchange %s, with %s?", name, counted(int64(page.Total), "binding")), err
		})
		if err != nil {
			return err
		}
		if err := r.call(http.MethodDelete, api.Path(nil, "exchanges", name), nil, nil); err != nil {
			return err
		}
		return r.say(map[string]string{"deleted": name}, "Deleted the exchange %s.", name)
	})
	return cmd
}

// explainExchange asks the running broker where a message for /exchange/NAME/KEY would go.
func (r *remote) explainExchange(nameAndKey string, asJSON bool) error {
	name, key, _ := strings.Cut(nameAndKey, "/")
	name, err := url.PathUnescape(name)
	if err != nil {
		return usageError{err}
	}
	return r.use(func() error {
		var answer api.Destinations
		if err := r.get(api.Path(url.Values{"key": {key}}, "exchanges", name, "destinations"), &answer); err != nil {
			return err
		}
		return printAnswer(r.cmd, asJSON, answer, func(w io.Writer) {
			fmt.Fprintf(w, "%s leads to %s\n", printable("exchange:"+nameAndKey), counted(int64(len(answer.Destinations)), "destination"))
			for _, to := range answer.Destinations {
				fmt.Fprintln(w, " ", printable(to))
			}
		})
	})
}
