package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
)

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
	var to core.Address
	if err := to.UnmarshalText([]byte(draft.To)); err != nil {
		return nil, err
	}
	var headers []api.Header
	for _, name := range slices.Sorted(maps.Keys(draft.Headers)) {
		headers = append(headers, api.Header{Name: name, Value: draft.Headers[name]})
	}
	m, err := api.NewMessage(to, append(headers, draft.HeaderList...))
	if err != nil {
		return nil, err
	}
	m.Body, m.ContentType, m.Retain = draft.Bytes(), cmp.Or(draft.ContentType, m.ContentType), m.Retain || draft.Retain
	if m.Retain && m.To.Queue {
		return nil, fmt.Errorf("%w message: only a topic retains", core.ErrInvalid)
	}
	if draft.Persistent != nil && !*draft.Persistent {
		m.Guarantee = core.AtMostOnce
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
