package feed

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"bridge/core"
)

const (
	maxTails      = 10_000
	tailMessages  = 50_000
	tailBytes     = 16 << 20
	tailLinger    = 2 * time.Minute // after its last reader has left
	pollGap       = 2 * time.Second // a tail waits this long for the next request of a reader that is behind
	replayAhead   = 1 << 20         // the most bytes that a replay's tail reads ahead of its reader
	eventOverhead = 256             // bytes that a kept message takes besides its Size
)

// A tail keeps the latest messages on a filter for one user's streams and polls,
// so that a client that comes back with a cursor has missed nothing.
// One that begins in the history is for the request that asked, and for those that have its cursors.
// Its fields after since are guarded by tails.mu.
type tail struct {
	tails      *tails
	key        tailKey
	subscribed chan struct{} // closed once that has been tried; ctx has ended if it failed
	id         string        // tells its cursors from those of an earlier tail
	since      core.Instant  // set if it begins in the history

	replaying bool // more of the history is to come
	events    []event
	first     uint64 // the position of events[0]
	bytes     int64
	arrived   chan struct{} // closed by the next event; nil while nobody waits
	readers   int
	idle      *time.Timer

	added    int64         // the bytes of all events so far
	furthest uint64        // the position that its fastest reader has asked for
	moved    chan struct{} // closed when furthest grows; nil while nothing waits for that
	served   uint64        // the position after the last event that was read
	credited uint64        // served, when expected was last set
	expected time.Time     // until then a reader that has left is taken to be coming back

	ctx context.Context // its cause says why the tail ended
	end context.CancelCauseFunc
}

type tailKey struct {
	user             core.Identity
	filter, selector string
	replay           string // the tail's id, if it begins in the history
}

type event struct {
	message  *core.Message
	deadline core.Instant
	offset   int64 // the tail's added before it
}

func (e event) size() int64 { return int64(e.message.Size()) + eventOverhead }

// tails holds every tail, and bounds their bytes together.
type tails struct {
	broker  *core.Broker
	running sync.WaitGroup

	mu     sync.Mutex
	byKey  map[tailKey]*tail
	bytes  int64
	closed bool
}

func newTails(b *core.Broker) *tails { return &tails{broker: b, byKey: map[tailKey]*tail{}} }

// join returns a new tail if since is set, or the replay that a cursor is from, or else the tail for key. It stays at least until leave.
func (ts *tails) join(key tailKey, cursor string, since core.Instant, remote string) (*tail, error) {
	t, err := ts.findOrAdd(key, cursor, since, remote)
	if err != nil {
		return nil, err
	}
	<-t.subscribed
	return t, context.Cause(t.ctx)
}

// follow runs from a tail's subscription, which may wait out a failover, to its end.
func (t *tail) follow(remote string) {
	client, replayed, err := t.subscribe(remote)
	if err != nil {
		t.end(err)
	}
	close(t.subscribed)
	select {
	case <-replayed:
		t.endReplay()
	case <-t.ctx.Done():
	}
	<-t.ctx.Done()
	t.tails.remove(t)
	if err == nil {
		client.Close(reasonFor(t.ctx))
	}
}

func (ts *tails) findOrAdd(key tailKey, cursor string, since core.Instant, remote string) (t *tail, err error) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	id, replay := rand.Text()[:10], key
	replay.replay, _, _ = strings.Cut(cursor, "-")
	if since != 0 {
		key.replay = id
	} else if t := ts.byKey[replay]; t != nil && t.ctx.Err() == nil {
		key = replay
	}
	t = ts.byKey[key]
	switch {
	case ts.closed:
		return nil, core.ErrStopping
	case t != nil && t.ctx.Err() == nil:
		t.readers++
		return t, nil
	case len(ts.byKey) >= maxTails:
		return nil, refusal(http.StatusServiceUnavailable, "%d filters are being followed over HTTP, and that is the limit", maxTails)
	}
	t = &tail{tails: ts, key: key, id: id, since: since, replaying: since != 0, readers: 1, subscribed: make(chan struct{})}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	t.idle = time.AfterFunc(tailLinger, t.endIfIdle)
	ts.byKey[key] = t
	ts.running.Go(func() { t.follow(remote) })
	return t, nil
}

func (t *tail) subscribe(remote string) (_ *core.Client, replayed <-chan struct{}, _ error) {
	info := core.ClientInfo{Protocol: protocol, Name: "follow " + t.key.filter, Identity: t.key.user, Remote: remote}
	client, err := t.tails.broker.Connect(info, io.Discard, t.end)
	if err != nil {
		return nil, nil, err
	}
	// With acks the core ends a tail that falls behind, and its cursors with it.
	// Without, it would leave a gap that no reader could see.
	consumer, err := client.Listen(core.ConsumerOptions{Encoder: tailEncoder{t, client}, AckAll: true})
	if err == nil {
		_, err = consumer.Subscribe(core.Subscription{Filter: t.key.filter, Selector: t.key.selector, Since: t.since}, core.NoReplay)
	}
	if err != nil {
		client.Close(err)
		return nil, nil, err
	}
	return client, consumer.Replayed(t.key.filter), nil
}

// A tailEncoder puts deliveries into a tail.
type tailEncoder struct {
	tail   *tail
	client *core.Client
}

func (k tailEncoder) Encode(_ *core.Buffer, d *core.Delivery) error {
	e := event{message: d.Message(), deadline: d.Deadline()}
	k.tail.awaitRoom(e.size())
	k.tail.add(e)
	k.client.Ack(d)
	k.client.Flush()
	return nil
}

// awaitRoom waits while an event of that size would push out one that no reader has had yet, and a reader
// is coming for it. What follows waits in the core meanwhile, as for any subscriber that acks.
// Only the fastest reader counts, or one slow browser would hold up all who share the tail.
func (t *tail) awaitRoom(size int64) {
	for t.ctx.Err() == nil {
		moved := t.fullSignal(size)
		if moved == nil {
			return
		}
		select {
		case <-moved:
		case <-time.After(pollGap):
		case <-t.ctx.Done():
		}
	}
}

// fullSignal returns a channel to wait on, or nil if an event of that size may be added.
func (t *tail) fullSignal(size int64) <-chan struct{} {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	room := t.tails.shareLocked()
	if t.replaying {
		room = min(room, replayAhead)
	}
	unread := t.events[max(t.furthest, t.first)-t.first:]
	fits := len(unread) == 0 || len(unread) < tailMessages && t.added-unread[0].offset+size <= room
	if fits || !t.awaitedLocked() {
		return nil
	}
	t.moved = make(chan struct{})
	t.wakeReadersLocked()
	return t.moved
}

// awaitedLocked reports whether a reader is coming for the next events.
func (t *tail) awaitedLocked() bool {
	return t.replaying || t.readers > 0 || time.Now().Before(t.expected)
}

func (t *tail) wakeReadersLocked() {
	if t.arrived != nil {
		close(t.arrived)
		t.arrived = nil
	}
}

// advanceLocked notes that a reader has asked for position.
func (t *tail) advanceLocked(position uint64) {
	if position > t.furthest {
		t.furthest = position
		if t.moved != nil {
			close(t.moved)
			t.moved = nil
		}
	}
	if t.first < position && len(t.events) == 1 && t.tails.bytes > t.tails.budget() {
		t.dropOldestLocked() // It was kept beyond the budget only until it was read.
	}
}

func (t *tail) arrivalLocked() <-chan struct{} {
	if t.arrived == nil {
		t.arrived = make(chan struct{})
	}
	return t.arrived
}

func (t *tail) add(e event) {
	ts := t.tails
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t.ctx.Err() != nil {
		return
	}
	e.offset = t.added
	t.added += e.size()
	t.events = append(t.events, e)
	ts.broker.HoldMessage(e.message)
	t.bytes += e.size()
	ts.bytes += e.size()
	t.trimLocked(tailBytes)
	if budget := ts.budget(); ts.bytes > budget {
		ts.shrinkLocked(budget, t)
	}
	t.wakeReadersLocked()
}

// trimLocked drops the oldest events until the rest fit. The newest stays, however large.
func (t *tail) trimLocked(bytes int64) {
	for len(t.events) > tailMessages || t.bytes > bytes && len(t.events) > 1 {
		t.dropOldestLocked()
	}
}

func (t *tail) dropOldestLocked() {
	size := t.events[0].size()
	t.bytes -= size
	t.tails.bytes -= size
	t.tails.broker.ReleaseMessage(t.events[0].message)
	t.events[0] = event{}
	t.events = t.events[1:]
	t.first++
}

// budget is what all tails together may hold: an eighth of limits.memory.
func (ts *tails) budget() int64 {
	if memory := ts.broker.Limits().Memory; memory > 0 {
		return memory / 8
	}
	return 16 * tailBytes
}

// shareLocked returns the bytes that each tail can be sure to keep. All shares together are half of the budget.
func (ts *tails) shareLocked() int64 {
	return min(tailBytes, ts.budget()/int64(2*len(ts.byKey)+1))
}

// shrinkLocked lowers a ceiling on every tail until a quarter of the budget is free,
// so that the largest give way first and the next shrink is far off.
func (ts *tails) shrinkLocked(budget int64, growing *tail) {
	for ceiling, share := min(tailBytes, budget), ts.shareLocked(); ts.bytes > budget/4*3 && ceiling > share; {
		ceiling = max(ceiling/4*3, share)
		for _, t := range ts.byKey {
			t.trimLocked(ceiling)
			if t.bytes > ceiling && t != growing && (t.furthest > t.first || !t.awaitedLocked()) {
				t.dropOldestLocked()
			}
		}
	}
}

func (t *tail) leave() {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	t.readers--
	if t.served > t.credited || t.served == 0 && t.expected.IsZero() { // one that asks for the same events again and again is not waited for
		t.credited, t.expected = t.served, time.Now().Add(pollGap)
	}
	if t.readers == 0 && t.ctx.Err() == nil {
		t.idle.Reset(tailLinger)
	}
}

func (t *tail) endIfIdle() {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	if t.readers == 0 {
		t.end(nil)
	}
}

func (ts *tails) remove(t *tail) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	t.idle.Stop()
	for len(t.events) > 0 {
		t.dropOldestLocked()
	}
	if ts.byKey[t.key] == t {
		delete(ts.byKey, t.key)
	}
}

func (ts *tails) close() {
	ts.mu.Lock()
	ts.closed = true
	for _, t := range ts.byKey {
		t.end(core.ErrStopping)
	}
	ts.mu.Unlock()
	ts.running.Wait()
}

var errCursorTooOld = refusal(http.StatusGone,
	"the cursor is too old: messages after it are no longer kept; start again without one")

func (t *tail) cursor(position uint64) string { return t.id + "-" + strconv.FormatUint(position, 10) }

// span returns the position of the oldest event, and the one that the next will get.
func (t *tail) span() (first, next uint64) {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	return t.first, t.first + uint64(len(t.events))
}

// position reverses cursor.
func (t *tail) position(cursor string) (uint64, error) {
	id, number, _ := strings.Cut(cursor, "-")
	position, err := strconv.ParseUint(number, 10, 64)
	switch first, next := t.span(); {
	case err != nil, id == t.id && position > next:
		return 0, fmt.Errorf("%w cursor %.40q: it is not one that this broker gave out", core.ErrInvalid, cursor)
	case id != t.id, position < first:
		return 0, errCursorTooOld
	}
	return position, nil
}

// read returns up to most events from position on. If there are none yet, it
// returns a channel that the next one closes.
func (t *tail) read(position uint64, most int) ([]event, <-chan struct{}, error) {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	switch {
	case t.ctx.Err() != nil:
		return nil, nil, context.Cause(t.ctx)
	case position < t.first:
		return nil, nil, errCursorTooOld
	}
	t.advanceLocked(position)
	if events := t.serveLocked(position, most); len(events) > 0 {
		return events, nil, nil
	}
	return nil, t.arrivalLocked(), nil
}

// readOn is read for more of the same answer. The client may yet lose that, so what came before position is still needed.
func (t *tail) readOn(position uint64, most int) []event {
	t.tails.mu.Lock()
	defer t.tails.mu.Unlock()
	if position < t.first {
		return nil
	}
	return t.serveLocked(position, most)
}

// serveLocked returns about one write's worth at most, because a reader that stalls keeps those in memory.
func (t *tail) serveLocked(position uint64, most int) []event {
	rest, n := t.events[position-t.first:], 0
	for n < min(most, len(rest)) && rest[n].offset-rest[0].offset < writeStep {
		n++
	}
	if n > 0 {
		t.served = max(t.served, position+uint64(n))
	}
	return slices.Clone(rest[:n])
}

// reasonFor returns why ctx ended as Client.Close wants it: nil if all was in order.
func reasonFor(ctx context.Context) error {
	if cause := context.Cause(ctx); cause != context.Canceled { //nolint:errorlint // only a nil cause gives this very value
		return cause
	}
	return nil
}
