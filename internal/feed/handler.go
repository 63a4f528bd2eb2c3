// Package feed serves HTTP clients: publishing, server-sent events, long polls,
// leases on queues, and each topic's history as an Atom feed with AtomPub.
package feed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"bridge/core"
	"bridge/internal/transport"
)

const protocol = "http"

// Options are what a Handler needs besides the broker.
type Options struct {
	Auth core.Authenticator
	Log  *slog.Logger
}

// A Handler serves the http listener. It belongs behind transport.Origins.Guard,
// for it grants CORS to every page whose request reaches it.
type Handler struct {
	broker *core.Broker
	auth   core.Authenticator
	log    *slog.Logger
	tails  *tails
	leases *leases

	editing sync.Map // the topic and id of each entry that a request is changing
}

// NewHandler returns a Handler for the clients of b.
func NewHandler(b *core.Broker, o Options) *Handler {
	return &Handler{broker: b, auth: o.Auth, log: o.Log, tails: newTails(b), leases: newLeases(b)}
}

// Close ends all streams, gives all leased messages back, and waits for both.
func (h *Handler) Close() error {
	h.tails.close()
	h.leases.close()
	return nil
}

// An endpoint answers a request, or returns the refusal before it has written anything.
type endpoint func(*request) error

// ServeHTTP implements http.Handler.
func (h *Handler) ServeHTTP(w http.ResponseWriter, hr *http.Request) {
	r := &request{Request: hr, w: w, output: output{broker: h.broker, w: w}}
	defer r.release()
	r.setHeaders()
	if r.ContentLength != 0 { // the server also reads a body that we refuse
		r.extendReadDeadline()
	}
	err := h.serve(r)
	if err == nil {
		h.trace(r, core.ToClient, "done")
	} else if hr.Context().Err() == nil {
		status := r.refuse(err)
		h.trace(r, core.ToClient, fmt.Sprint(status, " ", http.StatusText(status)))
		level := slog.LevelDebug
		if status == http.StatusInternalServerError {
			level = slog.LevelError
		}
		h.log.Log(context.Background(), level, "request refused", "protocol", protocol,
			"remote", r.RemoteAddr, "user", r.user, "method", r.Method, "status", status, "reason", err)
	}
}

func (h *Handler) serve(r *request) error {
	if err := r.parseQuery(); err != nil {
		return err
	}
	methods := h.route(r)
	if methods == nil {
		return fmt.Errorf("%w: there is no %.100q; there are /topics/NAME, /queues/NAME, /leases and /atom", core.ErrNotFound, r.URL.Path)
	}
	answer, ok := methods[r.Method]
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		r.w.Header().Set("Allow", allowed)
		if r.Method != http.MethodOptions {
			return refusal(http.StatusMethodNotAllowed, "this address takes only %s", allowed)
		}
		r.answerPreflight(allowed)
		return nil
	}
	if err := h.login(r); err != nil {
		return err
	}
	return answer(r)
}

// route does without http.ServeMux, which would redirect the topic a//b to a/b.
func (h *Handler) route(r *request) map[string]endpoint {
	root, name, named := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	r.name = name
	switch {
	case root == "topics" && named && r.query.Has("entry"):
		return map[string]endpoint{"GET": h.readEntry, "HEAD": h.readEntry, "PUT": h.replaceEntry, "DELETE": h.deleteEntry}
	case root == "topics" && named:
		return map[string]endpoint{"GET": h.follow, "HEAD": h.feed, "POST": h.publishToTopic}
	case root == "queues" && named:
		return map[string]endpoint{"POST": h.publishToQueue}
	case root == "atom" && name == "":
		return map[string]endpoint{"GET": h.service, "HEAD": h.service}
	case root != "leases":
		return nil
	}
	lease, verb, _ := strings.Cut(name, "/")
	r.name = lease
	switch {
	case name == "":
		return map[string]endpoint{"POST": h.leases.take}
	case verb == "":
		return map[string]endpoint{"DELETE": h.leases.settle((*core.Client).Ack)}
	case verb == "cancel":
		return map[string]endpoint{"POST": h.leases.settle((*core.Client).Requeue)}
	case verb == "reject":
		return map[string]endpoint{"POST": h.leases.reject}
	case verb == "extend":
		return map[string]endpoint{"POST": h.leases.extend}
	}
	return nil
}

func (h *Handler) login(r *request) error {
	c, ok := transport.RequestCredentials(protocol, r.Request)
	if !ok {
		return refusal(http.StatusUnauthorized, "log in with HTTP Basic, a bearer token or a client certificate")
	}
	var err error
	r.user, err = h.auth.Login(c)
	r.claimed = c.User
	if h.broker.Reporter().Tracing() {
		h.trace(r, core.FromClient, r.describe())
	}
	if err != nil && c.User+c.Password != "" {
		h.log.Info("login failed", "protocol", protocol, "user", transport.Excerpt(c.User), "remote", r.RemoteAddr, "reason", err)
		h.broker.Reporter().LoginRefused(r.claims(), err)
	}
	return err
}

// follow answers a GET of a filter in the form that the client asks for.
func (h *Handler) follow(r *request) error {
	r.w.Header().Add("Vary", "Accept")
	switch wanted := r.accepted(eventStreamType, jsonType, atomType); {
	case wanted == eventStreamType:
		return h.stream(r)
	case wanted == jsonType, wanted == "" && (r.query.Has("wait") || r.query.Has("after")):
		return h.poll(r)
	default:
		return h.feed(r)
	}
}

// mayRead reports whether the user may see m now. A filter that is allowed may
// hold topics that are not, and a reload may have come since m was kept.
func (h *Handler) mayRead(r *request, m *core.Message) bool {
	return h.broker.Authorize(r.user, core.ActionSubscribe, m.To) == nil
}

// checkFilter reports why the user cannot read the filter that r names.
func (h *Handler) checkFilter(r *request) error {
	if err := core.CheckFilter(r.name); err != nil {
		return err
	}
	return h.broker.Authorize(r.user, core.ActionSubscribe, core.TopicAddress(r.name))
}

// A statusError is a refusal for which the core has no kind.
type statusError struct {
	status int
	text   string
}

func (e *statusError) Error() string { return e.text }

func refusal(status int, format string, args ...any) error {
	return &statusError{status, fmt.Sprintf(format, args...)}
}

func statusOf(err error, user string) int {
	if own, ok := errors.AsType[*statusError](err); ok {
		return own.status
	}
	switch {
	case errors.Is(err, core.ErrDenied) && user == "":
		return http.StatusUnauthorized
	case errors.Is(err, core.ErrDenied):
		return http.StatusForbidden
	case errors.Is(err, core.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, core.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, core.ErrDeleted):
		return http.StatusGone
	case errors.Is(err, core.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, core.ErrFull):
		return http.StatusInsufficientStorage
	case errors.Is(err, core.ErrStopping), errors.Is(err, core.ErrUnavailable), errors.Is(err, core.ErrKicked), errors.Is(err, core.ErrSlow):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}
