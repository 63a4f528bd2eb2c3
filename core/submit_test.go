package core_test

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

func answerWithData(r core.Request, outcome error) ([]byte, error) { return r.Data, outcome }

func oneJob() core.Settings { return core.Settings{Queues: holding("jobs", 1, core.Block)} }

func TestRequestThatWaitsKeepsItsOwnCopyOfTheData(t *testing.T) {
	scenario(t, oneJob(), func(t *testing.T, r *rig) {
		p, data := r.connect(""), make([]byte, 1)
		for _, text := range []string{"a", "b", "c"} {
			copy(data, text)
			r.must(p.Submit(core.Request{Message: persistent(jobs, text), Answers: true, Data: data, Done: answerWithData}))
		}
		p.Reply([]byte("R"), core.InOrder)
		p.Reply([]byte("0"), 0)
		p.Flush()
		p.wrote("a0")
		equal(t, "blocked", p.Wait(), true)

		r.connect("").consume(jobs.Name, core.ConsumerOptions{})
		r.must(p.Drain())
		p.wrote("a0bcR")
		equal(t, "blocked", p.Wait(), false)
	})
}

func TestSubmitWithNoDoneWaitsForTheOutcome(t *testing.T) {
	scenario(t, oneJob(), func(t *testing.T, r *rig) {
		r.publish(jobs, "a")
		p, outcome := r.connect(""), make(chan error, 1)
		refused(t, p.try(persistent(jobs, "impatient")), core.ErrBlocked)
		go func() { outcome <- p.Submit(core.Request{Message: persistent(jobs, "b")}) }()
		synctest.Wait()
		equal(t, "outcomes while the queue is full", len(outcome), 0)

		worker := r.connect("")
		worker.consume(jobs.Name, acking)
		worker.settle(worker.Ack, worker.expect("a")...)
		r.must(<-outcome)
		worker.expect("b")
	})
}

func TestNoRequestFollowsADoneThatEndsTheConnectionAtOnce(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p, forged := r.connect(""), persistent(core.TopicAddress("$SYS/forged"), "")
		refused(t, p.Submit(core.Request{Message: forged, Done: endIfRefused}), core.ErrDenied)
		refused(t, p.Submit(core.Request{Message: persistent(jobs, "later"), Done: endIfRefused}), core.ErrDenied)
		r.holds(jobs.Name)
	})
}

func TestNothingFollowsADoneThatEndsTheConnectionLater(t *testing.T) {
	s := oneJob()
	s.Limits = limits(func(l *core.Limits) { l.BlockTimeout = time.Second })
	scenario(t, s, func(t *testing.T, r *rig) {
		r.publish(jobs, "fills it")
		r.publish(core.QueueAddress("input"), "task")
		p := r.connect("")
		p.consume("input", acking)
		task := p.expect("task")
		p.post(persistent(jobs, "result"))
		p.settle(p.Ack, task...)
		p.post(persistent(core.QueueAddress("other"), "later"))
		pass(2 * time.Second)
		refused(t, p.eviction(), core.ErrFull)
		p.Close(nil)
		r.holds("input", "task")
		r.holds("other")
	})
}

func TestClientThatSharesItsReaderIsRefusedRatherThanHeld(t *testing.T) {
	scenario(t, oneJob(), func(t *testing.T, r *rig) {
		r.publish(jobs, "fills it")
		c, err := r.Connect(core.ClientInfo{SharesReader: true}, io.Discard, nil)
		r.must(err)
		defer c.Close(nil)
		refusals := 0
		count := func(_ core.Request, outcome error) ([]byte, error) {
			if errors.Is(outcome, core.ErrFull) {
				refusals++
			}
			return nil, nil
		}
		for range 100 {
			r.must(c.Submit(core.Request{Message: persistent(jobs, strings.Repeat("x", 100<<10)), Done: count}))
		}
		equal(t, "refusals", refusals, 98)
	})
}

func TestConsumeDoesNotOvertakeAPublishToAnotherPartition(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(t *testing.T, c *cluster) {
		p, accepted := c.connect(0), make(chan error, 1)
		note := func(_ core.Request, outcome error) ([]byte, error) {
			accepted <- outcome
			return nil, nil
		}
		p.rig.must(p.Submit(core.Request{Message: persistent(queueIn(1, "q"), "x"), Done: note}))
		p.consume(in(0, "q"), acking)
		equal(t, "outcomes", len(accepted), 1)
	})
}
