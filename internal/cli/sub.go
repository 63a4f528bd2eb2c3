package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
)

type subFlags struct {
	selector, since string
	count           uint
	timeout         time.Duration
	full, raw       bool
}

func subCommand() *cobra.Command {
	var f subFlags
	cmd := &cobra.Command{
		Use:   "sub FILTER...|queue:NAME",
		Short: "Print messages as they arrive",
		Long: `Print the messages on some topics as they arrive, retained ones first.

Or take them from a queue: each is acked once it is printed, and the rest stay.`,
		Args: cobra.MinimumNArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&f.selector, "selector", "", selectorUsage)
	flags.StringVar(&f.since, "since", "", "begin with the topics' history from "+timeUsage)
	flags.UintVarP(&f.count, "count", "n", 0, "stop after `N` messages")
	flags.Func("timeout", "stop after `DURATION`, and fail if --count was not reached", func(text string) (err error) {
		f.timeout, err = config.ParseDuration(text)
		return err
	})
	flags.BoolVar(&f.full, "full", false, "show the headers too")
	flags.BoolVar(&f.raw, "raw", false, "write only the bodies, byte for byte, to a file or a pipe")
	newRemote(cmd, func(r *remote, args []string) error { return r.sub(f, args) })
	cmd.MarkFlagsMutuallyExclusive("json", "full", "raw")
	return cmd
}

func (r *remote) sub(f subFlags, args []string) error {
	if _, terminal := terminalOf(r.cmd.OutOrStdout()); terminal && f.raw {
		return usagef("--raw would let a message steer the terminal; send it to a file or a pipe")
	}
	ctx, stop := signal.NotifyContext(r.cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	stream, err := r.subscribe(ctx, f, args)
	if err != nil {
		return err
	}
	fmt.Fprintf(r.cmd.ErrOrStderr(), "Subscribed to %s.\n", printable(strings.Join(args, ", ")))
	got, err := r.printStream(stream, f)
	closeErr := stream.Close()
	switch {
	case errors.Is(ctx.Err(), context.DeadlineExceeded) && got < f.count:
		return fmt.Errorf("%d of %d messages came within %v", got, f.count, f.timeout)
	case ctx.Err() != nil:
		return nil
	case err != nil:
		return err
	}
	return closeErr
}

func (r *remote) subscribe(ctx context.Context, f subFlags, args []string) (*api.Stream, error) {
	var filters []string
	for _, arg := range args {
		a := api.ParseAddress(arg, core.TopicAddress)
		switch {
		case !a.Queue:
			filters = append(filters, a.Name)
		case len(args) > 1:
			return nil, usagef("give one queue, or any number of filters")
		case f.since != "":
			return nil, usagef("--since is for topics; a queue has no history")
		default:
			// One at a time, so that it does not sit on what other consumers could take.
			return r.Consume(ctx, a.Name, f.selector, 1)
		}
	}
	return r.Tail(ctx, filters, f.selector, f.since)
}

func (r *remote) printStream(stream *api.Stream, f subFlags) (got uint, err error) {
	for ; f.count == 0 || got < f.count; got++ {
		m, err := stream.Next()
		if err != nil {
			return got, err
		}
		err = r.print(m, func(w io.Writer) {
			switch {
			case f.raw:
				fmt.Fprintf(w, "%s", m.Bytes())
			case f.full:
				writeMessage(w, m)
			default:
				fmt.Fprintln(w, printable(m.Name+" "+string(m.Bytes())))
			}
		})
		if err != nil {
			return got, err
		}
		if err := stream.Ack(m); err != nil {
			return got, err
		}
	}
	return got, nil
}
