package twophase

import (
	"cmp"
	"errors"
	"slices"

	"bridge/core/internal/fault"
	"bridge/core/internal/partset"
)

// A Transaction is what the protocol needs to know of one. Its index in the run names it.
type Transaction struct {
	Partitions partset.Set // those that have something to keep
	Atomic     bool        // its parts must take effect together, across a crash too
	Lasting    bool        // it is meant to survive a crash
	NoReceiver error       // if set, it is refused with this unless a partition has a receiver for it
}

// A Participant is another partition's side of one run. Prepare and Conclude return at once, so that
// all participants work at the same time. The function that each returns waits for the answer.
type Participant interface {
	Prepare(byOutbox bool) (await func() (Vote, error))
	Conclude(Conclusion) (await func() error)
	// Lost returns an error once the connection has ended, and nil before.
	Lost() error
}

// A Vote says how far a partition could reserve.
type Vote struct {
	Obstacle error // nil if all of its parts fit; fault.ErrBlocked if waiting may help
	Index    int   // of the transaction that met the obstacle
	Received []int // the transactions that need a receiver, and have one there
}

// A Conclusion ends a run.
type Conclusion struct {
	Accepted  int  // the transactions from this index on are given up
	AwaitRoom bool // the answer should come when it is worth trying again
}

// A Coordinator leads one run. Call Add for each transaction, and then Prepare, Decide, Conclude and Outcome.
type Coordinator struct {
	self    int
	connect func(partition int) (Participant, error)

	run       []Transaction
	members   []*member
	byOutbox  bool
	journals  partset.Set // of the latest lasting transaction
	transient bool        // the run holds a transaction that is not lasting

	accepted int     // how many transactions have fitted so far
	obstacle error   // why the next one has not
	blocker  *member // whose vote that was, if a participant's
}

// A member is a participant of the run.
type member struct {
	Participant
	partition int
	first     int // the index of its first part
}

// NewCoordinator starts an empty run in partition self. It calls connect once for each other partition that the run needs.
func NewCoordinator(self int, connect func(partition int) (Participant, error)) *Coordinator {
	return &Coordinator{self: self, connect: connect}
}

// Add appends a transaction to the run. If it returns false, the run ends before that one, and Add must not be called again.
func (c *Coordinator) Add(tx Transaction) bool {
	c.transient = c.transient || !tx.Lasting
	if !c.byOutbox && c.needsOutbox(tx) {
		// An outbox is on disk, where what is not lasting should not go. The next run takes tx.
		if len(c.run) > 0 && c.transient {
			return false
		}
		c.byOutbox = true
	}
	if err := c.join(tx.Partitions &^ partset.Only(c.self)); err != nil {
		c.StopAt(len(c.run), err)
		return false
	}
	if tx.Lasting {
		c.journals = tx.Partitions
	}
	c.run = append(c.run, tx)
	c.accepted++
	return true
}

func (c *Coordinator) needsOutbox(tx Transaction) bool {
	spans := tx.Atomic && tx.Partitions.Len() > 1
	couldOvertake := tx.Lasting && c.journals != 0 && c.journals != tx.Partitions
	return spans || couldOvertake
}

// join makes members of all of the partitions, or of none.
func (c *Coordinator) join(partitions partset.Set) error {
	members := c.members
	for partition := range partitions.All {
		if slices.ContainsFunc(members, func(m *member) bool { return m.partition == partition }) {
			continue
		}
		p, err := c.connect(partition)
		if err != nil {
			return err
		}
		members = append(members, &member{p, partition, len(c.run)})
	}
	c.members = members
	return nil
}

// ByOutbox reports whether the run is decided by outbox records.
func (c *Coordinator) ByOutbox() bool { return c.byOutbox }

// Journals returns the partitions in which the run is first written to last. A
// client's next run needs no wait for this one's sync if it goes to just the same ones.
func (c *Coordinator) Journals() partset.Set {
	if c.byOutbox {
		return partset.Only(c.self)
	}
	return c.journals
}

// StopAt gives up the transaction with that index and all after it, unless why is nil. Call it before Decide.
func (c *Coordinator) StopAt(index int, why error) { c.stopAt(index, why, nil) }

func (c *Coordinator) stopAt(index int, why error, voter *member) {
	if why == nil || index > c.accepted {
		return
	}
	// Of two obstacles to one transaction, a refusal wins: waiting for the other would be in vain.
	if index == c.accepted && c.obstacle != nil && !errors.Is(c.obstacle, fault.ErrBlocked) {
		return
	}
	c.accepted, c.obstacle, c.blocker = index, why, voter
}

// stillAccepted visits the transactions in order. It ends early if the visitor stops the run.
func (c *Coordinator) stillAccepted(yield func(index int) bool) {
	for index := 0; index < c.accepted && yield(index); {
		index++
	}
}

// Prepare gathers the votes. While the participants reserve, it calls reserve for the coordinator's own part of each transaction.
func (c *Coordinator) Prepare(reserve func(index int) (received bool, err error)) {
	votes := make([]func() (Vote, error), len(c.members))
	for i, m := range c.members {
		votes[i] = m.Prepare(c.byOutbox)
	}
	var received []int
	for index := range c.stillAccepted {
		here, err := reserve(index)
		c.StopAt(index, err)
		if here {
			received = append(received, index)
		}
	}
	for i, m := range c.members {
		vote, err := votes[i]()
		c.StopAt(m.first, err)
		c.stopAt(vote.Index, vote.Obstacle, m)
		received = append(received, vote.Received...)
	}
	slices.Sort(received)
	for index := range c.stillAccepted {
		if _, found := slices.BinarySearch(received, index); !found {
			c.StopAt(index, c.run[index].NoReceiver)
		}
	}
}

// Decide calls commit for each transaction that has fitted, until one fails. That commits the
// coordinator's own part, together with the outbox records if the run is decided by those.
//
// By outbox, the caller must keep a new connection from flushing the outbox until Decide returns.
func (c *Coordinator) Decide(commit func(index int) error) {
	if c.byOutbox {
		// A new connection may already have told a lost participant that nothing more was decided.
		for _, m := range c.members {
			c.StopAt(m.first, m.Lost())
		}
	}
	for index := range c.stillAccepted {
		c.StopAt(index, commit(index))
	}
}

// BlockedByParticipant reports whether not even the first transaction has fitted, and a participant may yet have room for it.
func (c *Coordinator) BlockedByParticipant() bool {
	return c.accepted == 0 && c.blocker != nil && errors.Is(c.obstacle, fault.ErrBlocked)
}

// Conclude tells the participants the decision, and returns a function that waits for their answers. With awaitRoom, one
// that has blocked the whole run answers once it is worth trying again. An error leaves open what became of the run.
func (c *Coordinator) Conclude(awaitRoom bool) (await func() error) {
	awaitRoom = awaitRoom && c.BlockedByParticipant()
	answers := make([]func() error, len(c.members))
	for i, m := range c.members {
		answers[i] = m.Conclude(Conclusion{Accepted: c.accepted, AwaitRoom: awaitRoom && m == c.blocker})
	}
	return func() (failure error) {
		for i, m := range c.members {
			err := answers[i]()
			// The answer matters only if the conclusion was the decision, and gave the participant something to commit.
			if !c.byOutbox && m.first < c.accepted {
				failure = cmp.Or(failure, err)
			}
		}
		return failure
	}
}

// Outcome returns how many transactions are committed, or why not even the first is.
func (c *Coordinator) Outcome() (int, error) {
	if c.accepted == 0 {
		return 0, c.obstacle
	}
	return c.accepted, nil
}
