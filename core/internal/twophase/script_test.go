package twophase_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"bridge/core/internal/fault"
	"bridge/core/internal/partset"
	"bridge/core/internal/twophase"
)

// TestScripts plays each file in testdata to three partitions, of which 0 coordinates.
// Below each command stands what it must cause; go test -rewrite writes that anew.
//
//	start                        begins a run, with all partitions empty and connected
//	limit P room=N [refuse]      gives P room for N parts; the next blocks, or is refused
//	receiver P                   gives P a receiver for every transaction
//	add                          adds a transaction for each line: its partitions, and
//	                             any of atomic, transient and needs-receiver
//	prepare, decide, conclude    take the coordinator's steps; conclude may have await-room
//	disconnect P [after-request] ends P's connection, now or once P has acted on the next request
//	crash P                      also makes P forget its reservations
//	deliver P                    sends P its outbox records
//	reconnect P                  does so over a new connection, and tells P that there are no more
//	state                        shows what each partition has committed and still reserves
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var w world
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			w.trace.Reset()
			w.play(t, d)
			return w.trace.String()
		})
	})
}

const runID = 7

// A world is one run's coordinator and partitions.
type world struct {
	coordinator *twophase.Coordinator
	run         []twophase.Transaction
	partitions  [3]partition
	trace       strings.Builder
}

func (w *world) say(format string, args ...any) { fmt.Fprintf(&w.trace, format+"\n", args...) }

func (w *world) play(t *testing.T, d *datadriven.TestData) {
	switch d.Cmd {
	case "start":
		w.start()
	case "add":
		w.add(d.Input)
	case "prepare":
		w.coordinator.Prepare(w.reserveHere)
	case "decide":
		w.coordinator.Decide(w.commitHere)
	case "conclude":
		w.conclude(d.HasArg("await-room"))
	case "state":
		for i := range w.partitions {
			p := &w.partitions[i]
			w.say("%d: committed %v, reserved %v", i, p.committed, p.reserved)
		}
	default:
		number, err := strconv.Atoi(d.CmdArgs[0].Key)
		if err != nil {
			d.Fatalf(t, "%s needs a partition: %v", d.Cmd, err)
		}
		w.partitions[number].play(t, d)
	}
}

func (w *world) start() {
	w.run = nil
	for i := range w.partitions {
		w.partitions[i] = partition{world: w, number: i, room: 100}
	}
	w.coordinator = twophase.NewCoordinator(0, func(number int) (twophase.Participant, error) {
		return &w.partitions[number], w.partitions[number].Lost()
	})
}

func (w *world) add(lines string) {
	for line := range strings.Lines(lines) {
		words := strings.Fields(line)
		tx := twophase.Transaction{Atomic: slices.Contains(words, "atomic"), Lasting: !slices.Contains(words, "transient")}
		if slices.Contains(words, "needs-receiver") {
			tx.NoReceiver = errors.New("no receiver")
		}
		for _, word := range words {
			if number, err := strconv.Atoi(word); err == nil {
				tx.Partitions |= partset.Only(number)
			}
		}
		if !w.coordinator.Add(tx) {
			break
		}
		w.run = append(w.run, tx)
	}
	w.say("run of %d, by outbox: %t, journals: %v", len(w.run), w.coordinator.ByOutbox(), slices.Collect(w.coordinator.Journals().All))
}

func (w *world) reserveHere(index int) (received bool, err error) {
	here := &w.partitions[0]
	if !w.run[index].Partitions.Has(0) {
		return false, nil
	}
	err = here.reserve(index)
	return err == nil && here.hasReceiver, err
}

func (w *world) commitHere(index int) error {
	for number := range w.run[index].Partitions.All {
		p := &w.partitions[number]
		if number == 0 {
			p.commit(reservation(index))
		} else if w.coordinator.ByOutbox() {
			w.say("0 writes an outbox record of %d for %d", index, number)
			p.outbox = append(p.outbox, index)
		}
	}
	return nil
}

func (w *world) conclude(awaitRoom bool) {
	err := w.coordinator.Conclude(awaitRoom)()
	here := &w.partitions[0]
	here.release(slices.Clone(here.reserved))
	if err != nil {
		w.say("outcome: unknown, %v", err)
	} else if n, err := w.coordinator.Outcome(); err != nil {
		w.say("outcome: %v", err)
	} else {
		w.say("outcome: %d committed", n)
	}
}

type reservation int

func (r reservation) Index() int { return int(r) }

// A partition is a participant whose one limit counts parts.
type partition struct {
	world       *world
	number      int
	room        int
	refuses     bool
	hasReceiver bool

	disconnected bool
	dropsAnswer  bool
	outbox       []int // at the coordinator, for this partition

	prepared            twophase.Prepared[reservation]
	reserved, committed []reservation
}

func (p *partition) play(t *testing.T, d *datadriven.TestData) {
	switch d.Cmd {
	case "limit":
		d.ScanArgs(t, "room", &p.room)
		p.refuses = d.HasArg("refuse")
	case "receiver":
		p.hasReceiver = true
	case "disconnect":
		p.dropsAnswer = true
		if !d.HasArg("after-request") {
			_ = p.answer()
		}
	case "crash":
		p.disconnected = true
		p.prepared, p.reserved = twophase.Prepared[reservation]{}, nil
	case "deliver":
		p.deliver()
	case "reconnect":
		p.disconnected, p.dropsAnswer = false, false
		p.deliver()
		p.release(p.prepared.Flushed())
	default:
		d.Fatalf(t, "unknown command %s", d.Cmd)
	}
	if p.prepared.Empty() != (len(p.reserved) == 0) && p.number != 0 {
		d.Fatalf(t, "partition %d reserves %v, which its table does not say", p.number, p.reserved)
	}
}

func (p *partition) Lost() error {
	if p.disconnected {
		return fmt.Errorf("%w: %d is out of reach", fault.ErrBlocked, p.number)
	}
	return nil
}

// answer returns the error that takes the place of an answer, if the connection ends first.
func (p *partition) answer() error {
	if p.dropsAnswer && !p.disconnected {
		p.disconnected = true
		p.release(p.prepared.Disconnected())
	}
	return p.Lost()
}

func (p *partition) Prepare(byOutbox bool) func() (twophase.Vote, error) {
	var vote twophase.Vote
	for index, tx := range p.world.run {
		if p.disconnected || !tx.Partitions.Has(p.number) {
			continue
		}
		if err := p.reserve(index); err != nil {
			vote.Index, vote.Obstacle = index, err
			break
		}
		if p.hasReceiver {
			vote.Received = append(vote.Received, index)
		}
	}
	p.prepared.Keep(runID, byOutbox, slices.Clone(p.reserved))
	return func() (twophase.Vote, error) {
		if err := p.answer(); err != nil {
			return twophase.Vote{}, err
		}
		return vote, nil
	}
}

func (p *partition) Conclude(c twophase.Conclusion) func() error {
	if p.disconnected {
		return p.answer
	}
	commit, release := p.prepared.Conclude(runID, c.Accepted)
	p.release(release)
	for _, r := range commit {
		p.commit(r)
	}
	if c.AwaitRoom {
		p.world.say("%d answers once it may have room", p.number)
	}
	return p.answer
}

func (p *partition) deliver() {
	for _, index := range p.outbox {
		if _, found := p.prepared.Decided(runID, index); !found {
			p.world.say("%d has no reservation for %d", p.number, index)
		}
		p.commit(reservation(index))
	}
	p.outbox = nil
}

func (p *partition) reserve(index int) error {
	switch {
	case len(p.reserved)+len(p.committed) < p.room:
		p.world.say("%d reserves %d", p.number, index)
		p.reserved = append(p.reserved, reservation(index))
		return nil
	case p.refuses:
		return fmt.Errorf("%w: %d is full", fault.ErrFull, p.number)
	default:
		return fmt.Errorf("%w: %d is full", fault.ErrBlocked, p.number)
	}
}

func (p *partition) commit(r reservation) {
	p.world.say("%d commits %d", p.number, r)
	p.committed = append(p.committed, r)
	p.unreserve(r)
}

func (p *partition) release(all []reservation) {
	for _, r := range all {
		p.world.say("%d releases %d", p.number, r)
		p.unreserve(r)
	}
}

func (p *partition) unreserve(r reservation) {
	p.reserved = slices.DeleteFunc(p.reserved, func(other reservation) bool { return other == r })
}
