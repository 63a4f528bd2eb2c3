package share

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// largestNamed is how many backlogs the log and the statistics name.
	largestNamed = 5

	reminderInterval = 10 * time.Minute
)

// A LargeBacklog has no bound, while the backlogs fill over half of their share of the store.
type LargeBacklog struct {
	Name     string
	Bytes    int64
	Blocking bool   // publishes that would enter it wait or are refused
	Rule     string // one that would bound it, as the configuration writes it
}

// Largest returns a few of them, largest first.
func (w *Watch) Largest() []LargeBacklog {
	if largest := w.largest.Load(); largest != nil {
		return slices.Clone(*largest)
	}
	return nil
}

// nameLargest tells the statistics and the log which backlogs with no bound fill the share.
func (w *Watch) nameLargest(backlogs []Backlog, ceiling int64) {
	backlogs = slices.DeleteFunc(backlogs, func(b Backlog) bool { return !b.Keeps })
	slices.SortFunc(backlogs, largestFirst)
	blocking := ceiling > 0
	var largest []LargeBacklog
	var names []string
	for _, b := range backlogs[:min(len(backlogs), largestNamed)] {
		name := b.Queue.Name()
		largest = append(largest, LargeBacklog{name, b.Bytes, blocking && b.Bytes >= ceiling, boundingRule(name, w.Limit())})
		names = append(names, name)
	}
	w.largest.Store(&largest)
	if len(largest) == 0 || time.Since(w.warnedAt) < reminderInterval && (w.warnedFull || !blocking) {
		return
	}
	w.warnedAt, w.warnedFull = time.Now(), blocking
	details := []any{"largest", strings.Join(names, ", "), "bytes", largest[0].Bytes, "share", w.share(), "bound_it_with", largest[0].Rule}
	if blocking {
		w.Log.Warn("backlogs fill their share of limits.store; publishes to the largest wait or are refused", details...)
	} else {
		w.Log.Warn("backlogs fill over half of their share of limits.store", details...)
	}
}

// boundingRule returns a rule that keeps a backlog to a tenth of the store.
func boundingRule(backlog string, store int64) string {
	size := fmt.Sprint(store/10>>20, " mb")
	if store < 10<<20 {
		size = fmt.Sprint(max(store/10>>10, 1), " kb")
	}
	return fmt.Sprintf("queues: [{match: %q, max_bytes: %s}]", strings.ReplaceAll(backlog, "*", "?"), size)
}
