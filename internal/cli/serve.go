package cli

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"bridge/internal/config"
	"bridge/internal/server"
)

// failureGrace keeps a broker whose store failed up for long enough that probes and scrapes see why it goes.
const failureGrace = 2 * time.Second

func serveCommand() *cobra.Command {
	return runsBroker(&cobra.Command{
		Use:   "serve",
		Short: "Run the broker (the default)",
		Long: "Run the broker until SIGTERM or Ctrl-C. SIGHUP reloads the configuration.\n" +
			"Once it serves, it prints one line with its addresses. Logs go to standard error.",
		Args: cobra.NoArgs,
	})
}

func runsBroker(cmd *cobra.Command) *cobra.Command {
	file := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return serve(cmd, config.Find(*file)) }
	return cmd
}

func serve(cmd *cobra.Command, file string) error {
	// Signals are caught from here on, so that one sent during a long recovery is not fatal.
	stopped, release := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer release()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE) // a log reader that quits must not take the broker with it

	// It listens before the recovery too, so that a reload that is asked for meanwhile waits.
	control, controlErr := listenControl()
	var answering sync.WaitGroup
	if controlErr == nil {
		defer answering.Wait()
		defer control.Close()
	}

	b, err := server.New(server.Options{File: file})
	if err != nil {
		return err
	}
	defer paceCollector(b.MemoryLimit)() // The limit holds during the recovery too.
	if err := b.Start(); err != nil {
		return err
	}
	if controlErr == nil {
		answering.Go(func() { serveControl(control, b.Reload) })
	} else if !errors.Is(controlErr, errors.ErrUnsupported) {
		fmt.Fprintln(cmd.ErrOrStderr(), "reload --pid will not reach this broker:", controlErr)
	}
	var trimming sync.WaitGroup
	trimming.Go(func() { trimHeap(stopped) })
	defer trimming.Wait()
	defer release()
	fmt.Fprintln(cmd.OutOrStdout(), readyLine(b))
	debug.FreeOSMemory() // reading the store leaves as much garbage as it keeps

	for {
		select {
		case <-hangups:
			_, _, _ = b.Reload("SIGHUP") // the log has the outcome
		case <-b.Failed():
			time.Sleep(failureGrace)
			return b.Close()
		case <-stopped.Done():
			release() // a second signal ends the process at once
			return b.Close()
		}
	}
}

// readyLine starts alike under every name of the program, because scripts wait for it.
func readyLine(b *server.Server) string {
	words := []string{"bridge", "ready"}
	for _, l := range new(config.Config).Listeners() {
		for _, addr := range b.Addrs(l.Name) {
			words = append(words, l.Name+"="+addr)
		}
	}
	return strings.Join(words, " ")
}
