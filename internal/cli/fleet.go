package cli

import (
	"cmp"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
)

func (r *remote) listOffline(query url.Values) error {
	all := api.OfflinePage{Clients: []api.OfflineClient{}}
	_, err := pages(query, 0, func() (int, string, error) {
		var page api.OfflinePage
		err := r.get(api.Path(query, "clients"), &page)
		all.Clients, all.Total = append(all.Clients, page.Clients...), page.Total
		return len(page.Clients), page.Next, err
	})
	if err != nil {
		return err
	}
	return r.print(all, func(w io.Writer) { writeOffline(w, all.Clients) })
}

func writeOffline(w io.Writer, clients []api.OfflineClient) {
	if len(clients) == 0 {
		fmt.Fprintln(w, "No client is known to be offline.")
		return
	}
	t := newTable("PROTOCOL", "NAME", "USER", "ADDRESS", "LAST SEEN", ">AGO", "REASON")
	for _, c := range clients {
		t.add(c.Protocol, c.Name, cmp.Or(c.User, "-"), cmp.Or(c.Remote, "-"), c.LastSeen.Local().Format(time.DateTime), age(c.LastSeen), c.Reason)
	}
	t.write(w)
}

func traceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "trace CLIENT",
		Short: "Follow one client's packets",
		Long: `Print the packets of the connections with a client id, a JID or a user name, until interrupted.
The client need not be connected yet. Passwords and bodies are left out.`,
		Args: cobra.ExactArgs(1),
	}
	newRemote(cmd, func(r *remote, args []string) error { return r.trace(args[0]) })
	return cmd
}

func (r *remote) trace(client string) error {
	ctx, stop := signal.NotifyContext(r.cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	stream, err := r.Trace(ctx, client)
	if err != nil {
		return err
	}
	defer stream.Close()
	fmt.Fprintf(r.cmd.ErrOrStderr(), "Tracing %s.\n", printable(client))
	for err == nil {
		var p api.Packet
		if p, err = stream.NextPacket(); err == nil {
			err = r.print(p, func(w io.Writer) {
				fmt.Fprintln(w, printable(fmt.Sprintf("%s %s %s %-4s %s", p.Time.Local().Format("15:04:05.000"), p.Protocol, p.Remote, p.Direction, p.Text)))
			})
		}
	}
	if ctx.Err() != nil {
		return nil // an interrupt is how a trace ends
	}
	return err
}
