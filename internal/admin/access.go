package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/transport"
)

var errNoLogin = statusError{http.StatusUnauthorized, errors.New("this broker needs a user name and a password")}

// The actions of an operator come first. Whoever has one of them on a queue may see that it exists.
var (
	operatorActions = []core.Action{core.ActionBrowse, core.ActionPurge, core.ActionRedrive, core.ActionManage}
	allActions      = append(slices.Clone(operatorActions), core.ActionPublish, core.ActionSubscribe)
)

// login fills in who makes the call.
func (h *Handler) login(c *call) error {
	if h.dialOwner != nil && h.mayBeStoredUser(c.r) {
		return h.loginAtOwner(c)
	}
	access := h.options.Access
	credentials := credentialsOf(c.r)
	user, err := access.Login(credentials)
	switch {
	case err != nil && !errors.Is(err, core.ErrDenied):
		return err
	case err != nil && credentials.User+credentials.Password != "":
		listed, _ := access.Named(credentials.User) // any other name may be a password that was typed into the wrong field
		h.options.Log.Warn("admin login failed", "user", listed, "remote", c.r.RemoteAddr)
		if h.broker != nil {
			h.broker.Reporter().LoginRefused(core.ClientInfo{Protocol: "admin", Identity: core.Identity{Name: listed}, Remote: c.r.RemoteAddr}, err)
		}
		return statusError{http.StatusUnauthorized, errors.New(strings.TrimPrefix(err.Error(), core.ErrDenied.Error()+": "))}
	case err != nil, user.Name == "" && access.HasUsers():
		return errNoLogin
	}
	c.user, c.admin = user, access.IsAdmin(user)
	return nil
}

func credentialsOf(r *http.Request) core.Credentials {
	c, _ := transport.RequestCredentials("admin", r) // another scheme counts as no login
	return c
}

func (h *Handler) may(c *call, action core.Action, on core.Address) bool {
	return h.broker.Authorize(c.user, action, on) == nil
}

// sees reports whether the caller may know that a queue or a topic exists.
func (h *Handler) sees(c *call, a core.Address) bool {
	if c.admin || !a.Queue && h.may(c, core.ActionSubscribe, a) {
		return true
	}
	return slices.ContainsFunc(operatorActions, func(action core.Action) bool { return h.may(c, action, a) })
}

// viewer is sees for a list of queues, which each partition filters by itself.
func (c *call) viewer() operator.Viewer {
	if c.admin {
		return operator.Viewer{}
	}
	return operator.Viewer{User: c.user, Actions: operatorActions}
}

// allowed lists what the caller may do to an address, so that the console can say so beforehand.
func (h *Handler) allowed(c *call, on core.Address) []string {
	actions := []string{}
	for _, action := range allActions {
		if h.may(c, action, on) {
			actions = append(actions, string(action))
		}
	}
	return actions
}

// audit logs who tried an action, and how it ended.
func (h *Handler) audit(action string, c *call, err error) {
	level := slog.LevelInfo
	attrs := []slog.Attr{slog.String("action", action), slog.String("user", c.user.Name), slog.String("remote", c.r.RemoteAddr)}
	if c.name != "" {
		attrs = append(attrs, slog.String("target", fmt.Sprintf("%.1024s", c.name)))
	}
	if err != nil {
		level, attrs = slog.LevelWarn, append(attrs, slog.String("error", err.Error()))
	}
	h.options.Log.LogAttrs(c.r.Context(), level, "audit", attrs...)
}
