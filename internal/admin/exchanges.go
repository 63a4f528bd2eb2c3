package admin

import (
	"net/http"
	"slices"
	"strings"

	"bridge/core"
	"bridge/internal/admin/api"
)

func (h *Handler) listExchanges(c *call) error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	exchanges := wholeList(h, c, func() []core.Exchange {
		return slices.DeleteFunc(h.broker.Operator().Exchanges(), func(e core.Exchange) bool {
			_, local := core.SplitNamespace(e.Name)
			return local == core.DefaultExchange || !c.finds(e.Name) || !h.sees(c, core.ExchangeTopic(e.Name))
		})
	})
	after := c.query.Get("after")
	page, more := pageOf(exchanges, limit, func(e core.Exchange) bool { return e.Name > after })
	answer := api.ExchangePage{Exchanges: []api.Exchange{}, Total: len(exchanges)}
	for _, e := range page {
		answer.Exchanges = append(answer.Exchanges, api.Exchange{
			Name: e.Name, Type: string(e.Kind), Durable: e.Durable, AutoDelete: e.AutoDelete, Internal: e.Internal,
			Alternate: e.Alternate, Bindings: h.broker.Operator().CountBindings(e.Name),
		})
	}
	if more {
		answer.Next = page[len(page)-1].Name
	}
	return c.reply(answer)
}

// findExchange reports why the caller cannot look at the exchange in the path.
func (h *Handler) findExchange(c *call) error {
	if guard := core.ExchangeTopic(c.name); !h.sees(c, guard) {
		return h.broker.Authorize(c.user, core.ActionBrowse, guard)
	}
	_, err := h.broker.Exchange(c.name)
	return err
}

func (h *Handler) listBindings(c *call) error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	if err := h.findExchange(c); err != nil {
		return err
	}
	bindings := wholeList(h, c, func() []core.Binding {
		return slices.DeleteFunc(h.broker.Operator().Bindings(c.name), func(b core.Binding) bool {
			on := core.QueueAddress(b.Destination)
			if b.ToExchange {
				on = core.ExchangeTopic(b.Destination)
			}
			return !c.finds(b.Destination, b.Key) || !h.sees(c, on)
		})
	})
	after := c.query.Get("after")
	page, more := pageOf(bindings, limit, func(b core.Binding) bool { return cursorOf(b) > after })
	answer := api.BindingPage{Bindings: []api.Binding{}, Total: len(bindings)}
	for _, b := range page {
		answer.Bindings = append(answer.Bindings, bindingOf(b))
	}
	if more {
		answer.Next = cursorOf(page[len(page)-1])
	}
	return c.reply(answer)
}

// cursorOf rises in the order of Operator.Bindings.
func cursorOf(b core.Binding) string {
	return strings.Join([]string{b.Destination, b.Key, b.Identity()}, "\x00")
}

func bindingOf(b core.Binding) api.Binding {
	shown := api.Binding{Destination: core.QueueAddress(b.Destination).String(), Key: b.Key, Arguments: make(map[string]string)}
	if b.ToExchange {
		shown.Destination = "exchange:" + b.Destination
	}
	for _, a := range b.Arguments {
		shown.Arguments[a.Name] = a.Value
	}
	return shown
}

func (h *Handler) listDestinations(c *call) error {
	if err := c.only("key", "header"); err != nil {
		return err
	}
	if err := h.findExchange(c); err != nil {
		return err
	}
	var headers []core.Header
	for _, pair := range c.query["header"] {
		name, value, _ := strings.Cut(pair, "=")
		headers = append(headers, core.Header{Name: name, Value: value})
	}
	answer := api.Destinations{Destinations: []string{}}
	for _, to := range h.broker.Operator().Destinations(c.name, c.query.Get("key"), headers) {
		if h.sees(c, to) {
			answer.Destinations = append(answer.Destinations, to.String())
		}
	}
	slices.Sort(answer.Destinations)
	return c.reply(answer)
}

func (h *Handler) deleteExchange(c *call) error {
	if err := c.only(); err != nil {
		return err
	}
	if err := h.broker.Authorize(c.user, core.ActionManage, core.ExchangeTopic(c.name)); err != nil {
		return err
	}
	if err := h.broker.Operator().DeleteExchange(c.r.Context(), c.name); err != nil {
		return err
	}
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}
