//go:build external

package link_test

import (
	"bufio"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/peer"
)

// The cases share one ActiveMQ, which is slow to start.
func TestActiveMQ(t *testing.T) {
	t.Parallel()
	remote := startActiveMQ(t)
	there := func(t *testing.T) end { return end{t: t, protocol: remote.protocol, addr: remote.addr} }

	t.Run("LinkedBothWaysGivesOneCopyEach", func(t *testing.T) {
		checkOneCopyEach(t, at(t, remote.link(t, stomp, bothWays).Broker), there(t))
	})
	t.Run("NamesAndFieldsCross", func(t *testing.T) {
		here := at(t, remote.link(t, stomp, "out: [{local: 'up/#', remote: /topic/site1.up.>}], in: [{remote: 'a/b/#', local: 'x/#'}]").Broker)
		checkFieldsCross(t, here, there(t))
		near := here.watch(peer.Topic("x/#"))
		there(t).publish(say("a/b", "parent"))
		equal(t, near.Take(t).To.Name, "x")
	})
	t.Run("ForbiddenTopicWaitsAndTheOthersGoOn", func(t *testing.T) {
		local, far := remote.link(t, stomp, "out: [{local: 't/#'}]"), there(t).watch(peer.Topic("t/ok"))
		good := peer.Numbered(peer.Topic("t/ok"), 0, 2)
		at(t, local.Broker).publish(good[0], say("t/forbidden", "waits"), good[1])
		checkAllArriveInOrder(t, far, good)
		local.await("one waits", func(st status) bool {
			return st.State == "refused" && st.Waiting == 1 && strings.Contains(st.LastError, "not authorized")
		})
	})
	t.Run("TextStaysText", func(t *testing.T) {
		here := at(t, remote.link(t, stomp, "out: [{local: 't/#'}]").Broker)
		conn, err := net.Dial("tcp", remote.addr)
		peer.Check(t, err)
		defer conn.Close()
		peer.Check(t, conn.SetDeadline(time.Now().Add(peer.Patience)))
		_, err = io.WriteString(conn, "CONNECT\naccept-version:1.2\nhost:/\n\n\x00SUBSCRIBE\nid:1\ndestination:/topic/t.a\nreceipt:1\n\n\x00")
		peer.Check(t, err)
		frames := bufio.NewReader(conn)
		next := func() string {
			frame, err := frames.ReadString(0)
			peer.Check(t, err)
			return frame
		}
		contains(t, next()+next(), "RECEIPT")
		here.publish(say("t/a", "text"), say("t/a", "\xff"))
		// ActiveMQ gives a length with a BytesMessage, and none with a TextMessage.
		equal(t, [2]bool{strings.Contains(next(), "content-length"), strings.Contains(next(), "content-length")}, [2]bool{false, true})
	})
	t.Run("TopicIsKeptInAnOutageUntilItsMappingIsRemoved", func(t *testing.T) {
		local := remote.link(t, stomp, "in: [{remote: a/old}]")
		near := at(t, local.Broker).watch(peer.Topic("a/#"))
		local.cut()
		there(t).publish(say("a/old", "kept"))
		remote.restore(local)
		near.Expect(t, say("", "kept"))
		for _, topic := range []string{"a/new", "a/old"} {
			local.Reload(stomp.config(local.line.addr(), "in: [{remote: "+topic+"}]"))
			awaitUp(t, local.Broker)
			there(t).publish(say("a/old", "old"), say("a/new", "new"))
			near.Expect(t, say("", topic[2:]))
		}
	})
	t.Run("Ledger", func(t *testing.T) {
		remote.t = t
		far := realEnd{server: remote, down: peer.Queue("down"), collector: func() *peer.Client { return remote.watch(peer.Queue("site1.up")) }}
		far.permit = func(permitted bool) {
			configureActiveMQ(remote, map[bool]string{true: "anonymous", false: "nobody"}[permitted])
			far.restart()
		}
		local := newSite(t, stomp, "out: [{local: up, remote: /queue/site1.up}], in: [{remote: /queue/down}]")
		checkNothingIsLost(t, local, far, *drain, true)
	})
}
