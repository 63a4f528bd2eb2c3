package xmpp_test

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"bridge/xmpp"
)

// A slowTrunk holds back what is written to it on request.
type slowTrunk struct {
	net.Conn
	held atomic.Pointer[chan struct{}]
}

func (s *slowTrunk) Write(p []byte) (int, error) {
	if held := s.held.Load(); held != nil {
		<-*held
	}
	return s.Conn.Write(p)
}

func (s *slowTrunk) hold() (release func()) {
	held := make(chan struct{})
	s.held.Store(&held)
	return func() { close(held) }
}

// startBeside returns the server of partition 0, its trunk to the only other, and a queue that lives there.
func startBeside(t *testing.T) (_ *xmpp.Server, _ *slowTrunk, queue string) {
	hub, closeHub := openPartition(t, t.TempDir(), 0, 2)
	other, closeOther := openPartition(t, t.TempDir(), 1, 2)
	t.Cleanup(closeOther)
	near, far := net.Pipe()
	trunk := &slowTrunk{Conn: near}
	go hub.Trunk(1, trunk) //nolint:errcheck // it ends with the brokers
	go other.Trunk(0, far) //nolint:errcheck // likewise
	<-hub.Joined()
	s, _ := serve(t, hub, closeHub)
	for n := 0; queue == "" || hub.IsHome(queue); n++ {
		queue = fmt.Sprint("work", n)
	}
	return s, trunk, queue
}

func subscribeTo(node, jid string) string {
	return pubsub + "<subscribe node='" + node + "' jid='" + jid + "'/></pubsub></iq>"
}

func TestRequestThatWaitsForAnotherPartitionHoldsUpNobodyElse(t *testing.T) {
	const list = "<iq type='get' id='2' to='pubsub.localhost'><pubsub xmlns='http://jabber.org/protocol/pubsub'><subscriptions/></pubsub></iq>"
	for _, tc := range []struct{ request, answer string }{
		{subscribeTo("news", "ann@localhost"), "subscribed"},
		{subscribeTo("$queue/QUEUE", "ann@localhost/desk"), "subscribed"},
		{"<message to='feeds@pubsub.localhost'><body>follow news</body></message>", "now following"},
		{join, "<subject"},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, trunk, queue := startBeside(t)
			waiting, other := connect(t, s), connectAs(t, s, "phone")
			release := trunk.hold()
			early := waiting.exchange(strings.Replace(tc.request, "QUEUE", queue, 1))
			if got := other.exchange(list + rooms); strings.Count(got, "type='result'") != 2 {
				t.Errorf("%s: the other client got %q", tc.request, got)
			}
			release()
			if late := waiting.exchange(" "); early != "" || !strings.Contains(late, tc.answer) {
				t.Errorf("%s: the answer was %q, and then %q", tc.request, early, late)
			}
		})
	}
}

func TestRequestDoesNotOvertakeAPublishToAnotherPartition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, trunk, queue := startBeside(t)
		c := connect(t, s)
		release := trunk.hold()
		c.exchange(pubsub + "<publish node='$queue/" + queue + "'><item><job xmlns='urn:job'/></item></publish></pubsub></iq>" +
			"<iq type='get' id='2' to='pubsub.localhost'><pubsub xmlns='http://jabber.org/protocol/pubsub'><items node='$queue/" + queue + "'/></pubsub></iq>")
		release()
		if got := c.exchange(" "); !strings.Contains(got, "urn:job") {
			t.Errorf("the queue's items lack what was published before: %q", got)
		}
	})
}
