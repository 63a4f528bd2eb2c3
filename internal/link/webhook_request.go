package link

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"bridge/core"
	"bridge/internal/jsonbody"
	"bridge/internal/version"
	"bridge/mapping"
)

// This file is a webhook's side of HTTP: what it asks, and what an answer means.

const (
	topicHeader       = "Bridge-Topic"
	idempotencyHeader = "Idempotency-Key"

	maxTopicHeaderBytes = 4000 // servers take about twice that in one header
	maxAnswerBytes      = 64 << 10
	quotedAnswerBytes   = 400
	maxRetryAfter       = time.Hour
)

// A posting is a message from the backlog, ready to go into a request.
type posting struct {
	delivery    *core.Delivery
	published   core.Instant
	from        core.Address // its topic, or the queue that it was taken from
	sentTo      core.Address // its topic even then, if it had one
	body        []byte
	contentType string
	empty       bool // its format gave nothing, so it is only acked
}

// asLine returns body without the line breaks that mean nothing: those at its end, and those in JSON.
func asLine(body []byte) []byte {
	body = bytes.TrimRight(body, "\r\n")
	var compact bytes.Buffer
	if bytes.ContainsAny(body, "\r\n") && json.Compact(&compact, body) == nil {
		return compact.Bytes()
	}
	return body
}

func newHTTPClient(s *settings, e endpoint) *http.Client {
	// Whatever the request says, the connection goes to the endpoint.
	connect := func(ctx context.Context, _, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, s.AckTimeout)
		defer cancel()
		return dial(ctx, e, s.tls)
	}
	return &http.Client{
		Transport: &http.Transport{
			DialContext: connect, DialTLSContext: connect, DisableCompression: true,
			IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: maxAnswerBytes,
		},
		// A redirect would take the messages and the login to a host that the operator never named.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// newRequest takes at least one posting, and none that is empty.
func (l *link) newRequest(ctx context.Context, e endpoint, batch []posting) (*http.Request, error) {
	body := batch[0].body
	if l.batch > 1 {
		body = make([]byte, 0, sizeOf(batch))
		for _, p := range batch {
			body = append(append(body, p.body...), '\n')
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "Bridge/"+version.String())
	request.Header.Set(idempotencyHeader, l.idempotencyKey(batch))
	if topics := topicsOf(batch); topics != "" {
		request.Header.Set(topicHeader, topics)
	}
	if l.header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", l.contentTypeOf(batch))
	}
	if e.hasLogin() {
		request.SetBasicAuth(e.username, e.password)
	}
	maps.Copy(request.Header, l.header)
	if host := l.header.Get("Host"); host != "" {
		request.Host = host
	}
	return request, nil
}

func sizeOf(batch []posting) (size int) {
	for _, p := range batch {
		size += len(p.body) + 1
	}
	return size
}

// idempotencyKey is the same for the same messages, after a restart too. The time sets
// a message apart from one that had its id, was sent, and did not survive a crash.
func (l *link) idempotencyKey(batch []posting) string {
	ids := append(make([]byte, 0, len(l.clientID)+16*len(batch)), l.clientID...)
	for _, p := range batch {
		ids = binary.BigEndian.AppendUint64(ids, p.delivery.ID())
		ids = binary.BigEndian.AppendUint64(ids, uint64(p.published))
	}
	sum := sha256.Sum256(ids)
	return hex.EncodeToString(sum[:16])
}

// topicsOf lists each topic once, written as in a URL. It returns "" if they are too long for a header.
func topicsOf(batch []posting) string {
	var list []string
	seen, size := map[core.Address]bool{}, 0
	for _, p := range batch {
		if seen[p.sentTo] {
			continue
		}
		seen[p.sentTo] = true
		escaped := strings.ReplaceAll(url.PathEscape(mapping.Path(p.sentTo)), "%2F", "/")
		size += len(escaped) + len(", ")
		if size > maxTopicHeaderBytes {
			return ""
		}
		list = append(list, escaped)
	}
	return strings.Join(list, ", ")
}

// sendsOwnType reports whether a request's Content-Type is the one that the publisher gave.
func (l *link) sendsOwnType(p posting) bool {
	usable := p.contentType != "" && len(p.contentType) <= 200 && httpguts.ValidHeaderFieldValue(p.contentType)
	return usable && l.batch == 1 && l.header.Get("Content-Type") == ""
}

func (l *link) contentTypeOf(batch []posting) string {
	notJSON := func(p posting) bool { return !jsonbody.Valid(jsonbody.Text(p.body)) }
	notText := func(p posting) bool { return !utf8.Valid(p.body) }
	switch isJSON := !slices.ContainsFunc(batch, notJSON); {
	case l.sendsOwnType(batch[0]):
		return batch[0].contentType
	case isJSON && l.batch == 1:
		return "application/json"
	case isJSON:
		return "application/x-ndjson"
	case slices.ContainsFunc(batch, notText):
		return "application/octet-stream"
	}
	return "text/plain; charset=utf-8"
}

// An answer is what a server has said to a request. As an error, it is one that says no.
type answer struct {
	status     int
	text       string // the start of its body
	retryAfter time.Duration
}

func (a *answer) Error() string {
	text := strings.TrimSpace(strconv.Itoa(a.status) + " " + http.StatusText(a.status))
	if a.status/100 == 3 {
		return text + "; a webhook follows no redirect, so give the new address as url"
	}
	return strings.TrimSuffix(text+": "+a.text, ": ")
}

// blamesContent reports whether the answer is about what the request carried. Any other is about the link.
func (a *answer) blamesContent(ownType bool) bool {
	switch a.status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return true
	case http.StatusConflict: // with a time, it says that an earlier try with this key is still at work
		return a.retryAfter == 0
	case http.StatusUnsupportedMediaType:
		return ownType
	}
	return false
}

func (a *answer) state() State {
	if a.status == http.StatusTooManyRequests || a.status == http.StatusServiceUnavailable || a.retryAfter > 0 {
		return Throttled
	}
	return Refused
}

// send returns nil for a status of 2xx, an *answer for another, and else why none came.
func send(client *http.Client, request *http.Request) error {
	response, err := client.Do(request)
	if err != nil {
		if quoting, ok := errors.AsType[*url.Error](err); ok {
			err = quoting.Err // the URL may hold a token
		}
		return err
	}
	defer response.Body.Close()
	// The status is all that counts, so an answer that breaks off is still an answer.
	text, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode/100 == 2 {
		return nil
	}
	start := strings.ToValidUTF8(string(text[:min(len(text), quotedAnswerBytes)]), "")
	return &answer{
		status: response.StatusCode, text: strings.Join(strings.Fields(start), " "),
		retryAfter: parseRetryAfter(response.Header, time.Now()),
	}
}

// parseRetryAfter reads seconds or a date. It counts to a date from the server's own clock, if the answer gives that.
func parseRetryAfter(header http.Header, now time.Time) time.Duration {
	text := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	at, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	if theirs, err := http.ParseTime(header.Get("Date")); err == nil {
		now = theirs
	}
	return min(max(at.Sub(now), 0), maxRetryAfter)
}

// explainRequest is for a request that got no answer.
func (l *link) explainRequest(err error) error {
	op, network := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("no answer came in %v; see ack_timeout", l.AckTimeout)
	case network && op.Op == "dial":
		return err
	}
	return explain(err)
}
