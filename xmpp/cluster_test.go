package xmpp_test

import (
	"strings"
	"testing"
	"testing/synctest"

	"bridge/integration/coretest"
	"bridge/xmpp"
)

// startBeside returns the server of a pair's partition 0.
func startBeside(t *testing.T) (*xmpp.Server, *coretest.Pair) {
	pair := coretest.OpenPair(t)
	s, _ := serve(t, pair.Broker)
	return s, pair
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
			s, pair := startBeside(t)
			queue := pair.FarQueue()
			waiting, other := connect(t, s), connectAs(t, s, "phone")
			release := pair.Hold()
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
		s, pair := startBeside(t)
		queue := pair.FarQueue()
		c := connect(t, s)
		release := pair.Hold()
		c.exchange(pubsub + "<publish node='$queue/" + queue + "'><item><job xmlns='urn:job'/></item></publish></pubsub></iq>" +
			"<iq type='get' id='2' to='pubsub.localhost'><pubsub xmlns='http://jabber.org/protocol/pubsub'><items node='$queue/" + queue + "'/></pubsub></iq>")
		release()
		if got := c.exchange(" "); !strings.Contains(got, "urn:job") {
			t.Errorf("the queue's items lack what was published before: %q", got)
		}
	})
}
