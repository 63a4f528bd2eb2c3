package core

import (
	"sync"
	"sync/atomic"
	"time"
)

// In each formatLogPeriod, the log tells of the first failure of formatLogLines formats.
const (
	formatLogPeriod = time.Minute
	formatLogLines  = 20
)

// formatLog counts the messages that did not fit a format.
type formatLog struct {
	failures atomic.Int64

	mu     sync.Mutex
	since  time.Time
	logged map[string]bool // by owner
}

// FormatFailed counts and logs that m did not fit the format of owner, such as "room ops".
// It takes no lock of the engine, so an Encoder may call it.
func (b *Broker) FormatFailed(owner string, m *Message, err error) {
	total := b.formatLog.failures.Add(1)
	if b.formatLog.isNews(owner) {
		b.log.Warn("a message does not fit a format", "format_of", owner, "to", m.To, "error", err, "failures", total)
	}
}

func (l *formatLog) isNews(owner string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) >= formatLogPeriod {
		l.since, l.logged = time.Now(), make(map[string]bool)
	}
	if l.logged[owner] || len(l.logged) == formatLogLines {
		return false
	}
	l.logged[owner] = true
	return true
}
