package link

import (
	"cmp"
	"fmt"

	"bridge/core"
	"bridge/deadstore"
)

// This file keeps what the remote has sent and this broker can never accept. The remote forgets it once it is answered.

// mostDeadRetained bounds the retained messages that a link remembers having dead-stored.
const mostDeadRetained = 10_000

// deadStoreReceived returns once a frame's message, or its part of one, is synced in the link's dead store.
// It reports false if the link has no dead store, or the frame lacks the message. It may be called from any goroutine.
func (s *session) deadStoreReceived(f frame, why error) (kept bool, err error) {
	store := s.local.backlog.Policy().FailureStore
	if store.IsZero() || f.malformed != nil && f.part == nil {
		return false, nil
	}
	m, p := f.message, f.part
	if p == nil {
		p = &part{of: partsName(m, 0), last: true}
	}
	// The remote sends a retained message again at each connect.
	if m.Retain && s.isDeadRetained(p.of) {
		return true, nil
	}
	dead := core.DeadMessage{Message: m, Reason: core.Undeliverable, Detail: errorText(why), Origin: m.To, DeadStore: store, Delivered: true, At: core.Now()}
	limits := s.broker.Limits()
	size := partBytes(limits)
	if f.part == nil && limits.CheckMessage(m) == nil {
		size = max(size, len(m.Body))
	}
	for letter := range deadstore.Parts(dead, deadstore.Part{Of: p.of, Offset: p.offset, Last: p.last}, size, limits) {
		letter.Origin = s.origin()
		if err := s.broker.Commit(s.ctx, core.NewTx(letter)); err != nil {
			return false, fmt.Errorf("it is refused, and its dead store does not take it: %w", err)
		}
	}
	err = cmp.Or(s.broker.Operator().SyncAll(s.ctx), s.ctx.Err())
	if err == nil && m.Retain && p.last {
		s.noteDeadRetained(p.of)
	}
	return err == nil, err
}

func (l *link) isDeadRetained(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.deadRetained[name]
}

func (l *link) noteDeadRetained(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.deadRetained == nil || len(l.deadRetained) == mostDeadRetained {
		l.deadRetained = make(map[string]bool)
	}
	l.deadRetained[name] = true
}
