package loglimit

import (
	"slices"
	"sync"
	"time"
)

const causePeriod = time.Minute

// Causes remembers what the log has named lately. It takes no lock but its own.
type Causes struct {
	mu     sync.Mutex
	since  time.Time
	logged []string
}

// IsNews reports whether the log should name a cause, and takes it that it will.
// In each minute it names a cause once, and no more than most causes.
func (c *Causes) IsNews(cause string, most int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) >= causePeriod {
		c.since, c.logged = time.Now(), nil
	}
	if len(c.logged) == most || slices.Contains(c.logged, cause) {
		return false
	}
	c.logged = append(c.logged, cause)
	return true
}
