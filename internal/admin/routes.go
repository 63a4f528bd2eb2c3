package admin

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"bridge/core"
)

// An audience is who may call a route. Past it, each route asks the core about the names that it touches.
type audience uint8

const (
	anyone audience = iota
	users
	admins
)

type route struct {
	method, path string
	audience     audience
	serve        func(*Handler, *call) error
	audit        string // what the audit log calls it, if it changes the broker or copies it
}

// routes is the whole API. A test holds openapi.yaml against it.
var routes = []route{
	{"GET", "/healthz", anyone, (*Handler).health, ""},
	{"GET", "/readyz", anyone, (*Handler).readiness, ""},
	{"GET", "/metrics", users, (*Handler).metrics, ""},
	{"GET", "/api/v1/openapi.yaml", anyone, (*Handler).description, ""},
	{"GET", "/api/v1/me", users, (*Handler).identity, ""},
	{"GET", "/api/v1/usage", users, (*Handler).usage, ""},
	{"GET", "/api/v1/stats", users, (*Handler).stats, ""},
	{"GET", "/api/v1/samples", users, (*Handler).listSamples, ""},
	{"GET", "/api/v1/attention", users, (*Handler).attention, ""},

	{"GET", "/api/v1/queues", users, (*Handler).listQueues, ""},
	{"GET", "/api/v1/queues/{name}", users, (*Handler).showQueue, ""},
	{"PUT", "/api/v1/queues/{name}", users, (*Handler).declareQueue, "declare queue"},
	{"DELETE", "/api/v1/queues/{name}", users, (*Handler).deleteQueue, "delete queue"},
	{"GET", "/api/v1/queues/{name}/messages", users, (*Handler).browseQueue, ""},
	{"POST", "/api/v1/queues/{name}/consume", users, (*Handler).consumeQueue, ""},
	{"POST", "/api/v1/queues/{name}/purge", users, (*Handler).purgeQueue, "purge queue"},
	{"POST", "/api/v1/queues/{name}/redrive", users, (*Handler).redrive, "redrive"},
	{"POST", "/api/v1/queues/{name}/move", users, (*Handler).move, "move"},
	{"POST", "/api/v1/queues/{name}/pause", users, (*Handler).pauseQueue, "pause queue"},
	{"POST", "/api/v1/queues/{name}/resume", users, (*Handler).resumeQueue, "resume queue"},
	{"GET", "/api/v1/queues/{name}/dead-letters", users, (*Handler).groupDeadLetters, ""},
	{"GET", "/api/v1/dead-stores", users, (*Handler).listDeadStores, ""},

	{"GET", "/api/v1/exchanges", users, (*Handler).listExchanges, ""},
	{"DELETE", "/api/v1/exchanges/{name}", users, (*Handler).deleteExchange, "delete exchange"},
	{"GET", "/api/v1/exchanges/{name}/bindings", users, (*Handler).listBindings, ""},
	{"GET", "/api/v1/exchanges/{name}/destinations", users, (*Handler).listDestinations, ""},

	{"GET", "/api/v1/topics", users, (*Handler).listTopics, ""},
	{"GET", "/api/v1/topics/{name}", users, (*Handler).showTopic, ""},
	{"PUT", "/api/v1/topics/{name}", users, (*Handler).declareTopic, "declare topic"},
	{"POST", "/api/v1/topics/{name}/purge", users, (*Handler).purgeTopic, "purge topic"},
	{"POST", "/api/v1/topics/{name}/replay", users, (*Handler).replay, "replay"},
	{"GET", "/api/v1/explorer", users, (*Handler).explore, ""},
	{"GET", "/api/v1/watch", users, (*Handler).watchTopics, ""},
	{"GET", "/api/v1/tail", users, (*Handler).tail, ""},
	{"POST", "/api/v1/messages", users, (*Handler).publish, ""},

	{"GET", "/api/v1/clients", users, (*Handler).listClients, ""},
	{"GET", "/api/v1/clients/{name}", users, (*Handler).showClient, ""},
	{"DELETE", "/api/v1/clients/{name}", admins, (*Handler).disconnect, "disconnect client"},
	{"GET", "/api/v1/clients/{name}/trace", admins, (*Handler).trace, "trace"},
	{"GET", "/api/v1/users", admins, (*Handler).listUsers, ""},
	{"PUT", "/api/v1/users/{name}", admins, (*Handler).putUser, "set user"},
	{"PUT", "/api/v1/users/{name}/password", admins, (*Handler).setPassword, "set password"},
	{"DELETE", "/api/v1/users/{name}", admins, (*Handler).removeUser, "remove user"},
	{"GET", "/api/v1/roles", admins, (*Handler).listRoles, ""},
	{"PUT", "/api/v1/roles/{name}", admins, (*Handler).putRole, "set role"},
	{"DELETE", "/api/v1/roles/{name}", admins, (*Handler).removeRole, "remove role"},
	{"GET", "/api/v1/cluster", users, (*Handler).showCluster, ""},
	{"GET", "/api/v1/links", users, (*Handler).listLinks, ""},
	{"POST", "/api/v1/reload", admins, (*Handler).reload, "reload"},
	{"GET", "/api/v1/backup", admins, (*Handler).backup, "backup"},
}

// find returns the route for a request, and the name in its path.
// It does ServeMux's job, because that cannot match the name "/" and does not refuse in JSON.
func find(w http.ResponseWriter, request *http.Request) (found route, name string, err error) {
	const nameAt = 4 // in /api/v1/queues/{name}
	segments := strings.Split(request.URL.EscapedPath(), "/")
	if len(segments) > nameAt && segments[nameAt] != "" {
		name, _ = url.PathUnescape(segments[nameAt]) // EscapedPath is well-formed
		segments[nameAt] = "{name}"
	}
	path := strings.Join(segments, "/")
	var methods []string
	for _, r := range routes {
		if r.path != path {
			continue
		}
		// HEAD serves health checks. On a stream it would never end.
		if r.method == request.Method || request.Method == http.MethodHead && r.audience == anyone {
			return r, name, nil
		}
		methods = append(methods, r.method)
	}
	if methods == nil {
		return route{}, "", fmt.Errorf("%w: no route %.200q; a / in a name is written %%2F", core.ErrNotFound, request.URL.EscapedPath())
	}
	allow := strings.Join(methods, ", ")
	w.Header().Set("Allow", allow)
	return route{}, "", statusError{http.StatusMethodNotAllowed, fmt.Errorf("this route takes %s, not %s", allow, request.Method)}
}

func (h *Handler) serve(c *call) error {
	r, name, err := find(c.w, c.r)
	if err != nil {
		return err
	}
	if h.forwards(r) {
		return h.forward(c)
	}
	c.name = name
	if r.audience != anyone {
		err = h.login(c)
	}
	if err == nil {
		err = h.run(r, c)
	}
	// A dry run changes nothing, and the console makes one for each dialog.
	if r.audit != "" && !c.dryRun {
		h.audit(r.audit, c, err)
	}
	return err
}

func (h *Handler) run(r route, c *call) error {
	if r.audience == admins && !c.admin {
		return fmt.Errorf("%w: only an admin may do this", core.ErrDenied)
	}
	if err := c.parseQuery(); err != nil {
		return err
	}
	return r.serve(h, c)
}
