package feed

import (
	"cmp"
	"crypto/rand"
	"encoding/xml"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"bridge/core"
	"bridge/mapping"
)

const (
	entryType      = atomType + ";type=entry"
	maxCollections = 10_000
)

// service lists the topics with a history that the user may read.
func (h *Handler) service(r *request) error {
	r.name = cmp.Or(r.query.Get("match"), "#")
	r.only("match")
	if err := cmp.Or(r.parameterError(), core.CheckFilter(r.name)); err != nil {
		return err
	}
	out := fmt.Appendf(nil, "%s<service xmlns='%s' xmlns:atom='%s'>\n<workspace>\n<atom:title>Topics</atom:title>\n",
		xml.Header, appSpace, atomSpace)
	listed := 0
	for _, name := range h.broker.Operator().Topics(r.name) {
		topic := core.TopicAddress(name)
		if !h.keepsHistory(topic) || h.broker.Authorize(r.user, core.ActionSubscribe, topic) != nil {
			continue
		}
		accepted := ""
		if h.broker.Authorize(r.user, core.ActionPublish, topic) == nil {
			accepted = entryType
		}
		out = fmt.Appendf(out, "<collection href=%s><atom:title>%s</atom:title><accept>%s</accept></collection>\n",
			quote(r.absolute(topicPath(name))), escape(name), accepted)
		listed++
		if listed == maxCollections {
			break
		}
	}
	r.answer(http.StatusOK, "application/atomsvc+xml; charset=utf-8", append(out, "</workspace>\n</service>\n"...))
	return nil
}

func (h *Handler) createEntry(r *request, m *core.Message) error {
	e, err := receiveEntry(m.Body)
	if err != nil {
		return err
	}
	m.Key = strings.ToLower(rand.Text())
	if err := h.publishEntry(r, m, e); err != nil {
		return err
	}
	r.w.Header().Set("Location", entryURL(r, m))
	r.answerEntry(http.StatusCreated, m)
	return nil
}

// publishEntry completes e first, so that every protocol shows the same id and author.
func (h *Handler) publishEntry(r *request, m *core.Message, e *entry) error {
	e.complete("urn:bridge:item:"+m.Key, time.Now(), cmp.Or(r.user.Name, "anonymous"))
	m.Body, m.ContentType, m.UTF8 = e.appendTo(nil, ""), atomType, true
	return h.broker.Publish(r.Context(), r.client(""), m)
}

func (h *Handler) readEntry(r *request) error {
	r.only("entry")
	if err := r.parameterError(); err != nil {
		return err
	}
	if err := h.checkFilter(r); err != nil {
		return err
	}
	m, err := h.findEntry(r)
	if err == nil {
		err = r.reserveEntries(len(m.Body))
	}
	if err == nil && !r.unchanged(entryTag(m)) {
		r.answerEntry(http.StatusOK, m)
	}
	return err
}

func (h *Handler) replaceEntry(r *request) error {
	m, err := h.readMessage(r, core.TopicAddress(r.name))
	if err != nil {
		return err
	}
	if !isAtom(m.ContentType) {
		return refusal(http.StatusUnsupportedMediaType, "an entry is replaced by one of type %s", entryType)
	}
	e, err := receiveEntry(m.Body)
	if err != nil {
		return err
	}
	return h.editEntry(r, func(old *core.Message) error {
		e.remove("id")
		e.add("id", "", entryOf(old).text("id"))
		m.Key, m.Retain = mapping.ItemID(old), m.Retain || h.isRetained(old)
		if err := h.publishEntry(r, m, e); err != nil {
			return err
		}
		if old.Key == "" { // the history replaces only by key
			if _, err := h.broker.Retract(r.Context(), r.name, old.ID); err != nil {
				return err
			}
		}
		r.answerEntry(http.StatusOK, m)
		return nil
	})
}

func (h *Handler) isRetained(m *core.Message) bool {
	for retained, err := range h.broker.History().Retained(m.To.Name) {
		return err == nil && retained.ID == m.ID
	}
	return false
}

func (h *Handler) deleteEntry(r *request) error {
	topic := core.TopicAddress(r.name)
	if err := h.checkPublisher(r, topic); err != nil && h.broker.Authorize(r.user, core.ActionPurge, topic) != nil {
		return err
	}
	return h.editEntry(r, func(old *core.Message) error {
		if _, err := h.broker.Retract(r.Context(), r.name, old.ID); err != nil {
			return err
		}
		h.log.Info("entry deleted", "topic", r.name, "entry", mapping.ItemID(old), "user", r.user)
		r.w.WriteHeader(http.StatusNoContent)
		return nil
	})
}

// editEntry lets one request at a time edit an entry, so that of two with the same If-Match only one wins.
func (h *Handler) editEntry(r *request, edit func(old *core.Message) error) error {
	key := [2]string{r.name, r.query.Get("entry")}
	if _, busy := h.editing.LoadOrStore(key, true); busy {
		return refusal(http.StatusConflict, "another request is changing this entry; read it again")
	}
	defer h.editing.Delete(key)
	old, err := h.findEntry(r)
	if err != nil {
		return err
	}
	if own := old.Origin != "" && old.Origin == r.origin(); !own {
		if err := h.broker.Authorize(r.user, core.ActionPurge, old.To); err != nil {
			return fmt.Errorf("the entry is somebody else's: %w", err)
		}
	}
	if wanted := r.Header.Get("If-Match"); wanted != "" && !listsTag(wanted, entryTag(old)) {
		return refusal(http.StatusPreconditionFailed, "the entry has changed since that version; read it again")
	}
	return edit(old)
}

func (h *Handler) findEntry(r *request) (*core.Message, error) {
	if err := core.TopicAddress(r.name).Check(); err != nil {
		return nil, err
	}
	id := r.query.Get("entry")
	for m, err := range h.broker.History().Before(r.name, math.MaxUint64) {
		if err != nil || mapping.ItemID(m) == id {
			return m, err
		}
	}
	return nil, fmt.Errorf("%w: the history of %.100q holds no entry %.100q", core.ErrNotFound, r.name, id)
}

func (r *request) answerEntry(status int, m *core.Message) {
	r.w.Header().Set("ETag", entryTag(m))
	r.w.Header().Set("Content-Location", entryURL(r, m))
	r.answer(status, entryType+";charset=utf-8", append(appendMember([]byte(xml.Header), r, m), '\n'))
}
