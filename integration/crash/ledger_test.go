// Package crash kills the broker, starves it of disk and damages its files, and
// checks what it has kept.
package crash

import (
	"fmt"
	"sync"
	"testing"
	"time"
)

// ackSettles is how long before a crash an ack must have been read to outlast it.
const ackSettles = time.Second

// A tally counts what must never happen.
type tally struct{ lost, resurrected, reordered, repeated int }

// An entry is the story of one message.
type entry struct {
	confirmed bool
	delivered bool
	skipped   bool      // later ones came, and no purge could explain it
	adrift    bool      // it was lost sight of in a cluster, where it may yet arrive at any time
	late      bool      // and it did so behind later ones
	stamp     int       // tells two sendings of the same number apart
	acked     time.Time // when the broker was known to have read its ack
	ackedBy   *visit
}

// A ledger follows one publisher's numbered messages to one consumer. It knows
// only what clients can know: an unanswered publish or purge may or may not have happened.
type ledger struct {
	exactlyOnce bool
	unordered   bool
	repeats     bool // a message may be sent on twice
	spread      bool // the backlog's owner may change at any time, and outlive the consumer's connection

	mu      sync.Mutex
	entries []entry // by number
	faults  tally
	notes   []string

	confirmed int // one past the highest confirmed
	next      int // one past the highest delivered
	gone      int // those below are purged or settled for certain
	excused   int // those below may have been purged
	purging   bool
}

// A visit is one connection of the consumer.
type visit struct {
	gone  int       // as it stood before the connection began
	last  int       // the number delivered last, or -1
	alive time.Time // it is known to have lasted until then
}

func (l *ledger) lock() func() {
	l.mu.Lock()
	return l.mu.Unlock
}

func (l *ledger) fault(count *int, format string, args ...any) {
	if *count++; len(l.notes) < 10 {
		l.notes = append(l.notes, fmt.Sprintf(format, args...))
	}
}

// issue returns the number of a message that is about to be sent.
func (l *ledger) issue() int {
	defer l.lock()()
	l.entries = append(l.entries, entry{})
	return len(l.entries) - 1
}

func (l *ledger) confirm(n int) {
	defer l.lock()()
	l.entries[n].confirmed = true
	l.confirmed = max(l.confirmed, n+1)
}

func (l *ledger) setAdrift(n int) {
	defer l.lock()()
	l.entries[n].adrift = true
}

// outstanding returns about how many messages wait in the broker.
func (l *ledger) outstanding() int {
	defer l.lock()()
	return l.confirmed - max(l.next, l.gone)
}

// purge records the purge that request makes.
func (l *ledger) purge(request func() error) error {
	l.mu.Lock()
	l.purging = true
	certain := l.confirmed
	l.mu.Unlock()

	err := request()

	defer l.lock()()
	l.purging, l.excused = false, len(l.entries)
	if err == nil {
		l.gone = max(l.gone, certain)
	}
	return err
}

func (l *ledger) visit() *visit {
	defer l.lock()()
	return &visit{gone: l.gone, last: -1}
}

func (l *ledger) deliver(v *visit, n, stamp int) {
	defer l.lock()()
	e := &l.entries[n]
	if e.late = e.late || e.adrift && !e.delivered && n < max(l.next, v.gone); e.late {
		if e.delivered && e.stamp != stamp {
			l.fault(&l.faults.repeated, "%d came twice", n)
		}
		e.delivered, e.stamp = true, stamp
		return
	}
	switch {
	case n < v.gone:
		l.fault(&l.faults.resurrected, "%d came, though all below %d were gone", n, v.gone)
	case e.delivered && (l.exactlyOnce || e.stamp != stamp || n == v.last && !l.repeats):
		l.fault(&l.faults.repeated, "%d came twice", n)
	case !l.unordered && (n < v.last || !e.delivered && n < l.next):
		l.fault(&l.faults.reordered, "%d came after %d", n, max(v.last, l.next-1))
	}
	switch { // a backlog starts with the oldest that it has
	case v.last >= 0 || l.unordered || n == 0:
	case l.spread: // where the acks before it need not be synced yet
		l.entries[n-1].acked, l.entries[n-1].ackedBy = time.Now(), v
	default:
		l.gone = max(l.gone, n)
	}
	e.delivered, e.stamp, v.last = true, stamp, n
	l.passOver(n + 1)
}

func (l *ledger) passOver(next int) {
	for ; l.next < next; l.next++ {
		l.entries[l.next].skipped = !l.purging && l.next >= l.excused
	}
}

// acknowledge records that the broker has read the acks up to n, since it has answered the ping that followed them.
func (l *ledger) acknowledge(v *visit, n int, pinged time.Time) {
	defer l.lock()()
	l.entries[n].acked, l.entries[n].ackedBy, v.alive = time.Now(), v, pinged
}

// A probe is a span in which every partition has synced. A single node needs none, and its probe has no end.
type probe struct{ began, ended time.Time }

// crash records a crash: what was acked well before the probe must not come again. That holds only
// if the connection outlasted the probe, because otherwise a new owner may have answered it.
func (l *ledger) crash(p probe) {
	defer l.lock()()
	for n := l.gone; n < l.next && !l.unordered; n++ {
		if e := l.entries[n]; e.ackedBy != nil && p.began.Sub(e.acked) > ackSettles && !e.ackedBy.alive.Before(p.ended) {
			l.gone = n + 1
		}
		l.entries[n].ackedBy = nil // a later ack may have been lost
	}
}

// close returns the tally, once the backlog is empty.
func (l *ledger) close() tally {
	defer l.lock()()
	l.passOver(len(l.entries))
	for n, e := range l.entries {
		if e.confirmed && !e.delivered && e.skipped {
			l.fault(&l.faults.lost, "%d was confirmed and never came", n)
		}
	}
	return l.faults
}

func TestLedgerCountsEachKindOfFault(t *testing.T) {
	receive := func(l *ledger, numbers ...int) *visit {
		v := l.visit()
		for _, n := range numbers {
			l.deliver(v, n, 0)
		}
		return v
	}
	later := time.Now().Add(time.Hour)
	ackAndCrash := func(pinged time.Time, p probe) func(*ledger) {
		return func(l *ledger) {
			l.acknowledge(receive(l, 0, 1, 2), 1, pinged)
			l.crash(p)
			receive(l, 1, 2)
		}
	}
	stepBack := func(l *ledger) { receive(l, 0, 1); receive(l, 2); receive(l, 1, 2) }
	purge := func(l *ledger, err error) { _ = l.purge(func() error { return err }) }
	for name, c := range map[string]struct {
		story func(*ledger)
		want  tally
	}{
		"a redelivery":       {func(l *ledger) { receive(l, 0, 1); receive(l, 1, 2) }, tally{}},
		"a purge in doubt":   {func(l *ledger) { purge(l, errDown); receive(l, 1) }, tally{}},
		"a gap":              {func(l *ledger) { receive(l, 0, 2) }, tally{lost: 1}},
		"a gap, then purged": {func(l *ledger) { receive(l, 0, 2); purge(l, nil) }, tally{lost: 1}},
		"a missing end":      {func(l *ledger) { receive(l, 0) }, tally{lost: 2}},
		"a swap":             {func(l *ledger) { receive(l, 0, 2, 1) }, tally{reordered: 1}},
		"one adrift":         {func(l *ledger) { l.setAdrift(1); receive(l, 0, 2, 1); receive(l, 2, 1) }, tally{}},
		"a purged one":       {func(l *ledger) { purge(l, nil); receive(l, 2) }, tally{resurrected: 1}},
		"QoS 2 twice":        {func(l *ledger) { l.exactlyOnce = true; receive(l, 0, 1, 2); receive(l, 2) }, tally{repeated: 1}},
		"a torn transaction": {func(l *ledger) { receive(l, 0, 1, 2); l.deliver(l.visit(), 2, 1) }, tally{repeated: 1}},

		"an old ack":                   {ackAndCrash(time.Now(), probe{began: later}), tally{resurrected: 1}},
		"an ack that a probe followed": {ackAndCrash(later, probe{later, later}), tally{resurrected: 1}},
		"an ack to a former owner":     {ackAndCrash(time.Now(), probe{later, later}), tally{}},
		"a step back":                  {stepBack, tally{resurrected: 1}},
		"a step back before a sync":    {func(l *ledger) { l.spread = true; stepBack(l) }, tally{}},
	} {
		l := new(ledger)
		for range 3 {
			l.confirm(l.issue())
		}
		c.story(l)
		if got := l.close(); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
