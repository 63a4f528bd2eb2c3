package mqtt_test

import (
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
)

// A policy admits every user whose password is "secret", and allows all that it does not list.
type policy []denial

type denial struct {
	user   string
	action core.Action
	filter string
}

func (policy) Login(c core.Credentials) (core.Identity, error) {
	if c.User != "" && c.Password != "secret" {
		return core.Identity{}, core.ErrDenied
	}
	return core.Identity{Name: c.User}, nil
}

func (p policy) Admits(user core.Identity) bool { return !slices.Contains(p, denial{user: user.Name}) }

func (p policy) Gone(owner core.Identity) bool { return !p.Admits(owner) }

func (policy) Limits(core.Identity) core.UserLimits { return core.UserLimits{} }

func (p policy) Allows(user core.Identity, action core.Action, on core.Address) bool {
	return !slices.ContainsFunc(p, func(d denial) bool {
		return d.user == user.Name && d.action == action && core.MatchFilter(d.filter, on.Name)
	})
}

func (p policy) install(r *rig) { r.options.Auth, r.settings.Permissions = p, p }

func (p policy) reload(r *rig) {
	r.Helper()
	p.install(r)
	r.check(r.broker.Configure(r.settings))
}

func as(user string, h hello) hello {
	h.user, h.password = user, "secret"
	return h
}

func TestLoginIsRefusedInEachVersionsTerms(t *testing.T) {
	run(t, func(r *rig) {
		r.try(hello{user: "ann", password: "wrong"}).expect("CONNACK 86", "closed")
		r.try(hello{level: 4, user: "ann", password: "wrong"}).expect("CONNACK 04", "closed")
		r.try(hello{}).expect("CONNACK 87", "closed")
		r.try(hello{level: 4}).expect("CONNACK 05", "closed")
		c := r.connect(as("ann", hello{}))
		policy{{user: "ann"}}.reload(r)
		c.expect("DISCONNECT 87", "closed")
	}, policy{{user: ""}}.install)
}

func TestOneUserCannotTouchAnothersSession(t *testing.T) {
	run(t, func(r *rig) {
		attempt := func() {
			for _, h := range []hello{{id: "c"}, stored("c")} {
				r.try(as("bob", h)).expect("CONNACK 87", "closed")
			}
		}
		c := r.connect(as("ann", hello{id: "c"}))
		attempt()
		c.expectQuiet()
		c = r.connect(as("ann", delayedWill(3600)))
		attempt()
		c.drop()
		r.restart()
		attempt()
		r.expectWills(0)
		time.Sleep(time.Minute)
		r.expectWills(1)
		r.resume(as("ann", stored("c")))
	}, policy{}.install)
}

// A deaf connection takes its time over each write.
type deaf struct{ net.Conn }

func (d deaf) Write(p []byte) (int, error) {
	time.Sleep(time.Second)
	return d.Conn.Write(p)
}

func TestStrangerWhoIsBeingRefusedDoesNotKeepTheOwnerOut(t *testing.T) {
	run(t, func(r *rig) {
		r.connect(as("ann", stored("c"))).leave()
		r.wrap = func(conn net.Conn) net.Conn { return deaf{conn} }
		r.try(as("bob", stored("c")))
		synctest.Wait()
		r.wrap = nil
		r.resume(as("ann", stored("c")))
		time.Sleep(time.Second)
	}, policy{}.install)
}

func TestInAnOpenBrokerAnyLoginMayTakeOver(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(as("ann", hello{id: "c"}))
		r.connect(as("bob", stored("c"))).leave()
		c.expect("DISCONNECT 8e")
		r.resume(as("ann", stored("c")))
	}, func(r *rig) { r.options.Auth = policy{} })
}

func TestDeniedPublishIsRefusedOrElseAckedAndDeadStored(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("#", 0)
		for level, answer := range map[byte]string{5: "PUBACK 87", 4: "PUBACK 00"} {
			c := r.connect(as("ann", hello{level: level}))
			c.publish(message{topic: "secret"})
			c.expectQuiet()
			c.publish(message{topic: "secret", qos: 1, id: 1})
			c.expect(answer)
			c.expectQuiet()
		}
		watcher.expectQuiet()
		expectEqual(r, "the letters of the 3.1.1 client", r.stats("dead").Ready, 2)
	}, policy{{"ann", core.ActionPublish, "secret"}}.install)
}

func TestDenialHoldsInsideEveryKindOfSubscription(t *testing.T) {
	run(t, func(r *rig) {
		r.publish(message{topic: "secret", retain: true}, "x")
		c := r.connect(as("ann", hello{}))
		for _, filter := range []string{"secret", "$share/g/secret", "$queue/secret"} {
			c.ask(filter, 0)
			if c.expect("SUBACK 80").Properties.ReasonString == "" {
				r.Fatal("no reason string")
			}
		}
		r.expectQueue("share:g/secret", false)
		c.subscribe("#", 0)
		c.subscribe("$share/g/#", 0)
		c.subscribe("$SYS/+/version", 0)
		r.publish(message{topic: "secret"}, "x")
		c.expectQuiet()
	}, policy{{"ann", core.ActionSubscribe, "secret"}, {"ann", core.ActionSubscribe, "$SYS/broker/#"}}.install)
}

func TestResumedSessionHasThePermissionsOfToday(t *testing.T) {
	run(t, func(r *rig) {
		c := r.connect(as("ann", stored("c")))
		for _, filter := range []string{"#", "$share/g/secret", "$queue/secret"} {
			c.subscribe(filter, 1)
		}
		c.leave()
		for _, topic := range []string{"secret", "$queue/secret", "open"} {
			r.publish(message{topic: topic, qos: 1}, "x")
		}
		policy{{"ann", core.ActionSubscribe, "secret"}}.reload(r)
		c = r.resume(as("ann", stored("c")))
		c.expect("open=x q1")
		c.expectQuiet()
		expectEqual(r, "left for others", r.stats("secret").Ready, 1)
	}, policy{}.install)
}

func TestWillNeedsPermissionWhenItIsPublished(t *testing.T) {
	run(t, func(r *rig) {
		watcher := r.subscriber("#", 0)
		c := r.connect(as("ann", hello{will: &message{topic: "secret"}}))
		asker := r.connect(as("ann", hello{will: &message{topic: "open", properties: "\x08" + field("secret")}}))
		removed := r.connect(as("bob", hello{will: &message{topic: "open"}}))
		policy{{"ann", core.ActionPublish, "secret"}, {"ann", core.ActionSubscribe, "secret"}, {user: "bob"}}.reload(r)
		c.drop()
		asker.drop()
		removed.expect("DISCONNECT 87", "closed")
		watcher.expectQuiet()
	}, policy{}.install)
}

func TestResponseInformationIsATopicThatAnyResponderMayUse(t *testing.T) {
	run(t, func(r *rig) {
		c := r.try(hello{properties: "\x19\x01"})
		replies := c.expect("CONNACK 00").Properties.ResponseInfo + "/1"
		c.subscribe(replies, 0)
		r.publish(message{topic: replies, qos: 1}, "answer")
		c.expect(replies + "=answer")
	}, policy{{"", core.ActionPublish, "$temp/#"}, {"", core.ActionSubscribe, "$temp/#"}}.install)
}
