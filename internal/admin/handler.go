// Package admin serves the operator's side of the broker over HTTP: the API,
// the console, the health checks and the metrics. It holds no rule of its own.
// It finds out who calls, asks the core whether they may, and logs who changed what.
package admin

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"bridge/core"
	"bridge/internal/auth"
	"bridge/internal/clock"
	"bridge/internal/cluster"
	"bridge/internal/link"
)

// Options connect a Handler to the parts that the core does not know.
type Options struct {
	Access  *auth.Directory
	Log     *slog.Logger
	Version string

	// Ready says why the broker does not serve yet, or no longer. It may be nil.
	Ready func() error
	// Failed is closed once only a restart helps. It may be nil.
	Failed <-chan struct{}
	// Reload applies the configuration file for the caller named by. After an error
	// nothing has changed, unless it is cluster.ErrPartlyReloaded.
	Reload func(by string) (changed, needsRestart []string, err error)
	// Backup tells size how long a consistent copy of the store is, and writes it to w.
	Backup func(ctx context.Context, w io.Writer, size func(int64)) error
	// FailedLogins counts those of this node. It may be nil.
	FailedLogins func() map[auth.Failure]int64
	// CertificateExpiry returns when the certificate that this node serves ends. It may be nil.
	CertificateExpiry func() time.Time
	// CertificateWarning says that this certificate has expired or will soon, or returns "". It may be nil.
	CertificateWarning func() string
	// DurablePrefix returns how the backlogs of a STOMP client's durable subscriptions begin.
	DurablePrefix func(client string) string
	// Links returns the state of the links. It may be nil.
	Links func() []link.Status
	// Components reports whether each of the XMPP component's domains is attached. It may be nil.
	Components func() map[string]bool
	// Rooms returns the JIDs of the rooms that show a topic. It may be nil.
	Rooms func(topic string) []string
	// Cluster returns the cluster as this node sees it. It is nil on a single node.
	Cluster func(context.Context) cluster.Status
}

// A Handler serves the admin listener. Its streams end when the broker stops.
type Handler struct {
	broker    *core.Broker
	dialOwner func(*http.Request) (net.Conn, error) // of a gateway, which has no broker
	isOwner   func() bool                           // whether the gateway's own node is that owner
	options   Options
	started   time.Time

	kept     keptLists
	trends   trends
	explorer explorer

	rulesMu sync.Mutex // held from the check of a rule until it is declared
	usersMu sync.Mutex // held from the check of a change to a user or a role until it is stored
}

// NewHandler returns a Handler for b. The caller guards it against foreign origins and hosts.
func NewHandler(b *core.Broker, o Options) *Handler {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return &Handler{broker: b, options: o, started: time.Now(), explorer: explorer{broker: b}}
}

// Run keeps the samples of the last hour, and lets go of the lists that nobody
// pages through any more, until ctx ends. A gateway needs none of that.
func (h *Handler) Run(ctx context.Context) {
	defer h.explorer.close()
	for {
		h.trends.record(h.broker.Operator())
		h.explorer.expireNames()
		h.kept.expire()
		if !clock.Sleep(ctx, sampleInterval) {
			return
		}
	}
}

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	if serveConsole(w, r) {
		return
	}
	if r.Method != http.MethodGet {
		defer h.kept.clear()
	}
	c := &call{w: w, r: r}
	if err := h.serve(c); err != nil {
		c.fail(err)
	}
}
