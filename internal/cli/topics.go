package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/clock"
)

func topicsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "topics [FILTER]",
		Short: "List topics with their last values, ages and rates",
		Long: `List topics with their last values, ages and rates. The broker measures rates only while somebody looks.
A topic with no retained message and no history has a value once a message passes.`,
		Example: "  topics 'sensors/+/temp' --listen 10s",
		Args:    cobra.MaximumNArgs(1),
	}
	listen := cmd.Flags().Duration("listen", time.Second, "first let the broker measure for this `DURATION`")
	limit := cmd.Flags().Uint("limit", 0, "list at most `N` topics")
	newRemote(cmd, func(r *remote, args []string) error {
		query := url.Values{}
		for _, filter := range args {
			address := api.ParseAddress(filter, core.TopicAddress)
			if address.Queue {
				return usagef("%q is not a topic filter", filter)
			}
			query.Set("match", address.Name)
		}
		watch, err := r.Open(cmd.Context(), http.MethodGet, api.Path(nil, "watch"), nil)
		if err != nil {
			return err
		}
		defer watch.Body.Close()
		clock.Sleep(cmd.Context(), *listen)
		return r.listTopics(query, *limit)
	})
	return cmd
}

func (r *remote) listTopics(query url.Values, limit uint) error {
	all := api.TopicRowPage{Rows: []api.TopicRow{}}
	_, err := pages(query, limit, func() (int, string, error) {
		var page api.TopicRowPage
		err := r.get(api.Path(query, "explorer"), &page)
		all.Rows = append(all.Rows, page.Rows...)
		all.Total, all.Next, all.Watched, all.Partial = page.Total, page.Next, page.Watched, page.Partial
		return len(page.Rows), page.Next, err
	})
	if err != nil {
		return err
	}
	return r.print(all, func(w io.Writer) { writeTopics(w, all) })
}

func writeTopics(w io.Writer, page api.TopicRowPage) {
	if len(page.Rows) == 0 {
		fmt.Fprintln(w, "No topics.")
		return
	}
	t := newTable("TOPIC", ">RATE/S", ">AGE", "RETAINED", "LAST VALUE")
	for _, row := range page.Rows {
		retained := "-"
		if row.Last.Retained {
			retained = "yes"
		}
		t.add(row.Name, strconv.FormatFloat(row.Rate, 'f', -1, 64), age(row.Last.Time), retained, shortValue(row.Last))
	}
	t.write(w)
	if page.Next != "" {
		fmt.Fprintf(w, "These are the first of %s.\n", counted(int64(page.Total), "topic"))
	}
	if page.Partial {
		fmt.Fprintln(w, "There are too many topics to measure them all, so some lack their rate and their newest value.")
	}
}

func shortValue(v api.LastValue) string {
	switch {
	case v.Time.IsZero():
		return "-"
	case v.Text == nil:
		return "(binary, " + roundedSize(int64(v.Size)) + ")"
	case v.Truncated:
		return *v.Text + "…"
	}
	return *v.Text
}
