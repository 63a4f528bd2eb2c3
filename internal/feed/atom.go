package feed

import (
	"cmp"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/mapping"
)

const (
	pageEntries = 50
	pageBytes   = 4 << 20 // a page ends early once its bodies come to this
	entryCopies = 4       // of a body, while it becomes an entry
)

// feed serves a page of a filter's history, newest first, as RFC 5005 pages it.
func (h *Handler) feed(r *request) error {
	r.only("before", "limit", "selector", "since")
	since := r.since()
	before := uint64(r.number("before", math.MaxInt64, 0, math.MaxInt64))
	limit := int(r.number("limit", pageEntries, 1, 1000))
	if err := cmp.Or(r.parameterError(), h.checkFilter(r)); err != nil {
		return err
	}
	selects, err := h.broker.Selector(r.query.Get("selector"))
	if err != nil {
		return err
	}
	var start uint64
	if since != 0 {
		start = h.broker.History().Start(r.name, since)
	}
	var page []*core.Message
	more, bytes := false, 0
	for m, err := range h.broker.History().Before(r.name, before) {
		if err != nil {
			return err
		}
		if m.ID <= start {
			break
		}
		if m.Time < since || !h.mayRead(r, m) || selects != nil && !selects(m) {
			continue
		}
		more = len(page) == limit || bytes >= pageBytes
		if more {
			break
		}
		page, bytes = append(page, m), bytes+len(m.Body)
		if err := r.reserveEntries(bytes); err != nil {
			return err
		}
	}
	out := h.appendFeedHead(r, page, more)
	if r.unchanged(pageTag(out, page)) {
		return nil
	}
	for _, m := range page {
		out = append(appendMember(out, r, m), '\n')
	}
	r.answer(http.StatusOK, atomType+"; charset=utf-8", append(out, "</feed>\n"...))
	return nil
}

// reserveEntries waits for the memory in which bodies of that size become entries.
func (r *request) reserveEntries(bytes int) error {
	if bytes <= writeStep {
		return nil
	}
	return r.output.reserve(r.Context(), entryCopies*bytes)
}

func (h *Handler) appendFeedHead(r *request, page []*core.Message, more bool) []byte {
	var updated core.Instant
	for _, m := range page {
		updated = max(updated, m.Time)
	}
	out := fmt.Appendf(nil, "%s<feed xmlns='%s'>\n<id>urn:bridge:topic:%s</id>\n<title>%s</title>\n<updated>%s</updated>\n",
		xml.Header, atomSpace, urnPart(r.name), escape(r.name), atomTime(updated.Time()))
	out = fmt.Appendf(out, "<author><name>%s</name></author>\n<generator>Bridge</generator>\n", escape(r.name))
	if topic := core.TopicAddress(r.name); topic.Check() == nil && !h.keepsHistory(topic) {
		out = append(out, "<subtitle>This topic keeps no history. A rule with the key history would give it one.</subtitle>\n"...)
	}
	link := func(rel, before string) {
		query := url.Values{"limit": r.query["limit"], "selector": r.query["selector"], "since": r.query["since"]}
		if before != "" {
			query.Set("before", before)
		}
		href := strings.TrimSuffix(r.absolute(topicPath(r.name))+"?"+query.Encode(), "?")
		out = fmt.Appendf(out, "<link rel='%s' type='%s' href=%s/>\n", rel, atomType, quote(href))
	}
	link("self", r.query.Get("before"))
	link("first", "")
	if more {
		link("next", strconv.FormatUint(page[len(page)-1].ID, 10))
	}
	return out
}

// pageTag needs no bodies, because a message never changes.
func pageTag(head []byte, page []*core.Message) string {
	sum := sha256.New()
	sum.Write(head)
	for _, m := range page {
		sum.Write([]byte(entryTag(m)))
	}
	return fmt.Sprintf(`"%x"`, sum.Sum(nil)[:12])
}

func entryTag(m *core.Message) string { return fmt.Sprintf(`"%d-%d"`, m.ID, m.Time) }

// unchanged sets the ETag, and answers 304 if the client has that version.
func (r *request) unchanged(tag string) bool {
	r.w.Header().Set("ETag", tag)
	r.w.Header().Set("Cache-Control", "private, no-cache")
	if !listsTag(strings.ReplaceAll(r.Header.Get("If-None-Match"), "W/", ""), tag) {
		return false
	}
	r.w.WriteHeader(http.StatusNotModified)
	return true
}

func listsTag(header, tag string) bool {
	for listed := range strings.SplitSeq(header, ",") {
		listed = strings.TrimSpace(listed)
		if listed == tag || listed == "*" {
			return true
		}
	}
	return false
}

// appendMember appends m's entry with what AtomPub adds to a member of a collection.
func appendMember(dst []byte, r *request, m *core.Message) []byte {
	return entryOf(m).appendTo(dst, fmt.Sprintf("<link xmlns='%s' rel='edit' href=%s/><edited xmlns='%s'>%s</edited>",
		atomSpace, quote(entryURL(r, m)), appSpace, atomTime(m.Time.Time())))
}

func entryURL(r *request, m *core.Message) string {
	return r.absolute(topicPath(m.To.Name)) + "?entry=" + url.QueryEscape(mapping.ItemID(m))
}

func (h *Handler) keepsHistory(topic core.Address) bool {
	return h.broker.Explain(topic).Policy.History > 0
}
