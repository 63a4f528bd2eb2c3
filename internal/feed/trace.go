package feed

import (
	"cmp"
	"fmt"
	"strings"

	"bridge/core"
)

// claims returns the sender of a request, whether or not it was let in.
func (r *request) claims() core.ClientInfo {
	return core.ClientInfo{Protocol: protocol, Identity: core.Identity{Name: cmp.Or(r.user.Name, r.claimed)}, Remote: r.RemoteAddr}
}

// trace records a request or its outcome. Over HTTP a client has no name but its user's.
func (h *Handler) trace(r *request, d core.Direction, text string) {
	if h.broker.Reporter().Tracing() {
		h.broker.Reporter().Trace(r.claims(), d, text)
	}
}

// describe returns a line about r for a trace. It leaves out the query, the headers and a lease's token, which may be secret.
func (r *request) describe() string {
	path := r.URL.Path
	if r.name != "" && strings.HasPrefix(path, "/leases/") {
		path = "/leases/…" + strings.TrimPrefix(path, "/leases/"+r.name)
	}
	text := fmt.Sprintf("%s path=%.200q", r.Method, path)
	if r.ContentLength > 0 {
		text += fmt.Sprint(" bytes=", r.ContentLength)
	}
	return text
}
