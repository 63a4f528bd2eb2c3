package admin

import (
	"cmp"
	"slices"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/purge"
)

func (h *Handler) listTopics(c *call) error {
	limit, err := c.limit()
	if err != nil {
		return err
	}
	filter, after := cmp.Or(c.query.Get("match"), "#"), c.query.Get("after")
	if err := core.CheckFilter(filter); err != nil {
		return err
	}
	topics := wholeList(h, c, func() []string {
		return slices.DeleteFunc(h.broker.Operator().Topics(filter), func(topic string) bool {
			return !c.finds(topic) || !h.sees(c, core.TopicAddress(topic))
		})
	})
	page, more := pageOf(topics, limit, func(topic string) bool { return topic > after })
	answer := api.TopicPage{Topics: page, Total: len(topics)}
	if more {
		answer.Next = page[len(page)-1]
	}
	return c.reply(answer)
}

func (h *Handler) showTopic(c *call) error {
	address := core.TopicAddress(c.name)
	if err := core.CheckFilter(address.Name); err != nil {
		return err
	}
	if !h.sees(c, address) && !h.may(c, core.ActionPublish, address) {
		return h.broker.Authorize(c.user, core.ActionBrowse, address)
	}
	return c.reply(api.Topic{Name: address.Name, LastID: h.broker.Operator().LastID(), Terms: h.terms(c, address, h.broker.Explain(address).Policy)})
}

func (h *Handler) declareTopic(c *call) error {
	if err := core.CheckFilter(c.name); err != nil {
		return err
	}
	return h.declare(c, core.TopicAddress(c.name), h.showTopic)
}

func (h *Handler) purgeTopic(c *call) error {
	upTo, limit, err := c.scope()
	if err != nil {
		return err
	}
	purged, err := purge.Topic(c.r.Context(), h.broker, c.name, c.user, operator.NewScope(upTo, limit, c.dryRun))
	if err != nil {
		return err
	}
	if !c.dryRun {
		h.explorer.forget(func(topic string) bool {
			return core.MatchFilter(c.name, topic) && h.may(c, core.ActionPurge, core.TopicAddress(topic))
		})
	}
	return c.reply(api.TopicPurge{Purged: purged})
}
