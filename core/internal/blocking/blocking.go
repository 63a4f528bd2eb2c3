// Package blocking knows which publishers wait for room, and why.
package blocking

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"bridge/core/internal/fault"
	"bridge/core/internal/loglimit"
)

// A State is one publisher's. The zero State is not blocked. It is safe for concurrent use.
type State struct {
	active  atomic.Bool
	cause   atomic.Pointer[error]
	watcher *watcher
}

type watcher struct {
	tell func(cause error)

	mu      sync.Mutex // One wait's goroutine may still be telling when the next one starts.
	blocked bool
}

// Active reports whether a limit holds the publisher back.
func (s *State) Active() bool { return s.active.Load() }

// SetCause notes the refusal that the publisher has to wait for.
func (s *State) SetCause(refusal error) { s.cause.Store(&refusal) }

// Cause describes the last of those.
func (s *State) Cause() string { return Describe(s.cause.Load()) }

// Describe returns the words of a refusal that name its limit, or "" for nil.
func Describe(refusal *error) string {
	if refusal == nil {
		return ""
	}
	return strings.TrimPrefix((*refusal).Error(), fault.ErrFull.Error()+": ")
}

// Watch has Report call tell. It must come before any other call.
func (s *State) Watch(tell func(cause error)) { s.watcher = &watcher{tell: tell} }

// Report takes the cause of a wait that begins, or nil after one that may have been the last.
// It tells the watcher, if there is one, once when a block starts and once when that ends.
func (s *State) Report(cause error) {
	w := s.watcher
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if blocked := cause != nil; blocked != w.blocked && blocked == s.Active() {
		w.blocked = blocked
		w.tell(cause)
	}
}

// Publishers are all that are blocked, including those that have no connection. The zero value has none.
type Publishers struct {
	logged loglimit.Causes

	mu  sync.Mutex // No other lock is taken under it.
	all map[*State]struct{}
}

// Set counts a publisher among the blocked ones, or no longer.
func (p *Publishers) Set(s *State, blocked bool) {
	if s.active.Swap(blocked) == blocked {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !s.Active() {
		delete(p.all, s)
		return
	}
	if p.all == nil {
		p.all = make(map[*State]struct{})
	}
	p.all[s] = struct{}{}
}

// Summary returns how many are blocked, and the commonest causes.
func (p *Publishers) Summary() (publishers int64, causes []fault.Blockage) {
	p.mu.Lock()
	all := slices.Collect(maps.Keys(p.all))
	p.mu.Unlock()
	for _, s := range all {
		if cause := s.Cause(); cause != "" {
			causes = append(causes, fault.Blockage{Cause: cause, Publishers: 1})
		}
	}
	return int64(len(all)), fault.MergeBlockages(causes)
}

// IsNews reports whether the log should tell of a cause, because it has not lately.
func (p *Publishers) IsNews(cause string) bool { return p.logged.IsNews(cause, fault.MostBlockages) }
