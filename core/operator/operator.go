// Package operator is the API for an operator's tools, such as the admin API and the console. It looks at
// queues, topics and clients, and changes them by name. Broker.Operator in package core returns its implementation.
package operator

import (
	"context"
	"iter"
	"strings"

	"bridge/core/internal/connection"
	"bridge/core/internal/exchange"
	"bridge/core/internal/message"
	"bridge/core/internal/policy"
)

// An Operator looks at queues, topics and clients, and changes them by name. In a
// cluster it reaches those of every partition. It checks no permissions.
type Operator interface {
	Queues
	Purges
	Topics
	Exchanges
	Clients
	Partition

	// Stats returns the broker's figures. In a cluster its gauges are of the partitions that
	// can be reached, and its counters do not fall when another partition restarts.
	Stats() Stats
	// SyncAll returns once all that was written so far is synced, and has arrived where it belongs.
	SyncAll(ctx context.Context) error
}

// Queues is the part of an Operator for the named queues and the backlogs.
type Queues interface {
	// Describe returns a named queue or a backlog as it is now, or fails with ErrNotFound.
	Describe(ctx context.Context, queue string) (QueueInfo, error)
	// List returns the named queues and the backlogs whose names have a prefix, in no order.
	// It waits for no failover: the error names the partitions whose queues are missing.
	List(prefix string) (iter.Seq[QueueInfo], error)
	// FindQueues returns a page of the named queues and the backlogs. Like List, it waits for no failover.
	FindQueues(QueueQuery) (Page[QueueInfo], error)
	// Summarize returns their totals, and the deepest of them. Like List, it waits for no failover.
	Summarize(SummaryQuery) (QueueSummary, error)
	// Browse returns a queue's waiting messages with ids above after, in order of id. It takes nothing.
	// It yields ErrNotFound if there is no such queue, and goes on after a message that cannot be read.
	Browse(ctx context.Context, queue string, after uint64) iter.Seq2[*message.Message, error]
	// Inspect is Browse, with what the queue knows of each message.
	Inspect(ctx context.Context, queue string, after uint64) iter.Seq2[QueuedMessage, error]
	// Oldest returns when the oldest message in each of some queues was published. It leaves
	// out those that are empty or cannot be reached. It reads one message of each queue.
	Oldest(queues []string) map[string]message.Instant
	// Delete is Queue.Delete, and syncs that. It fails with ErrNotFound if there is no such queue.
	Delete(ctx context.Context, queue string) error
	// DeleteAtMost is Delete, unless the queue holds more messages than most at that very moment. It returns how many it held.
	DeleteAtMost(ctx context.Context, queue string, most int64) (held int64, err error)
	// Declare stores a rule for one queue or one topic filter. It wins over the
	// settings, and replaces what was declared before. A named queue is created.
	// For a topic filter, a rule with no key only removes that.
	Declare(ctx context.Context, on message.Address, r policy.Rule) error
	// Displaced returns how many messages would have to go if Declare were given that rule.
	Displaced(ctx context.Context, on message.Address, r policy.Rule) (int64, error)
	// SetPaused stops a queue's deliveries or lets them go on, and syncs that. A paused queue
	// still takes messages, and what is on the wire can still be settled.
	SetPaused(ctx context.Context, queue string, paused bool) error
	// IsDeadStore reports whether a queue is the default dead store, or some rule's. It may not exist yet.
	IsDeadStore(queue string) bool
}

// Purges is the part of an Operator that removes messages from queues. Package purge has the whole operation.
type Purges interface {
	// Fence purges every message of a queue that is not on the wire, syncs that, and returns how
	// many it was and how many remain unacked. Its cost does not grow with the backlog. In a cluster
	// it has reached every node's buffers by then, or the error names the partition that it has not.
	Fence(ctx context.Context, queue, user string) (purged, unacked int64, err error)
	// Remove purges the waiting messages in a scope that match a selector, which may be empty, and
	// syncs that. It goes through the whole queue. The consumers go on, and get nothing that it would take.
	Remove(ctx context.Context, queue, user, selector string, scope Scope) (purged, unacked int64, err error)
	// RemoveLetters purges the dead letters that came from origin, in whichever queue or history they
	// wait, syncs that, and returns their number. It ignores the scope's UpTo, since ids differ by partition.
	RemoveLetters(ctx context.Context, origin message.Address, scope Scope) (int64, error)
}

// Topics is the part of an Operator for the topics.
type Topics interface {
	// Topics returns the topics under a filter that have a retained message, a history
	// or a history rule of their own, or were published to lately, in order.
	Topics(filter string) []string
	// ClearTopics removes the retained messages, histories and log lines of the
	// topics under a filter that allowed accepts, syncs that, and returns how many
	// messages it was. Backlogs are left alone. In a cluster, ask partition 0.
	ClearTopics(ctx context.Context, filter string, allowed func(topic string) bool, scope Scope) (int64, error)
	// CopyHistory copies the messages of the topics that the user may read, in publishing order, syncs them, and returns
	// how many. It displaces nothing: it stops at a queue that is full, and at a gap. In a cluster, ask partition 0.
	CopyHistory(ctx context.Context, c HistoryCopy) (copied int64, err error)
}

// Exchanges is the part of an Operator for the exchanges and their bindings.
type Exchanges interface {
	// Exchanges returns the declared exchanges, and the built-in ones of each namespace that has any, in order of name.
	Exchanges() []exchange.Exchange
	// Bindings returns those that lead from an exchange.
	Bindings(source string) []exchange.Binding
	// CountBindings returns how many Bindings would.
	CountBindings(source string) int
	// Destinations returns the queues and topics that an exchange would lead a message to. It sends nothing.
	Destinations(source, key string, headers []message.Header) []message.Address
	// DeleteExchange removes an exchange with the bindings from it and to it, and syncs that. It fails with ErrNotFound if there is none.
	DeleteExchange(ctx context.Context, name string) error
}

// Clients is the part of an Operator for the clients and their users.
type Clients interface {
	// Clients returns the clients that are not hidden, in order of id.
	Clients() []ClientStatus
	// FindClients returns a page of those.
	FindClients(ClientQuery) Page[ClientStatus]
	// Kick evicts the client with that id, and reports whether there is one.
	Kick(ctx context.Context, id uint64) (bool, error)
	// AskObservers returns what each partition's Observer answers. It waits for no
	// failover: the error names the partitions that have not answered, whose answers are empty.
	AskObservers(question []byte) ([][]byte, error)
	// StoreUser stores a user's record, which the core does not read, or removes it if record is nil.
	// It returns once that is synced and passed to Options.UserStored, and the clients that are no
	// longer allowed are evicted. In a cluster only partition 0 takes it, so that all see one order.
	// A name that begins with RolePrefix is a role's.
	StoreUser(ctx context.Context, name string, record []byte) error
}

// Partition is the part of an Operator that sees only the broker which it has come from, even in a cluster.
type Partition interface {
	// Fills yields the limits of the broker and of its queues that are set.
	Fills(yield func(Fill) bool)
	// LastID returns an id that no message exceeds yet, and that every later one will.
	LastID() uint64
	// Foresee returns the named queues and backlogs that a publish of m would enter, and changes nothing. It fails where a limit
	// on messages or on the number of queues would refuse m, and with ErrNoReceiver. It does not ask the queues for room.
	Foresee(m *message.Message) (queues []message.Address, err error)
	// Observe sets the observer. Call it before the first client is announced.
	Observe(Observer)
	// SetTracer sets the tracer. With nil, each packet costs one atomic load again.
	SetTracer(Tracer)
}

// An Observer hears of one partition's clients and limits. Only Answer may wait.
type Observer interface {
	// Connected is called for each client that is announced, and Disconnected when that client has ended.
	Connected(info connection.Info)
	Disconnected(last ClientStatus, reason string)
	// LimitReached is called each time that a limit refuses a request or keeps it waiting. The queue is "" unless
	// one is the cause. Of the broker it may use only the Reporter, because the caller holds locks.
	LimitReached(key, queue string)
	// Answer answers Operator.AskObservers.
	Answer(question []byte) ([]byte, error)
}

// A Tracer takes descriptions of some clients' packets. Its methods must not wait.
type Tracer interface {
	Wants(info connection.Info) bool
	// Record ignores a client that it does not want.
	Record(info connection.Info, d connection.Direction, text string)
}

// RolePrefix begins the name under which Operator.StoreUser keeps a role. No user's name holds a control character.
const RolePrefix = "\x1frole/"

// Affects reports whether a change to what is stored under name may change a user's permissions.
// The core does not know who has a role, so a role affects everyone.
func Affects(name string, user policy.Identity) bool {
	return name == user.Name || strings.HasPrefix(name, RolePrefix)
}
