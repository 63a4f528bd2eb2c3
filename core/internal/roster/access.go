package roster

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// This file says what a client may do.

var errLoginExpired = fmt.Errorf("%w: its token has expired", fault.ErrDenied)

// Authorize fails with ErrDenied unless the client may act on an address.
func (c *Conn) Authorize(action policy.Action, on message.Address) error {
	if c.Info.Trusted {
		return nil
	}
	return c.roster.Rules.Load().Authorize(c.Info.Identity, action, on)
}

// CheckPublish reports why the client could not publish m, however much room there is.
func (c *Conn) CheckPublish(m *message.Message) error {
	limits := &c.roster.Rules.Load().Limits
	if err := cmp.Or(m.To.Check(), c.Authorize(policy.ActionPublish, m.To)); err != nil {
		return err
	}
	if !m.To.Queue {
		if err := limits.CheckDepth(m.To.Name); err != nil {
			return err
		}
	}
	return c.CheckContent(m, limits)
}

// CheckContent is CheckPublish for all but the message's address.
func (c *Conn) CheckContent(m *message.Message, limits *policy.Limits) error {
	if m.Retain && !m.To.Queue && m.To.IsReplyAddress() {
		return fmt.Errorf("%w: a temporary topic retains nothing", fault.ErrDenied)
	}
	// Without this check, a responder could be made to write where the asker has no business.
	if to := m.ReplyTo; !to.IsZero() && c.Authorize(policy.ActionSubscribe, to) != nil && c.Authorize(policy.ActionPublish, to) != nil {
		return fmt.Errorf("%w: the sender may neither read nor write its reply address %.200q", fault.ErrDenied, to)
	}
	return limits.CheckMessage(m)
}

// CheckSubscribe reports why the client could not subscribe to a filter.
func (c *Conn) CheckSubscribe(filter string) error {
	if err := message.CheckFilter(filter); err != nil {
		return err
	}
	if err := c.roster.Rules.Load().Limits.CheckDepth(filter); err != nil {
		return err
	}
	if err := c.Authorize(policy.ActionSubscribe, message.TopicAddress(filter)); err != nil {
		return err
	}
	if message.TopicAddress(filter).IsReplyAddress() && !strings.HasPrefix(filter, c.ReplyPrefix()) {
		return fmt.Errorf("%w: temporary topic %.80q belongs to another connection", fault.ErrDenied, filter)
	}
	return nil
}

// ReplyPrefix returns what the client's temporary topics begin with.
func (c *Conn) ReplyPrefix() string {
	return message.ReplyTopicPrefix + strconv.FormatUint(c.ID, 36) + "/"
}

func (c *Conn) checkLogin(rules *policy.Rules) error {
	if c.Info.Trusted || rules.Permissions == nil || rules.Permissions.Admits(c.Info.Identity) {
		return nil
	}
	return fmt.Errorf("%w: %s may not connect", fault.ErrDenied, c.Info.Identity.Described())
}

// checkStillAllowed reports why new rules end the connection. Subscriptions need
// no check: a topic's receivers are filtered by their permissions.
func (c *Conn) checkStillAllowed(rules *policy.Rules) error {
	if err := c.checkLogin(rules); err != nil {
		return err
	}
	for _, name := range c.owner.NamedQueues() {
		if err := c.Authorize(policy.ActionSubscribe, message.QueueAddress(name)); err != nil {
			return err
		}
	}
	return nil
}

// RenewLogin gives the client the end of a new login, which must be the same in all else. One goroutine calls it.
func (c *Conn) RenewLogin(user policy.Identity) error {
	if user.Lasting() != c.Info.Identity.Lasting() {
		return fmt.Errorf("%w: it is for another user or other roles; connect again", fault.ErrDenied)
	}
	c.expireLoginAt(user.Expires)
	return nil
}

// expireLoginAt takes 0 for never.
func (c *Conn) expireLoginAt(end message.Instant) {
	switch {
	case c.loginExpiry != nil && end == 0:
		c.loginExpiry.Stop()
	case c.loginExpiry != nil:
		c.loginExpiry.Reset(time.Until(end.Time()))
	case end != 0:
		timer := time.AfterFunc(time.Until(end.Time()), func() { c.Evict(errLoginExpired) })
		context.AfterFunc(c.Context, func() { timer.Stop() })
		c.loginExpiry = timer
	}
}
