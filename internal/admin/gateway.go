package admin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/admin/api"
)

// answeredByEachNode are the routes that must work while a cluster has no owner.
var answeredByEachNode = []string{"/healthz", "/readyz", "/api/v1/cluster", "/api/v1/me", "/api/v1/openapi.yaml"}

// certificateHeader carries the caller's verified certificate from a gateway to the owner.
const certificateHeader = "Bridge-Client-Certificate"

// NewGateway returns the Handler for the admin listener of a cluster's node. It passes
// most requests on to the owner of partition 0, each over the connection that dial returns for it.
func NewGateway(o Options, isOwner func() bool, dial func(*http.Request) (net.Conn, error)) *Handler {
	h := NewHandler(nil, o)
	h.isOwner, h.dialOwner = isOwner, dial
	return h
}

// ownerTransport returns the way to the owner for one caller's request.
func (h *Handler) ownerTransport(r *http.Request) *http.Transport {
	return &http.Transport{
		DisableKeepAlives: true, DisableCompression: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return h.dialOwner(r) },
	}
}

func ownerUnreachable(cause error) error {
	return statusError{http.StatusServiceUnavailable, fmt.Errorf("no answer from the owner of partition 0: %w", cause)}
}

// forwards reports whether a route is the owner's to answer. Of the metrics, only
// the owner's node shows the whole broker's, so that they add up over all nodes.
func (h *Handler) forwards(to route) bool {
	switch {
	case h.dialOwner == nil:
		return false
	case to.path == "/metrics":
		return h.isOwner()
	default:
		return !slices.Contains(answeredByEachNode, to.path)
	}
}

// mayBeStoredUser reports whether the caller gives a name that only a partition could know,
// or asks about a token, which may name stored roles.
func (h *Handler) mayBeStoredUser(r *http.Request) bool {
	c := credentialsOf(r)
	if c.Bearer && r.URL.Path == "/api/v1/me" {
		return !h.options.Access.Open()
	}
	if c.User == "" && c.Certificate != nil {
		c.User = c.Certificate.Subject.CommonName
	}
	_, inFile := h.options.Access.Named(c.User)
	return c.User != "" && !inFile && !h.options.Access.Open()
}

// loginAtOwner fills in who makes a call that the gateway answers, but whose user it cannot know.
func (h *Handler) loginAtOwner(c *call) error {
	request, err := http.NewRequestWithContext(c.r.Context(), http.MethodGet, "/api/v1/me", nil)
	if err != nil {
		return err
	}
	request.Header["Authorization"] = c.r.Header["Authorization"]
	toOwner(&httputil.ProxyRequest{In: c.r, Out: request})
	response, err := h.ownerTransport(c.r).RoundTrip(request)
	if err != nil {
		return ownerUnreachable(err)
	}
	defer response.Body.Close()
	var answer struct {
		api.Identity
		api.Failure
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return ownerUnreachable(err)
	}
	if response.StatusCode != http.StatusOK {
		return statusError{response.StatusCode, errors.New(answer.Error)}
	}
	c.user, c.admin = core.Identity{Name: answer.User}, answer.Admin
	return nil
}

func (h *Handler) forward(c *call) error {
	clear(c.w.Header()) // the owner sets them
	if strings.HasSuffix(c.r.URL.EscapedPath(), "/consume") {
		c.enableFullDuplex()
	}
	proxy := httputil.ReverseProxy{
		Rewrite:      toOwner,
		Transport:    h.ownerTransport(c.r),
		ErrorLog:     slog.NewLogLogger(h.options.Log.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { writeError(w, ownerUnreachable(err)) },
	}
	proxy.ServeHTTP(c.w, c.r)
	return nil
}

func toOwner(r *httputil.ProxyRequest) {
	r.Out.URL.Scheme, r.Out.URL.Host = "http", "owner"
	// The proxy has dropped what it cannot parse, and a purge whose selector was dropped takes everything.
	r.Out.URL.RawQuery = r.In.URL.RawQuery
	r.Out.Header.Del(certificateHeader)
	if certificate := credentialsOf(r.In).Certificate; certificate != nil {
		r.Out.Header.Set(certificateHeader, base64.StdEncoding.EncodeToString(certificate.Raw))
	}
}

// BehindGateway believes what a gateway says of the caller's certificate. Only gateways may reach it.
func BehindGateway(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		der, _ := base64.StdEncoding.DecodeString(r.Header.Get(certificateHeader)) // then it does not parse
		if certificate, err := x509.ParseCertificate(der); err == nil {
			r = r.WithContext(r.Context())
			r.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{certificate}}}
		}
		next.ServeHTTP(w, r)
	})
}
