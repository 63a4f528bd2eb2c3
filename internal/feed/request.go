package feed

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"mime"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/transport"
	"bridge/mapping"
)

const (
	jsonType        = "application/json"
	eventStreamType = "text/event-stream"
	atomType        = "application/atom+xml"

	// stallTimeout ends a request whose client has stopped sending or reading.
	stallTimeout = 30 * time.Second
	writeStep    = 64 << 10
)

// A request is one HTTP exchange with a client that may have logged in.
type request struct {
	*http.Request
	w       http.ResponseWriter
	user    core.Identity
	claimed string // the user name that it gave, even if its login has failed
	name    string // of the topic, filter, queue or lease in the path
	query   url.Values
	errs    []error // of the parameters read so far

	output    output
	allowance *core.Allowance // the memory of its body, once that has been read
}

// client returns how the core is to know the request's sender.
func (r *request) client(name string) core.ClientInfo {
	return core.ClientInfo{Protocol: protocol, Name: name, Identity: r.user, Remote: r.RemoteAddr}
}

// origin marks a message as its user's own. An anonymous client owns nothing.
func (r *request) origin() string {
	if r.user.Name == "" {
		return ""
	}
	return protocol + ":" + r.user.Name
}

// setHeaders keeps a browser from running anything that we serve, and lets the page that asked read it.
func (r *request) setHeaders() {
	h := r.w.Header()
	h.Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	h.Add("Vary", "Origin")
	if origin := r.Header.Get("Origin"); origin != "" {
		h.Set("Access-Control-Allow-Origin", origin)
		h.Set("Access-Control-Allow-Credentials", "true")
		h.Set("Access-Control-Expose-Headers", "ETag, Location")
	}
}

func (r *request) answerPreflight(methods string) {
	h := r.w.Header()
	h.Set("Access-Control-Allow-Methods", methods)
	h.Set("Access-Control-Allow-Headers", "Authorization, Cache-Control, Content-Type, If-Match, If-None-Match, Last-Event-ID, Slug")
	h.Set("Access-Control-Max-Age", "600")
	r.w.WriteHeader(http.StatusNoContent)
}

// accepted returns the one of types that the Accept header likes best, or "" if it names none.
func (r *request) accepted(types ...string) (best string) {
	bestWeight := 0.0
	for choice := range strings.SplitSeq(strings.Join(r.Header.Values("Accept"), ","), ",") {
		name, params, _ := mime.ParseMediaType(choice) // a malformed choice names nothing
		weight, err := strconv.ParseFloat(params["q"], 64)
		if err != nil {
			weight = 1
		}
		if weight > bestWeight && slices.Contains(types, name) {
			best, bestWeight = name, weight
		}
	}
	return best
}

func (r *request) parseQuery() (err error) {
	if r.query, err = url.ParseQuery(r.URL.RawQuery); err != nil {
		return fmt.Errorf("%w query: %w", core.ErrInvalid, err)
	}
	return nil
}

func (r *request) misread(name, advice string) {
	r.errs = append(r.errs, fmt.Errorf("%w %s=%.40q: %s", core.ErrInvalid, name, r.query.Get(name), advice))
}

// only notes each parameter that is not among names, so that a misspelt one is not lost on us.
func (r *request) only(names ...string) {
	for name := range r.query {
		if !slices.Contains(names, name) {
			r.errs = append(r.errs, fmt.Errorf("%w parameter %.40q: there are %s", core.ErrInvalid, name, strings.Join(names, ", ")))
			return
		}
	}
}

// parameterError returns what was wrong with the parameters that have been read.
func (r *request) parameterError() error { return errors.Join(r.errs...) }

func (r *request) flag(name string, otherwise bool) bool {
	if !r.query.Has(name) {
		return otherwise
	}
	value, err := strconv.ParseBool(r.query.Get(name))
	if err != nil {
		r.misread(name, "write true or false")
	}
	return value
}

func (r *request) number(name string, otherwise, least, most int64) int64 {
	if !r.query.Has(name) {
		return otherwise
	}
	value, err := strconv.ParseInt(r.query.Get(name), 10, 64)
	if err != nil || value < least || value > most {
		r.misread(name, fmt.Sprintf("write a number from %d to %d", least, most))
	}
	return value
}

func (r *request) duration(name string, otherwise, least, most time.Duration) time.Duration {
	if !r.query.Has(name) {
		return otherwise
	}
	text, scale := r.query.Get(name), int64(1)
	if days, ok := strings.CutSuffix(text, "d"); ok && strings.Trim(days, "0123456789.") == "" {
		text, scale = days+"h", 24
	}
	value, err := time.ParseDuration(text)
	scaled := time.Duration(int64(value) * scale)
	switch {
	case err != nil:
		r.misread(name, "write a duration with its unit, such as 500ms, 90s or 7d")
	case int64(value) > int64(most)/scale:
		r.misread(name, fmt.Sprintf("the longest is %v", most))
	case value < 0 || scaled < least:
		r.misread(name, fmt.Sprintf("the shortest is %v", least))
	}
	return scaled
}

// since returns where in the history the request begins, or 0 if it does not say.
func (r *request) since() core.Instant {
	if !r.query.Has("since") {
		return 0
	}
	since, err := mapping.ParseTime("since", r.query.Get("since"))
	r.errs = append(r.errs, err)
	return since
}

// body reads up to limit bytes. A length that is only claimed takes no memory.
func (r *request) body(b *core.Broker, limit int64) ([]byte, error) {
	if limit == 0 {
		limit = math.MaxInt64
	}
	tooLarge := fmt.Errorf("%w: the body exceeds limits.message_size, which is %d", core.ErrTooLarge, limit)
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	body, allowance, err := transport.ReadBody(b, r.w, r.Request, r, limit)
	r.allowance = allowance
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, refusal(http.StatusRequestTimeout, "no more of the body arrived for %v", stallTimeout)
	case errors.Is(err, core.ErrFull):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf("%w body: %w", core.ErrInvalid, err)
	}
	// The server goes on reading, to notice a client that leaves while its publish is blocked.
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Time{})
	return body, nil
}

func (r *request) release() {
	r.output.close()
	if r.allowance != nil {
		r.allowance.Release()
	}
}

// Read reads the body from a client that must not stall.
func (r *request) Read(p []byte) (int, error) {
	r.extendReadDeadline()
	return r.Body.Read(p)
}

func (r *request) extendReadDeadline() {
	_ = http.NewResponseController(r.w).SetReadDeadline(time.Now().Add(stallTimeout)) // on a closed connection the read fails
}

func (r *request) refuse(err error) (status int) {
	status = statusOf(err, r.user.Name)
	passing := status == http.StatusServiceUnavailable || status == http.StatusInsufficientStorage
	if passing && r.Method == http.MethodGet && r.accepted(eventStreamType, jsonType, atomType) == eventStreamType {
		// A browser's EventSource gives up for good on an error status, and comes back to a stream that ends.
		r.answer(http.StatusOK, eventStreamType, []byte(retryField+notice("end", err)))
		return status
	}
	if status == http.StatusUnauthorized {
		r.w.Header().Set("WWW-Authenticate", `Basic realm="bridge", charset="UTF-8"`)
	}
	r.answer(status, jsonType, append(appendJSON(nil, map[string]string{"error": err.Error()}), '\n'))
	return status
}

// appendJSON escapes < and >, so that the text cannot pass for HTML either.
func appendJSON[T message | map[string]string | string](dst []byte, value T) []byte {
	text, _ := json.Marshal(value) // none of these holds anything that can fail
	return append(dst, text...)
}

// answer sends a whole answer. If the client has gone, there is nobody to tell.
func (r *request) answer(status int, contentType string, body []byte) {
	r.w.Header().Set("Content-Type", contentType)
	r.w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	r.w.WriteHeader(status)
	r.output.pending = body
	r.output.flush()
}

// absolute returns the URL by which the client reaches path.
func (r *request) absolute(path string) string {
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		return "https://" + r.Host + path
	}
	return "http://" + r.Host + path
}

// topicPath returns the path of a topic or a filter.
func topicPath(name string) string {
	levels, separator := strings.Split(name, "/"), "/"
	for i, level := range levels {
		levels[i] = url.PathEscape(level)
		if strings.Trim(level, ".") == "" {
			separator = "%2F" // clients and proxies would tidy such a level away
		}
	}
	return "/topics/" + strings.Join(levels, separator)
}
