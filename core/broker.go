package core

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"bridge/core/internal/backpressure"
	"bridge/core/internal/definition"
	"bridge/core/internal/disk"
	"bridge/core/internal/history"
	"bridge/core/internal/idle"
	"bridge/core/internal/ids"
	"bridge/core/internal/journal"
	"bridge/core/internal/loss"
	"bridge/core/internal/memory"
	"bridge/core/internal/parking"
	"bridge/core/internal/policy"
	"bridge/core/internal/record"
	"bridge/core/internal/registry"
	"bridge/core/internal/report"
	"bridge/core/internal/retained"
	"bridge/core/internal/roster"
	"bridge/core/internal/routing"
	"bridge/core/internal/sendqueue"
	"bridge/core/internal/settings"
	"bridge/core/internal/silence"
	"bridge/core/internal/subscription"
	"bridge/core/internal/table"
	"bridge/core/internal/tasks"
	"bridge/core/operator"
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
	log      *slog.Logger
	letter   LetterFunc
	owned    func() error
	tasks    *tasks.Group
	stopping atomic.Bool

	// seams.go explains these.
	placement
	topology topology
	operator operator.Operator
	cluster  *cluster // nil on a single node

	// What holds now.
	rules       atomic.Pointer[policy.Rules]
	settings    settings.Keeper // replaces rules; its lock guards the next two
	begun       bool            // the rules apply to the queues
	definitions definition.Catalog

	// Where messages are.
	store, temp *disk.Volume // those of disk
	disk        disk.Disk
	queues      registry.Registry[Queue]
	unused      idle.List[*Queue]
	retained    retained.Slots
	histories   history.Reader
	tables      table.Set
	cuts        *Table
	ids         ids.Source // of messages, queues and clients alike
	memory      memory.Account

	// Who gets them.
	clients      roster.Roster
	topics       subscription.Index[target]
	routing      routing.Table[Queue, Consumer]
	bufferLimits backpressure.Limits
	sendQueues   sendqueue.Shared
	parking      parking.Shared

	// What is told of them.
	reports     report.Reports
	losses      loss.Counts
	silence     *silence.Watch
	topicPurges atomic.Int64
}

// Open recovers a broker from its store.
func Open(o Options) (*Broker, error) {
	parsers := Parsers{Selector: o.ParseSelector, Format: o.ParseFormat}
	rules, err := policy.Compile(o.Settings, new(policy.Declarations), parsers)
	if err != nil {
		return nil, err
	}
	place, err := newPlacement(o.Partition, o.Partitions)
	if err != nil {
		return nil, err
	}
	b := &Broker{
		log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), letter: o.Letter, owned: o.Owned,
		placement: place, tasks: tasks.NewGroup(),
	}
	b.settings = settings.Keeper{Rules: &b.rules, Parsers: parsers, Host: settingsHost{b}, UserStored: o.UserStored}
	b.rules.Store(rules)
	b.chooseTopology()
	err = b.disk.Open(disk.Options{
		Store: o.Store, Temp: o.Temp, Partition: o.Partition, Memory: &b.memory, Rules: &b.rules, Log: b.log, Spawn: b.spawn,
		Owned: b.checkOwned, Describe: b.shareOf, LimitReached: b.reports.LimitReached, Weigh: b.weigh,
	})
	if err != nil {
		return nil, err
	}
	b.connectParts()
	if err := b.recover(o.PurgeOnStart); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.topology.start()
	if err := b.Sync(context.Background()); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// connectParts gives each leaf what it needs of the others.
func (b *Broker) connectParts() {
	b.losses.Init(b.log)
	b.reports.Init(report.Options{Log: b.log, Spawn: b.spawn, Listens: b.routing.Listens, Publish: b.publishEvent})
	b.clients.Init(roster.Options{Rules: &b.rules, IDs: &b.ids, Log: b.log, Reports: &b.reports, Stopping: &b.stopping})
	b.memory.Init(memory.Options{
		Rules: b.rules.Load, Log: b.log, Spawn: b.spawn, Clients: b.clients.MemoryClients, TimedOut: b.memoryTimedOut, Clustered: b.cluster != nil,
	})
	b.store, b.temp = b.disk.Store, b.disk.Temp
	b.tables.Journal = b.store.Journal
	b.retained = retained.Slots{Store: b.store.Journal, Spawn: b.spawn}
	b.histories.Options = history.Options{Loader: &b.disk.Loader, Slots: &b.retained, Log: b.log, IDs: &b.ids, Rules: b.rules.Load, Spawn: b.spawn, Under: b.historiesUnder}
	b.definitions = definition.Catalog{Host: definitionHost{b}, Lock: &b.settings, IDs: &b.ids, Rules: b.rules.Load, EndsExchanges: b.keepsTopics}
	b.topics.Store = func(queue uint64, key string, s *subscription.Compiled) journal.Seq {
		return b.store.Write(nil, record.Subscription(queue, key, s))
	}
	b.routing.Rules, b.routing.Topics, b.routing.Definitions, b.routing.FormatFailed = &b.rules, &b.topics, &b.definitions.Set, b.reports.FormatFailed
	b.sendQueues = sendqueue.Shared{Memory: &b.memory, Rules: &b.rules}
	b.parking = parking.Shared{Rules: &b.rules, Memory: &b.memory, Losses: &b.losses, Stopping: &b.stopping, Forwards: b.cluster != nil}
	b.bufferLimits = backpressure.Limits{Rules: &b.rules, Memory: &b.memory.Memory, Temp: b.temp.Journal}
	b.silence = b.newSilenceWatch()
}

// begin applies the rules to what was recovered.
func (b *Broker) begin() {
	b.settings.Lock()
	defer b.settings.Unlock()
	b.begun = true
	b.settings.Host.Apply(settings.Change{All: true})
	b.resumeLifetimesLocked()
	b.tasks.Start()
}

// spawn runs work in the background, once recovery is over and unless the broker has closed.
func (b *Broker) spawn(work func(context.Context)) { b.tasks.Go(work) }

// Log returns the logger that the broker was opened with.
func (b *Broker) Log() *slog.Logger { return b.log }

// Sync returns once all that the broker has written so far is synced.
func (b *Broker) Sync(ctx context.Context) error {
	if err := b.Err(); err != nil {
		return err
	}
	return b.store.Sync(ctx)
}

// Failed returns a channel that is closed when a commit has failed. Nothing is confirmed from then on.
func (b *Broker) Failed() <-chan struct{} { return b.disk.Failure.Done() }

// Err returns why a commit failed, or nil.
func (b *Broker) Err() error { return b.disk.Failure.Err() }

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
	b.clients.EvictAll(ErrStopping)
}

// Close commits what is left and closes the store and temp. Close the clients first.
func (b *Broker) Close() error {
	b.Stop()
	if !b.tasks.Stop() {
		return nil
	}
	b.topology.close()
	b.noteAllIdle()
	b.losses.Report()
	b.logTransient()
	return b.disk.Close()
}

// logTransient tells of the messages that end with the broker, because only memory or temp holds them.
func (b *Broker) logTransient() {
	var messages, queues int64
	for _, q := range b.Queues() {
		q.mu.Lock()
		if n := q.usage.Transient; n > 0 {
			messages, queues = messages+n, queues+1
		}
		q.mu.Unlock()
	}
	if messages > 0 {
		b.log.Warn("the stop drops non-persistent messages", "dropped", messages, "queues", queues)
	}
}
