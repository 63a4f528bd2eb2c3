package core_test

import (
	"testing"
	"time"

	"bridge/core"
)

func TestWhatMayHaveGoneOutBeforeACrashIsMarkedAndNothingElse(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		idle, left := core.QueueAddress("idle"), core.QueueAddress("left")
		r.publish(jobs, "sent")
		r.publish(idle, "never sent")
		k := r.connect("").consume(left.Name, acking)
		k.Close()
		pass(2 * time.Second)
		r.publish(left, "never sent")
		p := r.connect("")
		p.consume("jobs", acking)
		p.expect("sent")
		r.crash()
		r.restart() // the doubt outlasts an orderly stop
		r.publish(jobs, "later")

		p = r.connect("")
		for _, queue := range []string{"jobs", "idle", "left"} {
			p.consume(queue, acking)
		}
		for _, got := range p.expect("sent", "later", "never sent", "never sent") {
			equal(t, "the mark of "+string(got.message.Body), got.redelivered, string(got.message.Body) == "sent")
		}
	})
}

func TestOrderlyStopMarksOnlyWhatWasOnTheWire(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		r.publish(jobs, "a", "b")
		p := r.connect("")
		p.consume("jobs", core.ConsumerOptions{AckAll: true, Prefetch: 1})
		p.expect("a")
		r.restart()
		p = r.connect("")
		p.consume("jobs", acking)
		got := p.expect("a", "b")
		equal(t, "the marks", [2]bool{got[0].redelivered, got[1].redelivered}, [2]bool{true, false})
	})
}

func TestConsumerThatSendsNoAcksStartsSlowly(t *testing.T) {
	clusterScenario(t, core.Settings{}, func(_ *testing.T, c *cluster) {
		texts := numbered(5000, 1)
		c.publish(1, work, texts...)
		for partition := range partitions {
			p := c.connect(partition)
			p.consume(work.Name, core.ConsumerOptions{})
			pass(200 * time.Millisecond)
			p.Close(nil)
			p.expect(texts[:5]...)
			texts = texts[5:]
		}
		p := c.connect(0)
		p.consume(work.Name, core.ConsumerOptions{})
		pass(600 * time.Millisecond)
		p.expect(texts...)
	})
}
