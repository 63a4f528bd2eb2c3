package admin

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
)

// answeredByEachNode are the routes that must work while a cluster has no owner.
var answeredByEachNode = []string{"/healthz", "/readyz", "/api/v1/cluster", "/api/v1/me", "/api/v1/openapi.yaml"}

// certificateHeader carries the caller's verified certificate from a front to the owner.
const certificateHeader = "Bridge-Client-Certificate"

// NewFront returns the Handler for the admin listener of a cluster's node. It passes
// most requests on to the owner of partition 0, each over the connection that dial returns for it.
func NewFront(o Options, isOwner func() bool, dial func(*http.Request) (net.Conn, error)) *Handler {
	h := NewHandler(nil, o)
	h.isOwner = isOwner
	h.owner = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxy := httputil.ReverseProxy{
			Rewrite: toOwner,
			Transport: &http.Transport{
				DisableKeepAlives: true, DisableCompression: true,
				DialContext: func(context.Context, string, string) (net.Conn, error) { return dial(r) },
			},
			ErrorLog: slog.NewLogLogger(h.options.Log.Handler(), slog.LevelDebug),
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				writeError(w, statusError{http.StatusServiceUnavailable, fmt.Errorf("no answer from the owner of partition 0: %w", err)})
			},
		}
		proxy.ServeHTTP(w, r)
	})
	return h
}

// forwards reports whether a route is the owner's to answer. Of the metrics, only
// the owner's node shows the whole broker's, so that they add up over all nodes.
func (h *Handler) forwards(to route, r *http.Request) bool {
	switch {
	case h.owner == nil:
		return false
	case to.path == "/metrics":
		return h.isOwner()
	case slices.Contains(answeredByEachNode, to.path):
		return to.audience != anyone && h.mayBeStoredUser(r)
	default:
		return true
	}
}

// mayBeStoredUser reports whether the caller gives a name that only a partition could know.
func (h *Handler) mayBeStoredUser(r *http.Request) bool {
	c := credentialsOf(r)
	if c.User == "" && c.Certificate != nil {
		c.User = c.Certificate.Subject.CommonName
	}
	_, inFile := h.options.Access.Named(c.User)
	return c.User != "" && !inFile && h.options.Access.HasUsers()
}

func (h *Handler) forward(c *call) error {
	clear(c.w.Header()) // the owner sets them
	if strings.HasSuffix(c.r.URL.EscapedPath(), "/consume") {
		c.converse()
	}
	h.owner.ServeHTTP(c.w, c.r)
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

// BehindFront believes what a front says of the caller's certificate. Only fronts may reach it.
func BehindFront(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		der, _ := base64.StdEncoding.DecodeString(r.Header.Get(certificateHeader)) // then it does not parse
		if certificate, err := x509.ParseCertificate(der); err == nil {
			r = r.WithContext(r.Context())
			r.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{certificate}}}
		}
		next.ServeHTTP(w, r)
	})
}
