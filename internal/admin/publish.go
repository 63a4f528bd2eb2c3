package admin

import (
	"context"
	"io"
	"math"
	"net/http"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/transport"
)

// publish makes the caller a client, so that it is counted, and can be seen and disconnected while it is blocked.
func (h *Handler) publish(c *call) error {
	if err := c.onlyParameters(); err != nil {
		return err
	}
	limit := draftBytes(h.broker.Limits())
	body, allowance, err := transport.ReadBody(h.broker, c.w, c.r, c, limit)
	defer allowance.Release()
	if err := c.bodyRead(err, limit); err != nil {
		return err
	}
	if len(body) > transport.LargeBytes {
		// The JSON decoder's buffer doubles until it holds a whole draft, and then there is the message.
		if err := allowance.Grow(c.r.Context(), 4*int64(len(body))); err != nil {
			return err
		}
	}
	messages, err := parseDrafts(body)
	if err != nil {
		return err
	}
	for _, m := range messages {
		if m.To.Queue {
			if err := h.checkSpaces(c, m.To); err != nil {
				return err
			}
		}
	}
	f, err := h.follow(c, "publish "+messages[0].To.String(), io.Discard)
	if err != nil {
		return err
	}
	defer f.leave()
	context.AfterFunc(f.ctx, func() { f.Evict(context.Cause(f.ctx)) })

	published := 0
	for ; published < len(messages); published++ {
		if err = f.publish(messages[published]); err != nil {
			break
		}
	}
	if err := f.Sync(c.r.Context()); err != nil {
		return err
	}
	if err != nil {
		return partialError{api.Failure{Published: published}, err}
	}
	return c.done()
}

// publish waits while a limit blocks m.
func (f follower) publish(m *core.Message) error {
	defer f.Flush()
	err := f.Submit(core.Request{Message: m})
	if err != nil && f.ctx.Err() != nil {
		return statusError{http.StatusServiceUnavailable, context.Cause(f.ctx)}
	}
	return err
}

// draftBytes bounds a request to publish. It leaves room for base64 and for JSON's escapes.
func draftBytes(limits *core.Limits) int64 {
	if limits.MessageSize == 0 {
		return math.MaxInt64
	}
	return 2*limits.MessageSize + 1<<20
}
