package feed

import (
	"fmt"
	"mime"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"bridge/core"
	"bridge/mapping"
)

const longestTTL = 100 * 365 * 24 * time.Hour

func (h *Handler) publishToQueue(r *request) error {
	m, err := h.readMessage(r, core.QueueAddress(r.name))
	if err != nil {
		return err
	}
	return h.publish(r, m)
}

func (h *Handler) publishToTopic(r *request) error {
	m, err := h.readMessage(r, core.TopicAddress(r.name))
	if err != nil {
		return err
	}
	if isAtom(m.ContentType) && h.keepsHistory(m.To) {
		return h.createEntry(r, m)
	}
	return h.publish(r, m)
}

func (h *Handler) publish(r *request, m *core.Message) error {
	if err := h.broker.Publish(r.Context(), r.client(""), m); err != nil {
		return err
	}
	r.answer(http.StatusOK, jsonType, fmt.Appendf(nil, "{\"id\":\"%d\"}\n", m.ID))
	return nil
}

// readMessage reads the body last, so that a client that will be refused need not send it.
func (h *Handler) readMessage(r *request, to core.Address) (*core.Message, error) {
	if err := h.checkPublisher(r, to); err != nil {
		return nil, err
	}
	r.only("ttl", "retain", "persistent", "priority", "delay", "group", "reply_to", "correlation_id", "header", "entry")
	m := &core.Message{
		To:            to,
		Origin:        r.origin(),
		ContentType:   r.Header.Get("Content-Type"),
		Headers:       r.messageHeaders(),
		Retain:        r.flag("retain", false),
		Priority:      int8(r.number("priority", mapping.StompPriority, 0, 9) - mapping.StompPriority),
		Group:         r.query.Get("group"),
		ReplyTo:       mapping.ParsePath(r.query.Get("reply_to")),
		CorrelationID: mapping.ParseCorrelationText(r.query.Get("correlation_id")),
	}
	if r.flag("persistent", true) {
		m.Guarantee = core.AtLeastOnce
	}
	if !isText(strings.Join(append([]string{m.ContentType, m.Group}, r.query["header"]...), " ")) {
		return nil, fmt.Errorf("%w header: headers, the group and the content type must be UTF-8 without NUL", core.ErrInvalid)
	}
	if m.Retain && to.Queue {
		r.misread("retain", "only a topic retains")
	}
	if r.query.Has("reply_to") && m.ReplyTo.Check() != nil {
		r.misread("reply_to", "write a topic, or $queue/NAME")
	}
	ttl, delay := r.duration("ttl", 0, time.Millisecond, longestTTL), r.duration("delay", 0, 0, longestTTL)
	err := r.parameterError()
	if err != nil {
		return nil, err
	}
	if m.Body, err = r.body(h.broker, h.broker.Limits().MessageSize); err != nil {
		return nil, err
	}
	if ttl > 0 {
		m.Deadline = core.Now().Add(ttl)
	}
	if delay > 0 {
		m.Due = core.Now().Add(delay)
	}
	return m, nil
}

func (h *Handler) checkPublisher(r *request, to core.Address) error {
	if err := to.Check(); err != nil {
		return err
	}
	return h.broker.Authorize(r.user, core.ActionPublish, to)
}

// messageHeaders come from the query, because HTTP's own lose their case and
// order, and proxies add to them.
func (r *request) messageHeaders() (headers []core.Header) {
	for _, text := range r.query["header"] {
		name, value, ok := strings.Cut(text, ":")
		if !ok || name == "" {
			r.misread("header", "write each as NAME:VALUE")
			return nil
		}
		headers = append(headers, core.Header{Name: name, Value: value})
	}
	return headers
}

func isText(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

func isAtom(contentType string) bool {
	name, _, _ := mime.ParseMediaType(contentType) // a malformed type is not Atom's
	return name == atomType
}
