package feed_test

import (
	"crypto/rand"
	"net/http"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestLeasedMessageIsAckedCancelledOrRejectedOnce(t *testing.T) {
	_, c := start(t, "")
	c.post("/queues/jobs", "a", "b", "c", "d")
	taken := c.page("POST", "/leases?queue=jobs&max=3&for=1h")
	same(t, taken.bodies(), "a", "b", "c")

	c.want(204, "DELETE", "/leases/"+taken.Messages[0].Lease, "")
	c.want(204, "POST", "/leases/"+taken.Messages[1].Lease+"/cancel", "")
	c.want(204, "POST", "/leases/"+taken.Messages[2].Lease+"/reject", "")
	c.want(404, "DELETE", "/leases/"+taken.Messages[1].Lease, "")

	rest := c.page("POST", "/leases?queue=jobs&max=10")
	same(t, rest.bodies(), "b", "d")
	equal(t, rest.Messages[0].Redelivered && !rest.Messages[1].Redelivered, true)
	same(t, c.page("POST", "/leases?queue=jobs").bodies())
	letter := c.page("POST", "/leases?queue=dead&wait=50s").Messages[0]
	equal(t, letter.Body+" "+letter.Headers["dead-reason"], "c rejected")
}

func TestLeaseThatRunsOutCountsAsADelivery(t *testing.T) {
	_, c := start(t, "queues: [{match: jobs, max_deliveries: 2}]")
	c.post("/queues/jobs", "a")
	first := c.page("POST", "/leases?queue=jobs&for=10ms").Messages[0]
	same(t, c.page("POST", "/leases?queue=jobs&for=10ms&wait=50s").bodies(), "a")
	c.want(404, "DELETE", "/leases/"+first.Lease, "")
	equal(t, c.page("POST", "/leases?queue=dead&wait=50s").Messages[0].Headers["dead-reason"], "max_deliveries")
}

func TestAnsweredAckHoldsAfterAKillAndOpenLeasesReturn(t *testing.T) {
	b, c := start(t, "")
	c.post("/queues/jobs", "done", "open")
	c.want(204, "DELETE", "/leases/"+c.page("POST", "/leases?queue=jobs&max=2&for=1h").Messages[0].Lease, "")
	b.Kill()
	b.Start()
	same(t, c.page("POST", "/leases?queue=jobs&max=2").bodies(), "open")
}

func TestWorkersShareAQueueWithoutLossOrRepeat(t *testing.T) {
	b, c := start(t, "")
	source := peer.Connect(t, b, peer.STOMP, peer.Options{Name: "source"})
	for _, m := range peer.Numbered(peer.Queue("jobs"), 0, 300) {
		source.Send(m)
	}
	seen := map[string]bool{}
	for len(seen) < 300 {
		taken := c.page("POST", "/leases?queue=jobs&max=7&wait=50s&for=1h")
		equal(t, len(taken.Messages) >= 1 && len(taken.Messages) <= 7, true)
		for _, m := range taken.Messages {
			equal(t, seen[m.Body] || m.Redelivered, false)
			seen[m.Body] = true
		}
	}
}

func TestExtendedLeaseOutlastsTheOthersOfItsBatch(t *testing.T) {
	_, c := start(t, "")
	c.post("/queues/jobs", "slow", "quick")
	taken := c.page("POST", "/leases?queue=jobs&max=2&for=1h").Messages
	slow, quick := "/leases/"+taken[0].Lease, "/leases/"+taken[1].Lease
	c.want(400, "POST", slow+"/extend?for=13h", "")
	c.want(204, "POST", slow+"/extend?for=12h", "")
	c.want(204, "POST", quick+"/extend?for=1ms", "")
	same(t, c.page("POST", "/leases?queue=jobs&max=2&wait=50s").bodies(), "quick")
	c.want(404, "POST", quick+"/extend", "")
	c.want(204, "POST", slow+"/reject?reason=too+slow", "")
	equal(t, c.page("POST", "/leases?queue=dead&wait=50s").Messages[0].Headers["dead-detail"], "too slow")
}

func TestExtendedLeaseOutlastsItsOwnTerm(t *testing.T) {
	_, c := start(t, "")
	harness.Eventually(t, "a lease is extended in time", func() bool {
		queue := rand.Text()
		c.post("/queues/"+queue, "extended", "left")
		lease := "/leases/" + c.page("POST", "/leases?max=2&for=300ms&queue="+queue).Messages[0].Lease
		extended := c.open("POST", lease+"/extend?for=1h", "")
		defer extended.Body.Close()
		if extended.StatusCode != http.StatusNoContent {
			return false
		}
		same(t, c.page("POST", "/leases?max=2&wait=50s&queue="+queue).bodies(), "left")
		c.want(204, "DELETE", lease, "")
		return true
	})
}
