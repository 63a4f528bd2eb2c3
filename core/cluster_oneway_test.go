package core_test

import (
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

var everyTopic = core.Subscription{Filter: "#"}

// whisper publishes as MQTT does at QoS 0.
func (p *peer) whisper(to core.Address, texts ...string) {
	for _, text := range texts {
		p.rig.must(p.Submit(core.Request{Message: core.NewMessage(to, []byte(text)), Quiet: true, Done: endIfRefused}))
	}
	p.Flush()
}

// eachFarSubscriber runs test with a subscriber to everything in partition 2, which has a backlog or none.
func eachFarSubscriber(t *testing.T, s core.Settings, test func(t *testing.T, c *cluster, far *peer)) {
	for name, subscribe := range map[string]func(*peer){
		"listening": func(p *peer) { p.listen(core.ConsumerOptions{}, everyTopic) },
		"backlog": func(p *peer) {
			p.backlog(in(2, "mqtt:"), "#")
			p.attach(in(2, "mqtt:"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			clusterScenario(t, s, func(t *testing.T, c *cluster) {
				far := c.connect(2)
				subscribe(far)
				pass(time.Second)
				test(t, c, far)
			})
		})
	}
}

func TestSubscriberInASilentPartitionHoldsUpNobodyAndMissesNothing(t *testing.T) {
	eachFarSubscriber(t, core.Settings{}, func(t *testing.T, c *cluster, far *peer) {
		p, near := c.connect(0), c.connect(1)
		near.listen(core.ConsumerOptions{}, everyTopic)
		for _, held := range [][2]int{{0, 2}, {2, 0}} {
			release := c.pipes[held].hold()
			p.whisper(news, "a")
			pass(600 * time.Millisecond)
			near.expect("a")
			p.whisper(news, "b")
			retained := with(core.NewMessage(news, []byte("c")), func(m *core.Message) { m.Retain = true })
			p.rig.must(p.Submit(core.Request{Message: retained, Quiet: true, Done: endIfRefused}))
			p.Flush()
			pass(600 * time.Millisecond)
			near.expect("b", "c")
			p.send(persistent(news, "confirmed"))
			pass(time.Minute)
			near.expect()
			release()
			pass(time.Second)
			near.expect("confirmed")
			far.expect("a", "b", "c", "confirmed")
		}
		equal(t, "the eviction", p.eviction(), nil)
	})
}

func TestWhatIsPublishedWhileAPartitionIsCutOffFollowsWhenItIsBack(t *testing.T) {
	eachFarSubscriber(t, core.Settings{}, func(_ *testing.T, c *cluster, far *peer) {
		p, near := c.connect(0), c.connect(0)
		near.listen(core.ConsumerOptions{}, everyTopic)
		c.cut(2)
		p.whisper(news, "a", "b")
		near.expect("a", "b")
		c.rejoin(2)
		p.whisper(news, "c")
		far.expect("a", "b", "c")
		c.checkNothingLeaks()
	})
}

func TestWhatWaitsForASilentPartitionIsBoundedAndTheRestIsCounted(t *testing.T) {
	small := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 20 })}
	eachFarSubscriber(t, small, func(t *testing.T, c *cluster, far *peer) {
		p, texts := c.connect(0), numbered(2000, 1000)
		release := c.pipes[[2]int{0, 2}].hold()
		began := time.Now()
		p.whisper(news, texts...)
		p.rig.must(p.Drain())
		if waited := time.Since(began); waited > time.Second {
			t.Errorf("the publisher waited %v", waited)
		}
		release()
		pass(time.Second)
		arrived := len(far.take())
		if arrived == 0 || arrived > 200 {
			t.Errorf("%d have arrived", arrived)
		}
		equal(t, "the dropped", c.rigs[0].Stats().Dropped["slow_consumer"], int64(len(texts)-arrived))
		p.whisper(news, "afterwards")
		far.expect("afterwards")
	})
}

func TestSlowSubscriberElsewhereHoldsBackOnlyItsOwnPublishers(t *testing.T) {
	small := core.Settings{Limits: limits(func(l *core.Limits) { l.Memory = 1 << 20 })}
	clusterScenario(t, small, func(t *testing.T, c *cluster) {
		slow, quick, other := c.connect(2), c.connect(2), core.TopicAddress("other")
		slow.listen(core.ConsumerOptions{}, core.Subscription{Filter: news.Name})
		quick.listen(core.ConsumerOptions{}, core.Subscription{Filter: other.Name})
		slow.stall()
		flood, texts := c.connect(0), numbered(1000, 1000)
		c.running.Go(func() { flood.whisper(news, texts...) })
		synctest.Wait()
		c.connect(0).whisper(other, "unhindered")
		quick.expect("unhindered")
		if used := c.rigs[2].Stats().Usage.Memory.Used; used > 600_000 {
			t.Errorf("the subscriber's partition holds %d bytes", used)
		}
		pass(900 * time.Millisecond)
		slow.resume()
		slow.expect(texts...)
	})
}

func TestBacklogThatIsFullStillBlocksAPublisherThatIsToldNothing(t *testing.T) {
	tight := core.Settings{Topics: []core.Rule{{Match: "#", MaxMessages: new(int64(1)), WhenFull: new(core.Block)}}}
	clusterScenario(t, tight, func(_ *testing.T, c *cluster) {
		c.connect(2).backlog(in(2, "mqtt:"), "#")
		c.connect(0).whisper(news, "fits", "waits")
		pass(time.Minute)
		c.holds(in(2, "mqtt:"), "fits")
	})
}
