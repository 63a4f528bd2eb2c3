package cli

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"bridge/internal/admin/api"
	"bridge/mapping"
)

const selectorUsage = "only messages that match the `SELECTOR`, such as \"region = 'eu'\""

func browseCommand() *cobra.Command {
	var (
		limit               uint
		selector, after, id string
		full, raw           bool
	)
	cmd := &cobra.Command{
		Use:   "browse QUEUE",
		Short: "Show the messages that wait in a queue, and take none",
		Args:  cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.UintVarP(&limit, "limit", "n", 100, "show at most `N`; 0 shows all")
	flags.StringVar(&selector, "selector", "", selectorUsage)
	flags.StringVar(&after, "after", "", "start after the message with this `ID`")
	flags.BoolVar(&full, "full", false, "show every header and the whole body")
	flags.StringVar(&id, "id", "", "show only the message with this `ID`, in full")
	flags.BoolVar(&raw, "raw", false, "with --id: write just the body's exact bytes, to a file or a pipe")

	cmd.ValidArgsFunction = newRemote(cmd, func(r *remote, args []string) error {
		name, err := queueArgument(args[0])
		if err != nil {
			return err
		}
		if id != "" || raw {
			return r.showMessage(name, id, raw)
		}
		all, query := api.MessagePage{Messages: []api.Message{}}, url.Values{"selector": {selector}, "after": {after}}
		if !full && !r.json {
			query.Set("max_body", "60")
		}
		all.Next, err = pages(query, limit, func() (int, string, error) {
			var page api.MessagePage
			err := r.get(api.Path(query, "queues", name, "messages"), &page)
			all.Messages = append(all.Messages, page.Messages...)
			return len(page.Messages), page.Next, err
		})
		if err != nil {
			return err
		}
		return r.print(all, func(w io.Writer) { writeMessages(w, all, full) })
	}).completeQueues
	return cmd
}

func (r *remote) showMessage(queue, id string, raw bool) error {
	if _, terminal := terminalOf(r.cmd.OutOrStdout()); raw && (id == "" || terminal || r.json) {
		return usagef("--raw needs --id, and a file or a pipe to write to, and does not go with --json")
	}
	var page api.MessagePage
	if err := r.get(api.Path(url.Values{"id": {id}}, "queues", queue, "messages"), &page); err != nil {
		return err
	}
	if len(page.Messages) == 0 || page.Messages[0].ID != id {
		return fmt.Errorf("no message with the id %s waits in %s", id, queue)
	}
	return r.print(page, func(w io.Writer) {
		if raw {
			fmt.Fprintf(w, "%s", page.Messages[0].Bytes())
		} else {
			writeMessage(w, page.Messages[0])
		}
	})
}

func writeMessages(w io.Writer, page api.MessagePage, full bool) {
	switch {
	case len(page.Messages) == 0:
		fmt.Fprintln(w, "No messages.")
	case full:
		for _, m := range page.Messages {
			writeMessage(w, m)
		}
	default:
		writeMessageTable(w, page.Messages)
	}
	if page.Next != "" {
		fmt.Fprintf(w, "More follow: add --after %s.\n", printable(page.Next))
	}
}

func writeMessageTable(w io.Writer, messages []api.Message) {
	t := newTable(">ID", ">AGE", "SENT TO", ">SIZE", "BODY", "HEADERS")
	for _, m := range messages {
		body := string(m.Bytes())
		if m.Truncated {
			body += "…"
		}
		var headers []string
		for _, h := range headersOf(m) {
			headers = append(headers, h.Name+"="+h.Value)
		}
		t.add(m.ID, age(m.Time), m.Name, roundedSize(int64(m.Size)), body, fmt.Sprintf("%.160s", strings.Join(headers, " ")))
	}
	t.write(w)
}

// writeMessage writes all of a message, laid out like a mail.
func writeMessage(w io.Writer, m api.Message) {
	fmt.Fprintln(w, printable(fmt.Sprintf("--- %s  %s  %s", m.ID, m.Name, m.Time.Local().Format(time.DateTime))))
	fields := []api.Header{
		{Name: "content-type", Value: m.ContentType}, {Name: "reply-to", Value: m.ReplyTo},
		{Name: "correlation-id", Value: m.CorrelationID}, {Name: "group", Value: m.Group},
	}
	fields = slices.DeleteFunc(fields, func(h api.Header) bool { return h.Value == "" })
	if !m.Expires.IsZero() {
		fields = append(fields, api.Header{Name: "expires", Value: m.Expires.Local().Format(time.DateTime)})
	}
	if !m.Due.IsZero() {
		fields = append(fields, api.Header{Name: "due", Value: m.Due.Local().Format(time.DateTime)})
	}
	if _, name, _ := strings.Cut(m.Source, ":"); name != m.Name {
		fields = append(fields, api.Header{Name: "source", Value: m.Source})
	}
	if m.Priority != mapping.StompPriority {
		fields = append(fields, api.Header{Name: "priority", Value: strconv.Itoa(m.Priority)})
	}
	if m.Attempts > 0 {
		fields = append(fields, api.Header{Name: "attempts", Value: strconv.Itoa(m.Attempts)})
	}
	for _, h := range append(fields, headersOf(m)...) {
		fmt.Fprintln(w, printable(h.Name+": "+h.Value))
	}
	fmt.Fprintf(w, "\n%s\n", printableLines(readable(m)))
}

// readable returns a body as indented JSON, as text, or as a hex dump.
func readable(m api.Message) string {
	if m.Text == nil {
		return strings.TrimSuffix(hex.Dump(m.Binary), "\n")
	}
	// Indenting grows with the square of the depth, so only what is shallow gets it.
	const mostLevels = 32
	var indented bytes.Buffer
	if body := m.Bytes(); depthOf(body) <= mostLevels && json.Indent(&indented, body, "", "  ") == nil {
		return indented.String()
	}
	return *m.Text
}

// depthOf returns how deeply brackets nest in text, those in strings too.
func depthOf(text []byte) (deepest int) {
	depth := 0
	for _, c := range text {
		switch c {
		case '[', '{':
			depth++
			deepest = max(deepest, depth)
		case ']', '}':
			depth = max(depth-1, 0)
		}
	}
	return deepest
}

func headersOf(m api.Message) []api.Header {
	headers := m.HeaderList
	if headers == nil {
		for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
			headers = append(headers, api.Header{Name: name, Value: m.Headers[name]})
		}
	}
	return headers
}
