package admin

import (
	"cmp"
	"fmt"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/mapping"
)

// time returns a parameter that says how long ago or when, or zero if it is missing.
func (c *call) time(name string) (core.Instant, error) {
	if c.query.Get(name) == "" {
		return 0, nil
	}
	return mapping.ParseTime(name, c.query.Get(name))
}

func (h *Handler) replay(c *call) error {
	since, sinceErr := c.time("since")
	until, untilErr := c.time("until")
	if err := cmp.Or(c.only("since", "until", "selector", "to"), sinceErr, untilErr); err != nil {
		return err
	}
	to := api.ParseAddress(c.query.Get("to"), core.QueueAddress)
	switch {
	case since == 0:
		return fmt.Errorf("%w query: give since, such as 1h", core.ErrInvalid)
	case until != 0 && until <= since:
		return fmt.Errorf("%w query: until must be later than since", core.ErrInvalid)
	case !to.Queue || to.Name == "":
		return fmt.Errorf("%w query: give a queue as to, such as queue:orders", core.ErrInvalid)
	}
	replayed, err := h.broker.Operator().CopyHistory(c.r.Context(), operator.HistoryCopy{
		User: c.user, Filter: c.name, Selector: c.query.Get("selector"), Since: since, Until: until, Queue: to.Name,
	})
	if err != nil {
		return partialError{api.Failure{Replayed: replayed}, err}
	}
	return c.reply(api.Replay{Replayed: replayed})
}
