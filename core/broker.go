package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/definition"
	"bridge/core/internal/event"
	"bridge/core/internal/idle"
	"bridge/core/internal/journal"
	"bridge/core/internal/loglimit"
	"bridge/core/internal/memory"
	"bridge/core/internal/policy"
	"bridge/core/internal/quota"
	"bridge/core/internal/silence"
	"bridge/core/internal/tasks"
	"bridge/core/internal/topictree"
	"bridge/core/internal/wakeup"
)

// Options are what a broker is made of. Log and all that follows it are optional.
type Options struct {
	Store         Store
	Temp          Store // takes what memory cannot; need not survive a restart
	Settings      Settings
	ParseSelector func(string) (Selector, error)
	ParseFormat   func(string) (Format, error)
	Letter        LetterFunc
	Log           *slog.Logger
	PurgeOnStart  bool // empty every queue, retained slot and history, and keep the subscriptions

	// In a cluster, the broker is for one Partition of so many Partitions. Its Member
	// needs a connection to each of the others, and it takes no client until that has Joined them.
	Partition, Partitions int

	// Owned, if set, says why this node may no longer speak for the store. It is asked
	// before each write to a client, since not every confirmation needs a commit.
	Owned func() error

	// UserStored, if set, is told of each user in the store, and then of each
	// change by Operator.StoreUser. A nil record removes the user. It must not call the broker.
	UserStored func(name string, record []byte)
}

// A Broker is the routing core. Its methods and those of Queue check no
// permissions unless they take a user; those of Client and Consumer do.
type Broker struct {
	log           *slog.Logger
	parseSelector func(string) (Selector, error)
	parseFormat   func(string) (Format, error)
	letter        LetterFunc
	owned         func() error
	userStored    func(name string, record []byte)
	store, temp   *volume
	opened        time.Time

	placement
	topology topology
	operator Operator
	cluster  *cluster // nil on a single node

	ids            atomic.Uint64 // of messages, queues and clients alike
	memory         memory.Account
	bufferLimits   backpressure.Limits
	topics         topicIndex
	retained       retainedSlots
	losses         losses
	dropLog        loglimit.Drops
	formatLog      loglimit.Causes
	events         event.Queue
	silence        *silence.Watch
	observer       atomic.Pointer[Observer]
	tracer         atomic.Pointer[Tracer]
	blocked        blockedClients
	refused        atomic.Int64
	topicPurges    atomic.Int64
	formatFailures atomic.Int64
	stopping       atomic.Bool
	failure        *journal.Failure
	tasks          *tasks.Group
	cuts           *Table

	historyCut     historyCut
	historyReaders historyReaders

	configureMu sync.Mutex // held to replace rules
	rules       atomic.Pointer[policy.Rules]
	begun       bool // they apply to the queues
	definitions definition.Set

	mu        sync.RWMutex
	queues    btree.Map[string, *Queue] // named ones and backlogs
	histories topictree.Tree[*Queue]
	logs      map[string]*Queue
	listed    int64 // how many those three hold
	tables    map[string]*Table
	unused    idle.List[*Queue] // it has a lock of its own

	clientsMu sync.Mutex
	clients   btree.Map[uint64, *Client]
	traffic   map[string]*traffic // by protocol
	quotas    quota.Table[*Client]

	watchers     wakeup.Watchers[ClientInfo]
	userWatchers wakeup.Watchers[string]
}

// Open recovers a broker from its store.
func Open(o Options) (*Broker, error) {
	rules, err := policy.Compile(o.Settings, new(policy.Declarations), Parsers{Selector: o.ParseSelector, Format: o.ParseFormat})
	if err != nil {
		return nil, err
	}
	place, err := newPlacement(o.Partition, o.Partitions)
	if err != nil {
		return nil, err
	}
	store, err := o.Store.Open(o.Partition)
	if err != nil {
		return nil, err
	}
	temp, err := o.Temp.Open(o.Partition)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	b := &Broker{
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), parseSelector: o.ParseSelector, letter: o.Letter, owned: o.Owned,
		parseFormat: o.ParseFormat, userStored: o.UserStored, placement: place, losses: newLosses(), tasks: tasks.NewGroup(),
		logs: make(map[string]*Queue), tables: make(map[string]*Table), traffic: make(map[string]*traffic), opened: time.Now(),
	}
	b.failure = journal.NewFailure(func(err error) { b.log.Error("a write failed; nothing more will be confirmed", "error", err) })
	b.retained.broker, b.dropLog.Log = b, b.log
	if b.userStored == nil {
		b.userStored = func(string, []byte) {}
	}
	b.memory.Init(memory.Options{
		Rules: b.rules.Load, Log: b.log, Spawn: b.spawn, Clients: b.memoryClients, TimedOut: b.memoryTimedOut, Clustered: place.partitions > 1,
	})
	b.topology, b.operator = singleNode{b}, localOperator{b}
	if place.partitions > 1 {
		b.cluster = newCluster(b)
		b.topology, b.operator = b.cluster, clusterOperator{localOperator{b}, b.cluster}
	}
	b.rules.Store(rules)
	b.store, b.temp = newVolume(b, store, "store"), newVolume(b, temp, "temp")
	b.store.share.Log = b.log
	b.bufferLimits = backpressure.Limits{Rules: &b.rules, Memory: &b.memory.Memory, Temp: b.temp.Journal}
	b.silence = b.newSilenceWatch()
	if err := b.recover(o.PurgeOnStart); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.startSilenceWatch()
	b.topology.start()
	if err := b.Sync(context.Background()); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// begin applies the rules to what was recovered.
func (b *Broker) begin() {
	b.configureMu.Lock()
	defer b.configureMu.Unlock()
	b.begun = true
	b.applyRulesLocked(b.rules.Load(), b.everyQueue)
	b.resumeLifetimesLocked()
	b.tasks.Start()
}

// spawn runs work in the background, once recovery is over and unless the broker has closed.
func (b *Broker) spawn(work func(context.Context)) { b.tasks.Go(work) }

// uptime is a clock that takes a third of a time.Time's bytes, and never goes back.
func (b *Broker) uptime() time.Duration { return time.Since(b.opened) }

// Log returns the logger that the broker was opened with.
func (b *Broker) Log() *slog.Logger { return b.log }

// Sync returns once all that this partition has written so far is synced.
func (b *Broker) Sync(ctx context.Context) error {
	if err := b.Err(); err != nil {
		return err
	}
	return b.store.Sync(ctx)
}

// pace waits while a journal is congested.
func (b *Broker) pace(ctx context.Context) {
	for _, v := range [...]*volume{b.store, b.temp} {
		if v.congested() {
			_ = v.Sync(ctx) // a failure reaches everybody through Err
		}
	}
}

// Failed returns a channel that is closed when a commit has failed. Nothing is confirmed from then on.
func (b *Broker) Failed() <-chan struct{} { return b.failure.Done() }

// Err returns why a commit failed, or nil.
func (b *Broker) Err() error { return b.failure.Err() }

func (b *Broker) checkOwned() error {
	if b.owned == nil {
		return nil
	}
	return b.owned()
}

// Stop evicts every client with ErrStopping and refuses new ones.
// Their unacked deliveries do not count as failures.
func (b *Broker) Stop() {
	b.stopping.Store(true)
	b.topology.stop()
	for _, c := range b.connected() {
		c.Evict(ErrStopping)
	}
}

// Close commits what is left and closes the partitions. Close the clients first.
func (b *Broker) Close() error {
	b.Stop()
	if !b.tasks.Stop() {
		return nil
	}
	b.topology.close()
	b.noteAllIdle()
	b.dropLog.Report()
	b.logTransient()
	if err := errors.Join(b.store.Close(), b.temp.Close()); err != nil {
		return fmt.Errorf("closing the store: %w", err)
	}
	return b.Err()
}
