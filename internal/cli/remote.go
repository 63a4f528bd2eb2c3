package cli

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/auth"
)

const (
	defaultServer = "http://127.0.0.1:8161"
	jsonUsage     = "print JSON, for scripts"
)

// remoteCommands returns the commands that talk to the admin listener.
func remoteCommands() []*cobra.Command {
	return []*cobra.Command{
		queuesCommand(), declareCommand(), deleteCommand(), browseCommand(), purgeCommand(), redriveCommand(),
		moveCommand(), pauseCommand(), resumeCommand(), replayCommand(), exchangesCommand(),
		statusCommand(), topicsCommand(), clientCommand(), rolesCommand(),
		clientsCommand(), traceCommand(), usersCommand(), linksCommand(), clusterCommand(), pubCommand(), subCommand(), reloadCommand(), backupCommand(),
		healthCommand(),
	}
}

// A remote is one run of a command against the admin listener.
type remote struct {
	api.Client
	cmd                       *cobra.Command
	caFile, certFile, keyFile string
	json                      bool
}

// newRemote gives cmd the flags that all such commands share, and makes it call run.
func newRemote(cmd *cobra.Command, run func(r *remote, args []string) error) *remote {
	r, flags := connectionFlags(cmd), cmd.Flags()
	flags.StringVar(&r.User, "user", "", "log in as `NAME`, with the password in $BRIDGE_PASSWORD (default $BRIDGE_USER)")
	flags.BoolVar(&r.json, "json", false, jsonUsage)
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return r.use(func() error { return run(r, args) })
	}
	return r
}

// connectionFlags gives cmd the flags that say how to reach the admin listener.
func connectionFlags(cmd *cobra.Command) *remote {
	r, flags := &remote{cmd: cmd}, cmd.Flags()
	flags.StringVar(&r.Server, "server", "", "the admin listener's `URL` (default $BRIDGE_SERVER, else "+defaultServer+")")
	flags.StringVar(&r.caFile, "ca", "", "trust the certificate in `FILE` for https")
	flags.StringVar(&r.certFile, "cert", "", "log in over https with the client certificate in `FILE`")
	flags.StringVar(&r.keyFile, "key", "", "the `FILE` with that certificate's key (default: the same file)")
	return r
}

// use runs requests against the listener that the flags and the environment name.
func (r *remote) use(requests func() error) error {
	if err := r.prepare(); err != nil {
		return err
	}
	defer r.HTTP.CloseIdleConnections()
	if err := r.askPassword(); err != nil {
		return err
	}
	return forTerminal(requests())
}

func (r *remote) prepare() error {
	server := cmp.Or(r.Server, os.Getenv("BRIDGE_SERVER"), defaultServer)
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	// The address is not quoted back, since it may hold a password.
	u, err := url.Parse(strings.Replace(server, "tls://", "https://", 1))
	if err != nil || u.Host == "" || u.User != nil || u.Scheme != "http" && u.Scheme != "https" {
		return usagef("--server: write http://HOST:PORT or https://HOST:PORT, and log in with --user")
	}
	r.Server = strings.TrimSuffix(u.String(), "/")
	r.User, r.Password = cmp.Or(r.User, os.Getenv("BRIDGE_USER")), os.Getenv("BRIDGE_PASSWORD")

	transport := http.DefaultTransport.(*http.Transport).Clone()
	if u.Scheme == "http" && r.caFile+r.certFile+r.keyFile != "" {
		return usagef("--ca, --cert and --key need a --server that starts with https://")
	}
	if transport.TLSClientConfig, err = r.tlsConfig(); err != nil {
		return err
	}
	// A redirect would turn a POST into a GET, and report what that found as done.
	r.HTTP = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return nil
}

func (r *remote) tlsConfig() (*tls.Config, error) {
	secure, err := trusting(r.caFile)
	if err != nil || r.certFile+r.keyFile == "" {
		return secure, err
	}
	pair, err := tls.LoadX509KeyPair(r.certFile, cmp.Or(r.keyFile, r.certFile))
	if err != nil {
		return nil, usagef("--cert: %w", err)
	}
	secure.Certificates = []tls.Certificate{pair}
	return secure, nil
}

// trusting returns the TLS settings that trust the certificates in a file, or the system's if none is named.
func trusting(caFile string) (*tls.Config, error) {
	if caFile == "" {
		return new(tls.Config), nil
	}
	roots, err := auth.LoadAuthorities(caFile)
	if err != nil {
		return nil, usagef("--ca: %w", err)
	}
	return &tls.Config{RootCAs: roots}, nil
}

func (r *remote) askPassword() (err error) {
	fd, interactive := terminalOf(r.cmd.InOrStdin())
	if _, given := os.LookupEnv("BRIDGE_PASSWORD"); given || r.User == "" || r.certFile != "" || !interactive {
		return nil
	}
	r.Password, err = askSecret(r.cmd, fd, "Password for "+r.User+": ")
	return err
}

// forTerminal makes an error safe to print, since the broker's may quote what clients sent, and says what to do about it.
func forTerminal(err error) error {
	if err == nil {
		return nil
	}
	shown := errors.New(printableLines(err.Error()))
	refusal, refused := errors.AsType[*api.RefusalError](err)
	_, misused := errors.AsType[usageError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case untrusted:
		return fmt.Errorf("%w; --ca names a certificate to trust", shown)
	case refused && refusal.Status == http.StatusUnauthorized:
		return fmt.Errorf("%w; set --user and BRIDGE_PASSWORD", shown)
	case misused, refused && (refusal.Status == http.StatusBadRequest || refusal.Status == http.StatusUnprocessableEntity):
		return usageError{shown}
	}
	return shown
}

// terminalOf returns the descriptor of a reader or a writer that is a terminal.
func terminalOf(stream any) (fd int, ok bool) {
	file, ok := stream.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

func (r *remote) get(path string, answer any) error { return r.call(http.MethodGet, path, nil, answer) }

func (r *remote) call(method, path string, body, answer any) error {
	return r.Call(r.cmd.Context(), method, path, body, answer)
}

func (r *remote) print(answer any, forPeople func(w io.Writer)) error {
	return printAnswer(r.cmd, r.json, answer, forPeople)
}

// printAnswer writes answer as one line of JSON, or else what forPeople writes.
func printAnswer(cmd *cobra.Command, asJSON bool, answer any, forPeople func(w io.Writer)) error {
	out := bufio.NewWriter(cmd.OutOrStdout())
	if !asJSON {
		forPeople(out)
		return out.Flush()
	}
	line, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	fmt.Fprintln(out, printableJSON(string(line)))
	return out.Flush()
}

// say is print for an answer that people get as one sentence.
func (r *remote) say(answer any, format string, args ...any) error {
	return r.print(answer, func(w io.Writer) { fmt.Fprintln(w, printable(fmt.Sprintf(format, args...))) })
}

// confirm asks before something is destroyed, if somebody is at a terminal to answer. An empty question is not asked.
func (r *remote) confirm(yes bool, question func() (string, error)) error {
	if _, interactive := terminalOf(r.cmd.InOrStdin()); yes || !interactive {
		return nil
	}
	text, err := question()
	if text == "" || err != nil {
		return err
	}
	fmt.Fprintf(r.cmd.ErrOrStderr(), "%s [y/N] ", printable(text))
	answer, _ := bufio.NewReader(r.cmd.InOrStdin()).ReadString('\n') // no answer is no
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("cancelled; nothing changed")
	}
	return nil
}

// completeQueues offers the names of the broker's queues to the shell.
func (r *remote) completeQueues(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var page api.QueuePage
	var names []string
	if len(args) == 0 && r.prepare() == nil && r.get(api.Path(url.Values{"match": {typed + "*"}}, "queues"), &page) == nil {
		for _, q := range page.Queues {
			if printable(q.Name) == q.Name {
				names = append(names, q.Name)
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// pages calls fetch for one page after another until it has wanted items, or all if that is zero.
// It returns the cursor of what is left.
func pages(query url.Values, wanted uint, fetch func() (items int, next string, err error)) (string, error) {
	const pageSize = 1000
	for got := uint(0); ; {
		size := uint(pageSize)
		if wanted > 0 {
			size = min(size, wanted-got)
		}
		query.Set("limit", strconv.FormatUint(uint64(size), 10))
		items, next, err := fetch()
		got += uint(items)
		if err != nil || next == "" || got == wanted {
			return next, err
		}
		query.Set("after", next)
	}
}

// queueArgument reads an argument that must name a queue.
func queueArgument(text string) (string, error) {
	a := api.ParseAddress(text, core.QueueAddress)
	if !a.Queue || a.IsZero() {
		return "", usagef("%q is not the name of a queue", text)
	}
	return a.Name, nil
}

// resource returns the path of a queue or a topic, or of something under it.
func resource(a core.Address, query url.Values, under ...string) string {
	kind := "topics"
	if a.Queue {
		kind = "queues"
	}
	return api.Path(query, append([]string{kind, a.Name}, under...)...)
}
