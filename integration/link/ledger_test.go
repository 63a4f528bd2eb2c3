//go:build long || external

package link_test

import (
	"flag"
	"strings"
	"sync"
	"testing"

	"bridge/integration/internal/peer"
)

var drain = flag.Int("drain", 5000, "how many messages wait on each side in a ledger's last step")

// ledgerMappings carry the topic up out, and the remote's topic down into a queue.
const ledgerMappings = "out: [{local: up, remote: site1/up}], in: [{remote: site1/down, local: 'queue:down'}]"

// A farEnd is the remote of a link under ledgerMappings.
type farEnd interface {
	addr() string
	send([]peer.Message)                   // returns once the remote has confirmed them
	received(topic string, n int) []string // waits for so many different bodies
	restart()
	permitWriting(bool)
}

// A ledger numbers all that is confirmed on either side, and in the end finds each number on the other.
type ledger struct {
	*site
	far      farEnd
	up, down int
	sending  sync.Mutex // keeps the remote's publishers in order
	senders  sync.WaitGroup
}

// checkNothingIsLost ends with a drain of so many messages each way. The link must be able to see a refusal for seesRefusals.
func checkNothingIsLost(t *testing.T, s *site, far farEnd, drain int, seesRefusals bool) {
	t.Helper()
	const batch = 300
	l := &ledger{site: s, far: far}
	s.line.connect(far.addr())
	awaitUp(t, s.Broker)

	for _, fault := range []func(){
		func() {
			s.line.cut()
			s.awaitError("disconnected", "")
			l.publish(batch)
			s.line.connect(far.addr())
		},
		far.restart,
		s.Restart,
		func() {
			s.Kill()
			s.Start()
		},
	} {
		// Half of the messages, and of the acks, get across. The line swallows the others, as one does that is about to break.
		l.awaitCaughtUp()
		l.publish(batch / 2)
		s.line.swallow()
		l.publish(batch / 2)
		fault()
	}

	if seesRefusals {
		l.awaitCaughtUp()
		far.permitWriting(false)
		l.publish(batch)
		st := s.await("the remote refuses", func(st status) bool { return st.HeldTopics == 1 && strings.Contains(st.LastError, "site1") })
		equal(t, [2]int{st.Waiting, st.Refused}, [2]int{batch, 0})
		far.permitWriting(true)
	}

	l.awaitCaughtUp()
	s.line.cut()
	s.awaitError("disconnected", "")
	l.publish(drain)
	s.line.connect(far.addr())
	l.balance()
}

// publish has each side confirm n more messages. The remote's publisher goes on in the background, as it may have to wait for room.
func (l *ledger) publish(n int) {
	down := peer.Numbered(peer.Topic("site1/down"), l.down, n)
	if _, waits := l.far.(*fake); waits {
		l.senders.Go(func() {
			l.sending.Lock()
			defer l.sending.Unlock()
			l.far.send(down)
		})
	} else {
		l.far.send(down)
	}
	at(l.t, l.Broker).publish(peer.Numbered(peer.Topic("up"), l.up, n)...)
	l.up, l.down = l.up+n, l.down+n
}

func (l *ledger) awaitCaughtUp() {
	l.t.Helper()
	l.await("nothing waits", func(st status) bool { return st.Waiting == 0 && st.State == "connected" })
}

func (l *ledger) balance() {
	l.t.Helper()
	// This comes first, for ActiveMQ blocks a connection in both directions once its queue is full.
	up := l.far.received("site1/up", l.up)
	near, arrived := at(l.t, l.Broker).watch(peer.Queue("down")), map[string]bool{}
	var down []string
	for len(arrived) < l.down {
		body := string(near.Take(l.t).Body)
		arrived[body], down = true, append(down, body)
	}
	l.senders.Wait()
	checkEachNumber(l.t, "in", down, l.down)
	checkEachNumber(l.t, "out", up, l.up)
	l.awaitCaughtUp()
	queues, err := peer.AdminOf(l.Broker).Queues()
	peer.Check(l.t, err)
	for _, q := range queues {
		equal(l.t, q.Dead+q.Dropped, 0)
	}
}

// collect returns the bodies that c gets, until there are n different ones or no more come.
func collect(t *testing.T, c *peer.Client, n int) (bodies []string) {
	for seen := map[string]bool{}; len(seen) < n; {
		d, err := c.Next()
		if err != nil {
			t.Logf("after %d of %d: %v", len(seen), n, err)
			break
		}
		peer.Check(t, c.Ack(d))
		body := string(d.Body)
		seen[body], bodies = true, append(bodies, body)
	}
	return bodies
}
