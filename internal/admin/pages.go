package admin

import (
	"maps"
	"slices"
	"sort"
	"sync"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

const (
	// A list that is longer than leastKept is kept for keptListLife, so that reading its 100 pages does not collect it 100 times.
	leastKept    = 1000
	keptListLife = 10 * time.Second
	mostKept     = 4
)

// keptLists remember, for the later pages of a long list, what its first page has worked out.
type keptLists struct {
	mu    sync.Mutex
	lists []keptList // oldest first
}

type keptList struct {
	key   listKey
	at    time.Time
	value any
}

// A listKey is the same for all pages that one caller reads of a list.
type listKey struct {
	path, query string
	user        core.Identity
}

func (c *call) listKey() listKey {
	query := maps.Clone(c.query)
	query.Del("after")
	query.Del("limit")
	return listKey{c.r.URL.EscapedPath(), query.Encode(), c.user.Lasting()}
}

// get returns nil for a first page, which is always up to date.
func (k *keptLists) get(c *call) any {
	k.expire()
	key := c.listKey()
	k.mu.Lock()
	defer k.mu.Unlock()
	if i := slices.IndexFunc(k.lists, func(l keptList) bool { return l.key == key }); i >= 0 && c.query.Get("after") != "" {
		return k.lists[i].value
	}
	return nil
}

// keep remembers a value for a list of some length.
func (k *keptLists) keep(c *call, length int, value any) {
	key := c.listKey()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lists = slices.DeleteFunc(k.lists, func(l keptList) bool { return l.key == key })
	if length > leastKept {
		k.lists = append(k.lists, keptList{key, time.Now(), value})
		k.lists = slices.Delete(k.lists, 0, max(len(k.lists)-mostKept, 0))
	}
}

func (k *keptLists) expire() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lists = slices.DeleteFunc(k.lists, func(l keptList) bool { return time.Since(l.at) > keptListLife })
}

// clear lets the next page show a change that was made through the API.
func (k *keptLists) clear() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lists = nil
}

// wholeList returns what collect does, now or for an earlier page. The caller must not change it.
func wholeList[T any](h *Handler, c *call, collect func() []T) []T {
	list, ok := h.kept.get(c).([]T)
	if !ok {
		list = collect()
		h.kept.keep(c, len(list), list)
	}
	return list
}

// countedPage returns the page that find does. It has the whole list counted, unless an earlier page had.
func countedPage[T any](h *Handler, c *call, find func(count bool) (operator.Page[T], error)) (operator.Page[T], error) {
	total, known := h.kept.get(c).(int)
	page, err := find(!known)
	if known {
		page.Total = total
	} else if err == nil {
		h.kept.keep(c, page.Total, page.Total)
	}
	return page, err
}

// pageOf returns up to limit of the items that follow a cursor, and whether more are left.
func pageOf[T any](sorted []T, limit int, follows func(T) bool) (page []T, more bool) {
	rest := sorted[sort.Search(len(sorted), func(i int) bool { return follows(sorted[i]) }):]
	if len(rest) == 0 {
		return []T{}, false
	}
	return rest[:min(limit, len(rest))], len(rest) > limit
}
