package admin

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/cluster"
)

//go:embed openapi.yaml
var openAPI []byte

func (h *Handler) description(c *call) error {
	c.begin("application/yaml")
	_, err := c.w.Write(openAPI)
	return err
}

// health fails only when a restart is the cure. A broker at its limits is healthy.
func (h *Handler) health(c *call) error {
	select {
	case <-h.options.Failed:
		return statusError{http.StatusServiceUnavailable, errStoreFailed}
	default:
	}
	c.begin("text/plain; charset=utf-8")
	_, err := io.WriteString(c.w, "ok\n")
	return err
}

// errStoreFailed leaves out the cause, which names files, because anyone may ask.
var errStoreFailed = errors.New("the store has failed; the log says why")

func (h *Handler) readiness(c *call) error {
	if h.options.Ready != nil {
		if err := h.options.Ready(); err != nil {
			return statusError{http.StatusServiceUnavailable, err}
		}
	}
	return h.health(c)
}

func (h *Handler) identity(c *call) error {
	return c.reply(api.Identity{
		User: c.user.Name, Admin: c.admin, Version: h.options.Version,
		MayPublish: h.options.Access.AllowsSome(c.user, core.ActionPublish, false),
		MayDeclare: h.options.Access.AllowsSome(c.user, core.ActionManage, true),
	})
}

func (h *Handler) usage(c *call) error { return c.reply(usageOf(h.broker.Operator().Stats().Usage)) }

func usageOf(u operator.Usage) api.Usage {
	return api.Usage{Memory: api.Gauge(u.Memory), Store: api.Gauge(u.Store), Temp: api.Gauge(u.Temp)}
}

func (h *Handler) stats(c *call) error {
	s := h.broker.Operator().Stats()
	protocols := make(map[string]api.Traffic, len(s.Protocols))
	for name, traffic := range s.Protocols {
		protocols[name] = api.Traffic(traffic)
	}
	return c.reply(api.Stats{
		Time: time.Now(), Started: h.started, Usage: usageOf(s.Usage), Protocols: protocols,
		Blocked: s.Blocked, Subscriptions: s.Subscriptions, Retained: s.Retained, Queues: s.Queues, Refused: s.Refused,
		Dead: byReason(s.Dead), Dropped: byReason(s.Dropped), LargeBacklogs: h.visibleBacklogs(c, s.LargeBacklogs),
		Blockages: h.visibleBlockages(c, s.Blockages), TopicPurges: s.TopicPurges, Unreached: s.Unreached,
	})
}

func byReason(counts map[core.Reason]int64) map[string]int64 {
	named := make(map[string]int64, len(counts))
	for reason, n := range counts {
		named[string(reason)] = n
	}
	return named
}

func (h *Handler) reload(c *call) error {
	changed, needsRestart, err := h.options.Reload(cmp.Or(c.user.Name, "an anonymous caller"))
	if errors.Is(err, cluster.ErrPartlyReloaded) {
		return statusError{http.StatusBadGateway, err}
	} else if err != nil {
		return statusError{http.StatusUnprocessableEntity, fmt.Errorf("nothing changed: %w", err)}
	}
	return c.reply(api.Reload{Changed: append([]string{}, changed...), NeedsRestart: append([]string{}, needsRestart...)})
}

func (h *Handler) backup(c *call) error {
	return h.options.Backup(c.r.Context(), download{newStream(c.w)}, func(size int64) {
		c.w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
		c.w.Header().Set("Content-Disposition", `attachment; filename="bridge-backup.db"`)
		c.begin("application/octet-stream")
	})
}

// A download gives up on a caller who stops reading, so that the store can let go of its snapshot.
type download struct{ stream }

func (d download) Write(p []byte) (int, error) {
	_ = d.SetWriteDeadline(time.Now().Add(stallTimeout)) // without one, the write still works
	return d.stream.Write(p)
}
