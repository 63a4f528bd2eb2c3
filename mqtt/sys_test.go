package mqtt_test

import (
	"strings"
	"testing"
	"time"

	"bridge/purge"
)

func TestSysActsRetainedAndWritesNothing(t *testing.T) {
	run(t, func(r *rig) {
		everything := r.subscriber("#", 0)
		c := r.subscriber("$SYS/broker/version", 1)
		c.expect("$SYS/broker/version=bridge version 1.2.3 retain")
		c.subscribe("$SYS/broker/version", retainIfNew)
		c.subscribe("$SYS/+/clients/connected", retainNever)
		c.subscribe("$SYS/broker/uptime", 0)
		c.expect("$SYS/broker/uptime=0 seconds retain")
		commits := r.broker.Operator().Stats().Commits
		time.Sleep(25 * time.Second)
		c.expect("$SYS/broker/uptime=10 seconds", "$SYS/broker/clients/connected=2", "$SYS/broker/uptime=20 seconds")
		c.expectQuiet()
		everything.expectQuiet()
		expectEqual(r, "commits", r.broker.Operator().Stats().Commits, commits)
	}, func(r *rig) { r.options.Version = "1.2.3" })
}

func TestSysCountsSessionsAndMessages(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(stored("c"))
		c.subscribe("t", 1)
		c.leave()
		r.publish(message{topic: "t", qos: 1, retain: true}, "1", "2")
		r.options.SysInterval = time.Hour
		r.server.Configure(r.options)
		time.Sleep(time.Second)
		for _, want := range []string{"clients/disconnected=1", "clients/total=1", "messages/received=2", "messages/stored=3", "retained messages/count=1", "subscriptions/count=1"} {
			topic, _, _ := strings.Cut(want, "=")
			r.subscriber("$SYS/broker/"+topic, 0).expect("$SYS/broker/" + want + " retain")
		}
	})
}

func TestSysFollowsEachChangeOfWhatQueuesHold(t *testing.T) {
	run(t, func(r *rig) {
		expect := func(topic, value string) {
			r.Helper()
			time.Sleep(25 * time.Second)
			c := r.subscriber("$SYS/broker/"+topic, 0)
			c.expect("$SYS/broker/" + topic + "=" + value + " retain")
			c.leave()
		}
		r.publish(message{topic: "$queue/q"}, "1", "2")
		expect("messages/stored", "2")
		_, err := purge.Queue(r.Context(), r.broker, "q", purge.Options{})
		r.check(err)
		expect("messages/stored", "0")
		c := r.connect(hello{id: "c", level: 4, resume: true})
		expect("clients/disconnected", "0")
		c.leave()
		expect("clients/disconnected", "1")
	})
}
