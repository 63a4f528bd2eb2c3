package fleet

import (
	"sync"
	"time"

	"bridge/core"
	"bridge/core/event"
)

const (
	// A limit is near from this share of it on, and cleared only below the next, so that a steady load is announced once.
	nearPercent    = 80
	clearedPercent = 70

	// quietPeriod is how long a limit must have held no publish back to be cleared.
	quietPeriod = 2 * time.Second
)

// A limit is a key of the configuration, with the queue that it bounds, if any.
type limit struct{ key, queue string }

// An alert is a limit that has been announced, and is not cleared yet.
type alert struct {
	reached bool
	hitAt   time.Time // when it last held a publish back
}

// limits publishes the events about one partition's limits. While nobody listens to them, it measures nothing.
type limits struct {
	broker *core.Broker
	labels []string

	mu     sync.Mutex // is taken under a queue's lock, so nothing is measured under it
	alerts map[limit]*alert
}

func newLimits(b *core.Broker, labels []string) *limits {
	return &limits{broker: b, labels: labels, alerts: map[limit]*alert{}}
}

func (l *limits) wanted() bool {
	return l.broker.Reporter().Listens(event.LimitNear) || l.broker.Reporter().Listens(event.LimitReached) || l.broker.Reporter().Listens(event.LimitCleared)
}

// LimitReached announces a limit at once, since a burst may come and go between two checks.
func (l *limits) LimitReached(key, queue string) {
	if !l.wanted() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.raiseLocked(limit{key, queue}, true).hitAt = time.Now()
}

// raiseLocked announces the steps that a limit has not yet been announced with.
func (l *limits) raiseLocked(which limit, reached bool) *alert {
	a := l.alerts[which]
	if a == nil {
		a = new(alert)
		l.alerts[which] = a
		l.emit(event.LimitNear, which)
	}
	if reached && !a.reached {
		a.reached = true
		l.emit(event.LimitReached, which)
	}
	return a
}

func (l *limits) emit(topic event.Topic, which limit) {
	fields := append([]string{"limit", which.key}, l.labels...)
	if which.queue != "" {
		fields = append(fields, "queue", which.queue)
	}
	l.broker.Reporter().Emit(topic, fields...)
}

// check announces the limits that have filled or emptied since the last check.
func (l *limits) check(now time.Time) {
	wanted := l.wanted()
	var high map[limit]int64
	if wanted {
		high = l.measure()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !wanted {
		clear(l.alerts) // so the next listener hears how things stand
		return
	}
	for which, percent := range high {
		if percent >= nearPercent {
			l.raiseLocked(which, percent >= 100)
		}
	}
	for which, a := range l.alerts {
		if _, still := high[which]; !still && now.Sub(a.hitAt) >= quietPeriod {
			delete(l.alerts, which)
			l.emit(event.LimitCleared, which)
		}
	}
}

// measure returns the percentages of the limits that are too full to be cleared.
func (l *limits) measure() map[limit]int64 {
	high := map[limit]int64{}
	for f := range l.broker.Operator().Fills {
		if percent := f.Used * 100 / f.Limit; percent >= clearedPercent {
			high[limit{f.Key, f.Queue}] = percent
		}
	}
	return high
}
