package link_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

// These cases run against Bridge, and under the tag external against other brokers.

const (
	bothWays = "out: [{local: 't/#'}], in: [{remote: 't/#'}]"
	prefixed = "out: [{local: 'up/#', remote: 'site1/up/#'}], in: [{remote: 'a/b/#', local: 'x/#'}]"
)

// checkOneCopyEach needs no wait for silence: an echo would come before a later message that takes the same way.
func checkOneCopyEach(t *testing.T, here, there end) {
	t.Helper()
	near, far := here.watch(peer.Topic("t/#")), there.watch(peer.Topic("t/#"))
	for i, m := range []peer.Message{
		say("t/a", "same"), say("t/a", "same"), retain("t/b", "1"), retain("t/b", "2"), say("t/a", "same"), say("t/c", "4"), say("t/c", "5"),
	} {
		[]end{here, there}[i%2].publish(m)
		near.Expect(t, m)
		far.Expect(t, m)
	}
}

// checkFieldsCross sends a message with a header, a content type and a TTL each way across prefixed.
func checkFieldsCross(t *testing.T, here, there end) {
	t.Helper()
	for _, way := range []struct {
		from, to   end
		sent, name string
	}{{here, there, "up/a", "site1/up/a"}, {there, here, "a/b/c", "x/c"}} {
		c := way.to.watch(peer.Topic(way.name))
		way.from.publish(peer.Message{
			To: peer.Topic(way.sent), Body: []byte("\x00\xff"), ContentType: "image/png", Headers: map[string]string{"k": "a:b"}, TTL: time.Hour,
		})
		d := c.Take(t)
		equal(t, [4]string{d.To.Name, string(d.Body), d.ContentType, d.Headers["k"]}, [4]string{way.name, "\x00\xff", "image/png", "a:b"})
		equal(t, d.TTL > 50*time.Minute && d.TTL <= time.Hour+time.Second, true)
	}
}

func checkParentLevelAndRetainCross(t *testing.T, here, there end) {
	t.Helper()
	c := here.watch(peer.Topic("x/#"))
	there.publish(say("a/b", "parent"), retain("a/b/c", "child"))
	equal(t, [2]string{c.Take(t).To.Name, c.Take(t).To.Name}, [2]string{"x", "x/c"})
	equal(t, here.retained("x/c"), "child")
	here.publish(retain("up/state", "on"))
	there.awaitRetained("site1/up/state", "on")
}

// checkRetainedInAnOutage sets and clears, on each side, what each side had set. Most tools do that at QoS 0.
func checkRetainedInAnOutage(t *testing.T, s *site, there end, restore func()) {
	t.Helper()
	here := at(t, s.Broker)
	here.publish(retain("t/1", "x"), retain("t/2", "x"), retain("t/stays", "x"))
	there.publish(retain("t/3", "x"), retain("t/4", "x"), retain("t/unheard", "x"), retain("t/changes", "old"))
	there.awaitRetained("t/stays", "x")
	here.awaitRetained("t/changes", "old")
	s.cut()

	here.publish(atQoS0(retain("t/1", "")), atQoS0(retain("t/3", "")))
	there.publish(retain("t/2", ""), retain("t/4", ""), atQoS0(retain("t/unheard", "")))
	there.publish(atQoS0(retain("t/changes", "new")))
	s.Restart()
	restore()
	here = at(t, s.Broker)
	for topic, body := range map[string]string{"t/1": "", "t/2": "", "t/3": "", "t/4": "", "t/changes": "new"} {
		here.awaitRetained(topic, body)
		there.awaitRetained(topic, body)
	}
	equal(t, here.retained("t/stays")+there.retained("t/stays"), "xx")
	if s.dialect.scheme == "mqtt" { // an MQTT session keeps nothing of QoS 0, and silence is no reason to clear a topic
		equal(t, here.retained("t/unheard"), "x")
	}
}

// checkOursWinsAfterAnOutage changes so many topics on both sides that some changes come in before ours is confirmed, and some after.
func checkOursWinsAfterAnOutage(t *testing.T, s *site, there end, restore func()) {
	t.Helper()
	var ours, theirs []peer.Message
	for i := range 40 {
		topic := fmt.Sprint("t/", i)
		ours = append(ours, retain(topic, []string{"ours", "", "ours"}[i%3]))
		theirs = append(theirs, retain(topic, []string{"theirs", "theirs", ""}[i%3]))
	}
	here := at(t, s.Broker)
	s.cut()
	here.publish(ours...)
	there.publish(theirs...)
	restore()
	s.await("all have crossed", func(st status) bool { return st.Waiting == 0 && st.Received >= len(theirs) })
	for _, m := range ours {
		here.awaitRetained(m.To.Name, string(m.Body))
		equal(t, there.retained(m.To.Name), string(m.Body))
	}
}

// checkAllArriveInOrder lets a message come again after a crash, but never early.
func checkAllArriveInOrder(t *testing.T, c *peer.Client, want []peer.Message) {
	t.Helper()
	for seen := map[string]bool{}; len(seen) < len(want); {
		if body := string(c.Take(t).Body); !seen[body] {
			equal(t, body, string(want[len(seen)].Body))
			seen[body] = true
		}
	}
}

// checkEachNumber takes the bodies of peer.Numbered in any order, and with duplicates.
func checkEachNumber(t *testing.T, direction string, bodies []string, n int) {
	t.Helper()
	seen := make(map[string]bool, n)
	for _, body := range bodies {
		seen[body] = true
	}
	for i := range n {
		if !seen[strconv.Itoa(i)] {
			t.Fatalf("%s: message %d of %d is lost", direction, i, n)
		}
	}
	t.Logf("%s: all %d arrived, with %d duplicates", direction, n, len(bodies)-n)
}
