package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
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

// parseDrafts reads one JSON object or more.
func parseDrafts(text []byte) (messages []*core.Message, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	for {
		var draft api.Draft
		if err := decoder.Decode(&draft); errors.Is(err, io.EOF) && len(messages) > 0 {
			return messages, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w message: %w", core.ErrInvalid, err)
		}
		m, err := messageFrom(draft)
		if err != nil {
			return nil, err
		}
		messages = append(messages, m)
	}
}

func messageFrom(draft api.Draft) (*core.Message, error) {
	if draft.Text != nil && draft.Binary != nil {
		return nil, fmt.Errorf("%w message: give body or body_base64, not both", core.ErrInvalid)
	}
	m := &core.Message{Body: draft.Bytes(), ContentType: draft.ContentType, Retain: draft.Retain}
	if err := m.To.UnmarshalText([]byte(draft.To)); err != nil {
		return nil, err
	}
	if m.Retain && m.To.Queue {
		return nil, fmt.Errorf("%w message: only a topic retains", core.ErrInvalid)
	}
	if draft.Persistent == nil || *draft.Persistent {
		m.Guarantee = core.AtLeastOnce
	}
	for _, name := range slices.Sorted(maps.Keys(draft.Headers)) {
		m.Headers = append(m.Headers, core.Header{Name: name, Value: draft.Headers[name]})
	}
	ttl, err := config.ParseDuration(cmp.Or(draft.TTL, "none"))
	if err != nil {
		return nil, fmt.Errorf("%w ttl: %w", core.ErrInvalid, err)
	}
	if ttl > 0 {
		m.Deadline = core.Now().Add(ttl)
	}
	return m, m.To.Check()
}
