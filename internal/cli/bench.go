package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"bridge/internal/bench"
)

const benchHelp = `Put a load on any MQTT, STOMP, AMQP or XMPP server, and check that each message arrives once and in order.

A URL is SCHEME://[USER:PASSWORD@]HOST[:PORT][/DESTINATION]:

  mqtt://HOST/TOPIC
  stomp://HOST/topic/NAME or stomp://HOST/queue/NAME
  amqp://HOST/topic/KEY, on amq.topic, or amqp://HOST/queue/NAME
  pubsub://HOST/SERVICE/NODE
  room://HOST/SERVICE/ROOM

In a destination, {n} is the stream's number and {run} is new in each run. With no destination, the load
gets topics of its own. A second URL is where to subscribe, to measure the way from one protocol to another.`

type benchFlags struct {
	load      bench.Load
	tls, json bool
	caFile    string
}

func benchCommand() *cobra.Command {
	f := benchFlags{load: bench.DefaultLoad()}
	cmd := &cobra.Command{
		Use:               "bench URL [URL]",
		Short:             "Measure the rate, latency and loss of any MQTT, STOMP, AMQP or XMPP server",
		Long:              benchHelp,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, args []string) error { return forTerminal(f.run(cmd, args)) },
	}
	flags, l := cmd.Flags(), &f.load
	flags.SortFlags = false
	flags.IntVar(&l.Streams, "streams", l.Streams, "`N` destinations, each with its own publishers and subscribers")
	flags.IntVar(&l.Publishers, "pubs", l.Publishers, "`N` publishers per stream; 0 measures idle connections")
	flags.IntVar(&l.Subscribers, "subs", l.Subscribers, "`N` subscribers per stream; 0 builds a backlog")
	flags.BoolVar(&l.Compete, "compete", false, "the subscribers share the messages, as on a queue")
	flags.BoolVar(&l.Durable, "durable", false, "persistent messages and stored MQTT sessions; needs --window")
	flags.IntVar(&l.Size, "size", l.Size, "`BYTES` in a payload")
	flags.IntVar(&l.Window, "window", 0, "ask for confirmations (QoS 1, receipts), and leave at most `N` open per publisher")
	flags.IntVar(&l.Ahead, "ahead", l.Ahead, "keep a stream's publishers at most `N` messages ahead of its subscribers")
	flags.IntVar(&l.Rate, "rate", 0, "`N` messages a second per publisher (default as fast as it can)")
	flags.DurationVar(&l.Duration, "for", l.Duration, "publish for `DURATION`")
	flags.IntVar(&l.Count, "count", 0, "publish `N` messages per publisher instead")
	flags.DurationVar(&l.Patience, "patience", l.Patience, "count what is missing as lost after `DURATION` of silence")
	flags.IntVar(&l.PID, "pid", 0, "report the CPU time and memory of the server with this process `ID` (Linux)")
	flags.BoolVar(&f.tls, "tls", false, "use TLS; in XMPP, STARTTLS")
	flags.StringVar(&f.caFile, "ca", "", "use TLS, and trust the certificate in `FILE`")
	flags.BoolVar(&f.json, "json", false, "print JSON, for scripts")
	return cmd
}

func (f *benchFlags) run(cmd *cobra.Command, urls []string) error {
	if cmd.Flags().Changed("count") && !cmd.Flags().Changed("for") {
		f.load.Duration = 0
	}
	if err := f.complete(urls); err != nil {
		return usageError{err}
	}
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	bar := newProgressBar(cmd.ErrOrStderr())
	result, err := bench.Run(ctx, f.load, func(p bench.Progress) { bar.show(p.Done, progressNote(p)) })
	bar.clear()
	switch {
	case result.Connections == 0:
		return err
	case f.json:
		err = cmp.Or(err, json.NewEncoder(cmd.OutOrStdout()).Encode(result))
	default:
		writeResult(cmd.OutOrStdout(), f.load, result)
	}
	return cmp.Or(err, result.Fault())
}

// complete fills in the parts of the load that are not plain flags, and checks it.
func (f *benchFlags) complete(urls []string) (err error) {
	if f.load.Publish, err = bench.ParseTarget(urls[0]); err != nil {
		return err
	}
	if f.load.Subscribe, err = bench.ParseTarget(urls[len(urls)-1]); err != nil {
		return err
	}
	if f.tls || f.caFile != "" {
		if f.load.TLS, err = trusting(f.caFile); err != nil {
			return err
		}
	}
	return f.load.Check()
}

func progressNote(p bench.Progress) string {
	if p.Connecting {
		return "connecting"
	}
	rate := float64(cmp.Or(p.Delivered, p.Sent)) / p.Elapsed.Seconds()
	return fmt.Sprintf("%s sent, %s delivered, %s/s", grouped(p.Sent), grouped(p.Delivered), grouped(int64(rate)))
}

func writeResult(w io.Writer, load bench.Load, r bench.Result) {
	line := func(name, format string, args ...any) {
		fmt.Fprintf(w, "%-10s %s\n", name, fmt.Sprintf(format, args...))
	}
	line("Load", "%s for %v", counted(int64(r.Connections), "connection"), r.Elapsed.Round(time.Millisecond))
	if load.Publishers > 0 {
		line("Messages", "%s sent, %s delivered, of %s each", grouped(r.Sent), grouped(r.Delivered), roundedSize(int64(load.Size)))
		line("Rate", "%s a second, %s/s", grouped(int64(r.PerSecond)), roundedSize(int64(r.PerSecond)*int64(load.Size)))
		line("Loss", "%s lost, %s unconfirmed, %s repeated, %s out of order, %s damaged",
			grouped(r.Lost), grouped(r.Unconfirmed), grouped(r.Repeated), grouped(r.Reordered), grouped(r.Damaged))
	}
	if l := r.Latency; r.Delivered > 0 {
		ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
		line("Latency", "p50 %.2f, p90 %.2f, p99 %.2f, p99.9 %.2f, max %.2f ms", ms(l.P50), ms(l.P90), ms(l.P99), ms(l.P999), ms(l.Max))
	}
	if r.ServerMemory > 0 {
		line("Server", "%.0f%% of a core, %s of memory, %s more per connection",
			100*r.ServerCPU.Seconds()/r.Elapsed.Seconds(), roundedSize(r.ServerMemory), roundedSize(r.ServerGrowth/int64(r.Connections)))
	}
}
