package core_test

import (
	"encoding/json"
	"path"
	"strings"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

var alarms = queueIn(2, "alarms")

// expecting returns settings under which a filter is watched, and its events are kept in alarms.
func expecting(filter string, every time.Duration) core.Settings {
	return core.Settings{
		Limits: core.DefaultLimits(),
		Topics: []core.Rule{{Match: filter, ExpectEvery: &every}},
		Routes: []core.Route{{From: core.TopicAddress("$SYS/events/topic/+"), To: []core.Address{alarms}}},
	}
}

// reported checks all events so far, each written as "silent TOPIC" or "resumed TOPIC".
func (r *rig) reported(want ...string) {
	r.t.Helper()
	var got []string
	if r.Queue(alarms.Name) != nil {
		for _, m := range r.browse(alarms.Name) {
			var event struct{ Topic string }
			r.must(json.Unmarshal(m.Body, &event))
			got = append(got, path.Base(m.To.Name)+" "+event.Topic)
		}
	}
	if strings.Join(got, ", ") != strings.Join(want, ", ") {
		r.t.Fatalf("the events are %q, want %q", got, want)
	}
}

func TestSilentTopicIsReportedOnceAndAgainWhenItResumes(t *testing.T) {
	scenario(t, expecting("s/#", time.Minute), func(_ *testing.T, r *rig) {
		r.publish(core.TopicAddress("s/dying"), "1")
		r.publish(core.TopicAddress("other"), "1")
		for range 10 {
			r.publish(core.TopicAddress("s/healthy"), "1")
			pass(time.Minute)
		}
		r.reported("silent s/dying")
		r.publish(core.TopicAddress("s/healthy"), "1")
		pass(30 * time.Second)
		r.publish(core.TopicAddress("s/dying"), "2", "3")
		pass(time.Second)
		r.reported("silent s/dying", "resumed s/dying")
		pass(time.Hour)
		r.reported("silent s/dying", "resumed s/dying", "silent s/healthy", "silent s/dying")
	})
}

func TestTopicThatARuleNamesIsReportedEvenIfItNeverSpoke(t *testing.T) {
	scenario(t, expecting("boiler", time.Minute), func(_ *testing.T, r *rig) {
		pass(61 * time.Second)
		r.reported("silent boiler")
	})
}

func TestSilenceIsReportedAcrossRestarts(t *testing.T) {
	scenario(t, expecting("s/#", time.Minute), func(_ *testing.T, r *rig) {
		r.publish(core.TopicAddress("s/a"), "1")
		r.publish(core.TopicAddress("s/b"), "1")
		r.crash()
		r.restartAfter(time.Hour)
		pass(30 * time.Second)
		r.publish(core.TopicAddress("s/b"), "2")
		r.reported()
		pass(31 * time.Second)
		r.reported("silent s/a")
		r.restart()
		pass(time.Second)
		r.publish(core.TopicAddress("s/a"), "2")
		pass(time.Second)
		r.reported("silent s/a", "resumed s/a")
		pass(time.Hour)
		r.restart()
		pass(time.Hour)
		r.reported("silent s/a", "resumed s/a", "silent s/b", "silent s/a")
	})
}

func TestReloadChangesWhatIsExpected(t *testing.T) {
	scenario(t, expecting("s/#", time.Hour), func(_ *testing.T, r *rig) {
		r.publish(core.TopicAddress("s/kept"), "1")
		r.publish(core.TopicAddress("s/dropped"), "1")
		pass(50 * time.Second)
		r.must(r.Configure(expecting("+/kept", time.Minute)))
		pass(11 * time.Second)
		r.reported("silent s/kept")
		r.must(r.Configure(expecting("s/#", time.Minute)))
		pass(2 * time.Hour)
		r.reported("silent s/kept")
	})
}

func TestTopicIsHeardAtEachStopOfRoutesThatMoveItsMessages(t *testing.T) {
	s := expecting("s/#", time.Minute)
	for from, to := range map[string]string{"s/old": "s/next", "s/next": "s/new"} {
		s.Routes = append(s.Routes, core.Route{From: core.TopicAddress(from), To: []core.Address{core.TopicAddress(to)}, Move: true})
	}
	scenario(t, s, func(_ *testing.T, r *rig) {
		r.publish(core.TopicAddress("s/old"), "1")
		pass(61 * time.Second)
		r.reported("silent s/new", "silent s/next", "silent s/old")
	})
}

func TestPurgedTopicIsForgottenAndMakesRoomForAnother(t *testing.T) {
	s := expecting("s/#", time.Minute)
	s.Limits.Queues = 2
	scenario(t, s, func(t *testing.T, r *rig) {
		for _, topic := range []string{"s/a", "s/b", "s/c"} {
			r.publish(core.TopicAddress(topic), "1")
		}
		r.logged("expect_every cannot watch more topics")
		_, err := r.ClearTopics(t.Context(), "s/a", func(string) bool { return true }, operator.Unbounded())
		r.must(err)
		r.publish(core.TopicAddress("s/d"), "1")
		pass(61 * time.Second)
		r.reported("silent s/b", "silent s/d")
	})
}

func TestSilenceThatALimitRefusesIsReportedLater(t *testing.T) {
	s := expecting("s/#", time.Minute)
	s.Queues = []core.Rule{{Match: alarms.Name, MaxMessages: new(int64(1))}}
	scenario(t, s, func(_ *testing.T, r *rig) {
		r.publish(core.TopicAddress("s/a"), "1")
		r.publish(core.TopicAddress("s/b"), "1")
		pass(2 * time.Minute)
		r.reported("silent s/a")
		r.must(r.Configure(expecting("s/#", time.Minute)))
		pass(3 * time.Second)
		r.reported("silent s/a", "silent s/b")
	})
}

func TestClusterHearsATopicInAnyPartitionAndReportsItOnce(t *testing.T) {
	clusterScenario(t, expecting("s/#", time.Minute), func(_ *testing.T, c *cluster) {
		for n := range 2 * partitions {
			c.publish(n%partitions, core.TopicAddress("s/a"), "1")
			pass(50 * time.Second)
		}
		c.crash(0)
		c.rejoin(0)
		c.home(alarms.Name).reported()
		pass(2 * time.Minute)
		c.home(alarms.Name).reported("silent s/a")
		c.publish(1, core.TopicAddress("s/a"), "2")
		pass(time.Second)
		c.home(alarms.Name).reported("silent s/a", "resumed s/a")
	})
}
