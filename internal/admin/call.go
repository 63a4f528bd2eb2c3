package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/auth"
)

const (
	defaultPage = 100
	largestPage = 10_000

	// stallTimeout is how long a caller may leave a request unfinished, or a backup unread.
	stallTimeout = time.Minute
)

// A call is one request, and who makes it.
type call struct {
	w      http.ResponseWriter
	r      *http.Request
	name   string // of the queue, filter or client in the path
	query  url.Values
	user   core.Identity
	admin  bool
	dryRun bool // the route has taken it for one
	begun  bool // the answer's status has gone out
}

// parseQuery refuses a parameter that it cannot read. URL.Query would drop it,
// and a purge whose selector was dropped takes everything.
func (c *call) parseQuery() (err error) {
	if c.query, err = url.ParseQuery(c.r.URL.RawQuery); err != nil {
		return fmt.Errorf("%w query: %w", core.ErrInvalid, err)
	}
	// A browser cannot put the names . and .. into a path, however it escapes them.
	if c.name == "-" && c.query.Has("name") {
		c.name = c.query.Get("name")
		c.query.Del("name")
	}
	return nil
}

// onlyParameters refuses other parameters than those named, so that a misspelt one is not passed over.
func (c *call) onlyParameters(names ...string) error {
	for name, values := range c.query {
		switch {
		case !slices.Contains(names, name):
			return fmt.Errorf("%w parameter %.80q: this route takes [%s]", core.ErrInvalid, name, strings.Join(names, " "))
		case len(values) > 1:
			return fmt.Errorf("%w parameter %q: it is given twice", core.ErrInvalid, name)
		}
	}
	return nil
}

// only is onlyParameters for a route that has no body, where a parameter in one would be passed over too.
func (c *call) only(names ...string) error {
	if err := c.onlyParameters(names...); err != nil {
		return err
	}
	if c.r.ContentLength != 0 {
		body, err := c.body(1024)
		if text := strings.TrimSpace(string(body)); err != nil || text != "" && text != "{}" {
			return fmt.Errorf("%w body: this route takes its parameters in the query", core.ErrInvalid)
		}
	}
	return nil
}

// number returns a parameter that is a whole number, or zero if it is missing.
func (c *call) number(name string) (uint64, error) {
	text := c.query.Get(name)
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("%w %s %.80q: write a whole number", core.ErrInvalid, name, text)
	}
	return n, nil
}

// flag returns a parameter that is true or false.
func (c *call) flag(name string) (bool, error) {
	text := c.query.Get(name)
	if text == "" {
		return false, nil
	}
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, fmt.Errorf("%w %s %.80q: write true or false", core.ErrInvalid, name, text)
	}
	return on, nil
}

// limit returns how many items a page may hold.
func (c *call) limit() (int, error) {
	n, err := c.number("limit")
	if n == 0 {
		n = defaultPage
	}
	return int(min(n, largestPage)), err
}

// bound returns a parameter that limits what a call may do, or nil if it is missing. Zero allows nothing.
func (c *call) bound(name string) (*int64, error) {
	if !c.query.Has(name) {
		return nil, nil //nolint:nilnil // no bound is no error
	}
	n, err := strconv.ParseUint(c.query.Get(name), 10, 63)
	if err != nil {
		return nil, fmt.Errorf("%w %s %.80q: write a whole number", core.ErrInvalid, name, c.query.Get(name))
	}
	return new(int64(n)), nil
}

// scope reads up_to, limit and dry_run, and refuses any other parameter but those named.
func (c *call) scope(others ...string) (upTo uint64, limit *int64, err error) {
	var errs [4]error
	errs[0] = c.only(append(others, "up_to", "limit", "dry_run")...)
	upTo, errs[1] = c.number("up_to")
	limit, errs[2] = c.bound("limit")
	c.dryRun, errs[3] = c.flag("dry_run")
	return upTo, limit, cmp.Or(errs[:]...)
}

// conflict refuses a call because things are no longer as its caller saw them.
func conflict(format string, args ...any) error {
	return statusError{http.StatusConflict, fmt.Errorf(format, args...)}
}

// finds reports whether one of texts holds the search parameter, in any case.
func (c *call) finds(texts ...string) bool { return c.search().Finds(texts...) }

func (c *call) search() operator.Search { return operator.NewSearch(c.query.Get("search")) }

// body reads the request's body, of at most limit bytes.
func (c *call) body(limit int64) ([]byte, error) {
	c.extendReadDeadline()
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.r.Body, limit))
	return body, c.bodyRead(err, limit)
}

// Read reads the body from a caller that must not stall.
func (c *call) Read(p []byte) (int, error) {
	c.extendReadDeadline()
	return c.r.Body.Read(p)
}

func (c *call) extendReadDeadline() {
	_ = http.NewResponseController(c.w).SetReadDeadline(time.Now().Add(stallTimeout)) // without one, the read still works
}

// bodyRead ends the reading of the body, and turns its error into a refusal.
func (c *call) bodyRead(err error, limit int64) error {
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return fmt.Errorf("%w: the request's body is over %d bytes", core.ErrTooLarge, limit)
	}
	if err != nil && !errors.Is(err, core.ErrFull) {
		return fmt.Errorf("%w body: %w", core.ErrInvalid, err)
	}
	if err == nil {
		_ = http.NewResponseController(c.w).SetReadDeadline(time.Time{})
	}
	return err
}

// begin starts an answer that is written piece by piece.
func (c *call) begin(contentType string) {
	c.begun = true
	c.w.Header().Set("Content-Type", contentType)
	c.w.WriteHeader(http.StatusOK)
}

func (c *call) reply(answer any) error {
	writeJSON(c.w, http.StatusOK, answer)
	return nil
}

func (c *call) done() error {
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

// fail answers with err. Once an answer has begun, only breaking the connection tells the caller.
func (c *call) fail(err error) {
	if c.begun {
		panic(http.ErrAbortHandler)
	}
	writeError(c.w, err)
}

// A statusError is an error whose status does not follow from one of the core's kinds.
type statusError struct {
	status int
	error
}

// A partialError is a refusal that came after a part of the request was done.
type partialError struct {
	progress api.Failure
	error
}

func (e partialError) Unwrap() error { return e.error }

func statusOf(err error) int {
	if e, ok := errors.AsType[statusError](err); ok {
		return e.status
	}
	switch {
	case errors.Is(err, core.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, core.ErrDenied):
		return http.StatusForbidden
	case errors.Is(err, auth.ErrConflict):
		return http.StatusConflict
	case errors.Is(err, core.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, core.ErrNoReceiver), errors.Is(err, core.ErrSlow):
		return http.StatusConflict
	case errors.Is(err, core.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, core.ErrFull):
		return http.StatusInsufficientStorage
	case errors.Is(err, core.ErrStopping), errors.Is(err, core.ErrUnavailable), errors.Is(err, context.Canceled):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func writeError(w http.ResponseWriter, err error) {
	status := statusOf(err)
	if status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", `Basic realm="Bridge", charset="UTF-8"`)
	}
	partial, _ := errors.AsType[partialError](err)
	failure := partial.progress
	failure.Error = err.Error()
	writeJSON(w, status, failure)
}

func writeJSON(w http.ResponseWriter, status int, answer any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer) // fails only if the caller has gone
}
