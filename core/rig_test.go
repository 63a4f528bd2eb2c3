package core_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/core/internal/journal"
	"bridge/core/operator"
	"bridge/deadstore"
	"bridge/internal/format"
	"bridge/internal/selector"
	"bridge/store"
)

// A rig is a broker on a real store. It runs in a synctest bubble, so that time
// is simulated and a goroutine that is left over fails the test.
type rig struct {
	*core.Broker
	operator.Operator
	t                     failer
	dir                   string
	settings              core.Settings
	purge                 bool
	onLetter              func() // optional
	partition, partitions int
	deposed               atomic.Bool
	disk                  *disk
	temp                  *disk
	stores                []*store.Store
	peers                 []*peer
	log                   logbook
}

// A logbook keeps what a broker logs.
type logbook struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logbook) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (r *rig) logged(want string) {
	r.t.Helper()
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	if text := r.log.text.String(); !strings.Contains(text, want) {
		r.t.Fatalf("the log lacks %q:\n%s", want, text)
	}
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// scenario runs test against a broker with the default limits and the given rules.
func scenario(t *testing.T, s core.Settings, test func(*testing.T, *rig)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, t.TempDir(), s)
		defer r.stop()
		test(t, r)
		r.checkAccounts()
	})
}

func newRig(t failer, dir string, s core.Settings) *rig {
	if s.Limits == (core.Limits{}) {
		s.Limits = core.DefaultLimits()
	}
	r := &rig{t: t, dir: dir, settings: s}
	r.start()
	return r
}

func limits(change func(*core.Limits)) core.Limits {
	l := core.DefaultLimits()
	change(&l)
	return l
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatalf("unexpected error: %v", err)
	}
}

func (r *rig) start() {
	durable, err := store.Open(filepath.Join(r.dir, "store"), store.Options{Limit: r.settings.Limits.Store})
	r.must(err)
	temp, err := store.Open(filepath.Join(r.dir, "temp"), store.Options{Limit: r.settings.Limits.Temp, Scratch: true})
	r.must(err)
	r.stores, r.disk, r.temp = []*store.Store{durable, temp}, &disk{store: durable}, &disk{store: temp}
	r.Broker, err = core.Open(core.Options{
		Store: r.disk, Temp: r.temp, Settings: r.settings, PurgeOnStart: r.purge,
		Log:           slog.New(slog.NewTextHandler(&r.log, &slog.HandlerOptions{Level: slog.LevelWarn})),
		ParseSelector: selector.Parse, ParseFormat: format.ParseCore,
		Letter: r.letter, Owned: r.owned, Partition: r.partition, Partitions: r.partitions,
	})
	r.must(err)
	r.Operator = r.Broker.Operator()
}

func (r *rig) letter(c core.DeadMessage) *core.Message {
	if r.onLetter != nil {
		r.onLetter()
	}
	return deadstore.Letter(c)
}

func (r *rig) history(filter string) []*core.Message {
	var all []*core.Message
	for m, err := range r.History().Before(filter, math.MaxUint64) {
		r.must(err)
		all = append(all, m)
	}
	slices.Reverse(all)
	return all
}

func (r *rig) owned() error {
	if r.deposed.Load() {
		return core.ErrFenced
	}
	return nil
}

func (r *rig) stop() {
	r.disk.release(nil)
	r.Stop()
	for _, p := range r.peers {
		p.resume()
		p.Close(core.ErrStopping)
	}
	r.peers = nil
	if err := r.Close(); !errors.Is(err, errDisk) {
		r.must(err)
	}
	for _, s := range r.stores {
		r.must(s.Close())
	}
}

func (r *rig) restart() {
	r.stop()
	r.start()
}

// restartAfter lets a long time pass, which is quick only while no timer runs.
func (r *rig) restartAfter(d time.Duration) {
	r.stop()
	time.Sleep(d)
	r.start()
	pass(time.Second)
}

// crash restarts with only what was synced.
func (r *rig) crash() {
	r.disk.release(errDisk)
	r.restart()
}

// pass lets time go by and everything settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) stats(queue string) operator.QueueStats {
	r.t.Helper()
	synctest.Wait()
	q := r.Queue(queue)
	if q == nil {
		r.t.Fatalf("there is no queue %q", queue)
	}
	return q.Stats()
}

func (r *rig) browse(queue string) []*core.Message {
	synctest.Wait()
	var all []*core.Message
	for m, err := range r.Browse(context.Background(), queue, 0) {
		if !errors.Is(err, core.ErrNotFound) {
			r.must(err)
			all = append(all, m)
		}
	}
	return all
}

func (r *rig) holds(queue string, want ...string) {
	r.t.Helper()
	if got := bodies(r.browse(queue)); !slices.Equal(got, want) {
		r.t.Fatalf("queue %s holds %s, want %s", queue, brief(got), brief(want))
	}
}

func (r *rig) checkAccounts() {
	r.t.Helper()
	for _, q := range r.Queues() {
		s := r.stats(q.Name())
		if s.Unacked < 0 || s.Enqueued != s.Ready+s.Delayed+s.Unacked+s.Acked+s.Purged+s.Dead+s.Dropped {
			r.t.Fatalf("the counters do not add up: %+v", s)
		}
	}
}

// checkNothingLeaks ends every client and queue, and then expects no message in memory or in either file.
func (r *rig) checkNothingLeaks() {
	r.t.Helper()
	for _, p := range r.peers {
		p.Close(nil)
	}
	for _, q := range r.Queues() {
		q.Delete()
	}
	pass(time.Second)
	for _, d := range []*disk{r.disk, r.temp} {
		r.must(d.Messages(func(s *core.Summary) { r.t.Fatalf("a message is left on disk: %+v", s) }))
	}
	if used := r.Usage().Memory.Used; used != 0 {
		r.t.Fatalf("%d bytes of memory still count as used", used)
	}
}

var errDisk = errors.New("the disk failed")

// A disk is a real store whose syncs can be held back or failed.
type disk struct {
	core.Partition
	store   core.Store
	loaded  atomic.Int64       // messages
	damaged atomic.Uint64      // the id of one that does not load
	onLoad  func(ids []uint64) // optional

	mu      sync.Mutex
	held    chan struct{}
	failure error
	written int // message bodies
}

func (d *disk) Open(n int) (_ core.Partition, err error) {
	d.Partition, err = d.store.Open(n)
	return d, err
}

func (d *disk) Commit(b *core.Batch) error {
	d.mu.Lock()
	held := d.held
	d.mu.Unlock()
	if held != nil {
		<-held
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failure != nil {
		return d.failure
	}
	d.written += len(b.Messages)
	return d.Partition.Commit(b)
}

func (d *disk) Load(ids []uint64, into []*core.Message) error {
	d.loaded.Add(int64(len(ids)))
	if d.onLoad != nil {
		d.onLoad(ids)
	}
	err := d.Partition.Load(ids, into)
	if i := slices.Index(ids, d.damaged.Load()); i >= 0 {
		into[i], err = nil, errDisk
	}
	return err
}

func (d *disk) hold() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held = make(chan struct{})
}

// release lets held commits go on, or fail from now on with failure.
func (d *disk) release(failure error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if failure != nil {
		d.failure = failure
	}
	if d.held != nil {
		close(d.held)
		d.held = nil
	}
}

// A peer is a client whose socket and encoder keep what they are given.
type peer struct {
	*core.Client
	rig    *rig
	encode func(*core.Delivery) (*core.Delivery, error) // optional

	mu       sync.Mutex
	received []received
	wire     []byte
	stalled  chan struct{}
	evicted  error
}

type received struct {
	*core.Delivery // valid only if it needs an ack
	message        *core.Message
	redelivered    bool
	retained       bool
	needsAck       bool
}

func (r *rig) connect(user string) *peer {
	p := &peer{rig: r}
	var err error
	p.Client, err = r.Connect(core.ClientInfo{Protocol: "test", Identity: core.Identity{Name: user}}, p, func(reason error) {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.evicted = reason
	})
	r.must(err)
	r.peers = append(r.peers, p)
	return p
}

func (p *peer) Encode(out *core.Buffer, d *core.Delivery) (err error) {
	got := received{Delivery: d, message: d.Message(), redelivered: d.Redelivered(), retained: d.Retained(), needsAck: d.NeedsAck()}
	if p.encode != nil {
		if got.Delivery, err = p.encode(d); err != nil {
			return err
		}
	}
	out.B = append(out.B, '.')
	p.mu.Lock()
	defer p.mu.Unlock()
	p.received = append(p.received, got)
	return nil
}

func (p *peer) Write(b []byte) (int, error) {
	p.mu.Lock()
	stalled := p.stalled
	p.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wire = append(p.wire, b...)
	return len(b), nil
}

// stall blocks the writer in a write, so that what follows waits in the outbox.
func (p *peer) stall() {
	p.mu.Lock()
	p.stalled = make(chan struct{})
	p.mu.Unlock()
	p.Send([]byte("~"))
	synctest.Wait()
}

func (p *peer) resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stalled != nil {
		close(p.stalled)
		p.stalled = nil
	}
}

// take returns what has arrived since it was last called.
func (p *peer) take() []received {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	got := p.received
	p.received = nil
	return got
}

func (p *peer) expect(want ...string) []received {
	p.rig.t.Helper()
	got := p.take()
	var texts []string
	for _, r := range got {
		texts = append(texts, string(r.message.Body))
	}
	if !slices.Equal(texts, want) {
		p.rig.t.Fatalf("received %s, want %s", brief(texts), brief(want))
	}
	return got
}

// wrote checks all that has reached the socket: a dot for each delivery, and the frames.
func (p *peer) wrote(want string) {
	p.rig.t.Helper()
	if len(p.written()) < len(want) {
		pass(journal.LongestSpacing) // The last confirmation may be waiting for its sync to start.
	}
	if got := p.written(); got != want {
		p.rig.t.Fatalf("the socket got %.200q, want %.200q", got, want)
	}
}

func (p *peer) written() string {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return string(p.wire)
}

func (p *peer) eviction() error {
	synctest.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.evicted
}

// send does what an adapter does with a publish: it confirms with + or refuses with !.
func (p *peer) send(m *core.Message) {
	p.rig.must(p.Submit(core.Request{Message: m, Answers: true, Done: answerEither}))
	p.Flush()
}

func answerEither(_ core.Request, outcome error) ([]byte, error) {
	answer := "+"
	if outcome != nil {
		answer = "!"
	}
	return []byte(answer), nil
}

func endIfRefused(_ core.Request, outcome error) ([]byte, error) { return nil, outcome }

// try returns the outcome of a publish that does not wait.
func (p *peer) try(m *core.Message) error { return p.Submit(core.Request{Message: m, NoWait: true}) }

// commit is try for a transaction.
func (p *peer) commit(tx *core.Tx) error { return p.Submit(core.Request{Tx: tx, NoWait: true}) }

// post is send for a publish that asks for no confirmation.
func (p *peer) post(m *core.Message) {
	if err := p.Submit(core.Request{Message: m, Done: endIfRefused}); err != nil {
		p.Evict(err)
	}
	p.Flush()
}

// publish sends persistent messages that must be accepted, and waits for their sync.
func (r *rig) publish(to core.Address, texts ...string) {
	r.t.Helper()
	messages := make([]*core.Message, len(texts))
	for i, text := range texts {
		messages[i] = persistent(to, text)
	}
	r.publishAll(messages...)
}

func (r *rig) publishAll(messages ...*core.Message) {
	r.t.Helper()
	c, err := r.Connect(core.ClientInfo{Trusted: true, Hidden: true}, new(peer), nil)
	r.must(err)
	defer c.Close(nil)
	for _, m := range messages {
		r.must(c.Submit(core.Request{Message: m, NoWait: true}))
	}
	c.Reply([]byte("+"), core.InOrder)
}

func (p *peer) consume(queue string, o core.ConsumerOptions) *core.Consumer {
	o.Encoder = p
	k, err := p.Consume(queue, o)
	p.rig.must(err)
	return k
}

func (p *peer) listen(o core.ConsumerOptions, subs ...core.Subscription) *core.Consumer {
	o.Encoder = p
	k, err := p.Listen(o)
	p.rig.must(err)
	for _, s := range subs {
		_, err = k.Subscribe(s, core.ReplayAlways)
		p.rig.must(err)
	}
	return k
}

// backlog makes a durable backlog on a filter.
func (p *peer) backlog(name, filter string) *core.Queue {
	q, _, err := p.OpenBacklog(name, core.BacklogOptions{Durable: true})
	p.rig.must(err)
	_, err = q.Subscribe(p.Client, core.Subscription{Filter: filter, Guarantee: core.ExactlyOnce}, core.NoReplay)
	p.rig.must(err)
	return q
}

func (p *peer) attach(backlog string) *core.Consumer {
	k, err := p.Attach(p.rig.Queue(backlog), core.ConsumerOptions{Encoder: p, Guarantee: core.ExactlyOnce})
	p.rig.must(err)
	return k
}

// settle applies Ack, Requeue or Reject.
func (p *peer) settle(how func(*core.Delivery), all ...received) {
	for _, r := range all {
		how(r.Delivery)
	}
	p.Flush()
}

var (
	jobs   = core.QueueAddress("jobs")
	news   = core.TopicAddress("news/a")
	acking = core.ConsumerOptions{AckAll: true}
)

func persistent(to core.Address, text string) *core.Message {
	m := core.NewMessage(to, []byte(text))
	m.Guarantee = core.AtLeastOnce
	return m
}

func with(m *core.Message, change func(*core.Message)) *core.Message {
	change(m)
	return m
}

func bodies(messages []*core.Message) []string {
	var texts []string
	for _, m := range messages {
		texts = append(texts, string(m.Body))
	}
	return texts
}

// numbered returns n distinct texts of at least that size.
func numbered(n, size int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprintf("%-*s", size, strconv.Itoa(i))
	}
	return texts
}

func brief(texts []string) string {
	return fmt.Sprintf("%d %.8q", len(texts), texts[:min(len(texts), 12)])
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func refused(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
}

func header(m *core.Message, name string) string {
	value, _ := m.Header(name)
	return value
}

// The adapters' backlogs, which these tests name without the adapters.
func init() {
	for prefix, inPrimary := range map[string]bool{"mqtt:": false, "share:": false, "stomp:": false, "xmpp:": true, "link:": true} {
		core.RegisterBacklogKind(core.BacklogKind{Prefix: prefix, InPrimary: inPrimary})
	}
}
