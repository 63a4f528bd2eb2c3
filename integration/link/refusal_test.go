package link_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const deadStore = "queues: [{match: 'link:up', dead_store: 'queue:refused'}]"

// checkRefusal sends bad between two good messages, and returns its dead letter's headers.
func checkRefusal(t *testing.T, s *site, there end, bad peer.Message) map[string]string {
	t.Helper()
	far, here := there.watch(peer.Topic("t/ok")), at(t, s.Broker)
	good := peer.Numbered(peer.Topic("t/ok"), 0, 2)
	here.publish(good[0], bad, good[1])
	checkAllArriveInOrder(t, far, good)
	letter := here.watch(peer.Queue("refused")).Take(t)
	equal(t, string(letter.Body), string(bad.Body))
	equal(t, letter.Headers["dead-origin"], "queue:link:up")
	s.await("one was refused and none waits", func(st status) bool { return st.Refused == 1 && st.Waiting == 0 })
	return letter.Headers
}

// checkForbiddenTopicWaits has the remote refuse t/forbidden and take t/ok, and then take both.
func checkForbiddenTopicWaits(t *testing.T, s *site, there end, mend func()) {
	t.Helper()
	forbidden, good := peer.Numbered(peer.Topic("t/forbidden"), 0, 600), peer.Numbered(peer.Topic("t/ok"), 0, 20)
	far := there.watch(peer.Topic("t/ok"))
	at(t, s.Broker).publish(slices.Concat(good[:10], forbidden, good[10:])...)
	checkAllArriveInOrder(t, far, good)
	st := s.await("the others wait", func(st status) bool { return st.State == "refused" && st.Waiting == len(forbidden) })
	equal(t, [2]int{st.HeldTopics, st.Refused}, [2]int{1, 0})
	contains(t, st.LastError, "t/forbidden")

	far = there.watch(peer.Topic("t/forbidden"))
	mend()
	checkAllArriveInOrder(t, far, forbidden)
	s.await("all is well", func(st status) bool { return st.State == "connected" && st.Waiting == 0 && st.Refused == 0 })
}

func TestForbiddenTopicWaitsAndHoldsUpNoOther(t *testing.T) {
	each(t, []dialect{mqtt5, stomp, amqp}, func(t *testing.T, d dialect) {
		s := newSite(t, d, "out: [{local: 't/#'}]", deadStore)
		remote := harness.Start(t, "amqp: {}\nanonymous: {allow: [{actions: [publish], topic: t/ok}, {actions: [subscribe], topic: 't/#'}]}")
		s.restore(remote)
		checkForbiddenTopicWaits(t, s, at(t, remote), func() {
			remote.Reload("amqp: {}\nanonymous: {allow: [{actions: [publish, subscribe], topic: 't/#'}]}")
		})
	})
}

func TestForbiddenQueueHoldsUpNoOtherQueue(t *testing.T) {
	t.Parallel()
	s := newSite(t, mqtt5, "out: [{local: 'queue:forbidden'}, {local: 'queue:ok'}]", "queues: [{match: 'link:up', max_messages: 40}]")
	remote, here := harness.Start(t, "anonymous: {allow: [{actions: [publish, subscribe], queue: ok}]}"), at(t, s.Broker)
	here.publish(peer.Numbered(peer.Queue("forbidden"), 0, 100)...)
	s.await("it has taken its share", func(st status) bool { return st.Waiting >= 20 })
	s.line.connect(remote.Addr("mqtt"))
	good := peer.Numbered(peer.Queue("ok"), 0, 50)
	here.publish(good...)
	at(t, remote).watch(peer.Queue("ok")).Expect(t, good...)
	s.await("the forbidden queue has kept the rest", func(st status) bool { return st.Waiting == 20 })
}

func TestReadOnlyRemoteKeepsAllWaitingInTheirOrder(t *testing.T) {
	t.Parallel()
	s, remote := newSite(t, mqtt5, "out: [{local: 't/#'}]"), harness.Start(t, "anonymous: {allow: [{actions: [subscribe], topic: 't/#'}]}")
	messages := peer.Numbered(peer.Topic(""), 0, 2500)
	for i := range messages {
		messages[i].To.Name = fmt.Sprint("t/", i%3)
	}
	at(t, s.Broker).publish(messages...)
	s.line.connect(remote.Addr("mqtt"))
	equal(t, s.awaitError("refused", "not authorized").Waiting, len(messages))
	refused, err := peer.AdminOf(s.Broker).Metric(`bridge_link_state{link="up",state="refused"}`)
	peer.Check(t, err)
	equal(t, refused, 1)

	s.line.cut()
	s.awaitError("disconnected", "")
	far := at(t, remote).watch(peer.Topic("t/#"))
	remote.Reload("anonymous: {allow: [{actions: [publish, subscribe], topic: 't/#'}]}")
	s.line.connect(remote.Addr("mqtt"))
	far.Expect(t, messages...)
}

func TestRefusedSubscriptionShowsAndStopsNothingElse(t *testing.T) {
	each(t, []dialect{mqtt5, stomp}, func(t *testing.T, d dialect) {
		s := newSite(t, d, "out: [{local: up}], in: [{remote: down}]")
		remote := harness.Start(t, "anonymous: {allow: [{actions: [publish, subscribe], topic: up}]}")
		far := at(t, remote).watch(peer.Topic("up"))
		at(t, s.Broker).publish(say("up", "goes"))
		s.line.connect(remote.Addr(d.listener))
		far.Expect(t, say("up", "goes"))
		s.awaitError("refused", "subscription")
		remote.Reload("anonymous: {allow: [{actions: [publish, subscribe], topic: '#'}]}")
		awaitUp(t, s.Broker)
		near := at(t, s.Broker).watch(peer.Topic("down"))
		at(t, remote).publish(say("down", "comes"))
		near.Expect(t, say("down", "comes"))
	})
}

func TestMessageAboveTheRemotesPacketSizeIsUndeliverable(t *testing.T) {
	t.Parallel()
	s, remote := newSite(t, mqtt5, "out: [{local: 't/#'}]", deadStore), harness.Start(t, "limits: {message_size: 1kb}")
	s.restore(remote)
	equal(t, checkRefusal(t, s, at(t, remote), say("t/big", strings.Repeat("x", 1<<20)))["dead-reason"], "undeliverable")
}

func TestMessageOverWhichTheRemoteDisconnectsIsDeadStoredOnceItsTopicIsSeenToWork(t *testing.T) {
	each(t, []dialect{mqtt311, stomp, amqp}, func(t *testing.T, d dialect) {
		d.censor = func(sent []byte) ([]byte, bool) { return nil, bytes.Contains(sent, []byte("poison")) }
		// With a subscription to make, it is not plain at first which of the two the remote minds.
		s, remote := linked(t, d, "out: [{local: 't/#'}], in: [{remote: down}]", deadStore)
		contains(t, checkRefusal(t, s, at(t, remote), say("t/ok", strings.Repeat("poison", 100)))["dead-detail"], "closed the connection")
	})
}

func TestFullQueueOnEitherSideLosesNothing(t *testing.T) {
	t.Parallel()
	const small = "queues: [{match: small, max_messages: 1, when_full: reject}]"
	s := newSite(t, mqtt5, "out: [{local: up, remote: 'queue:small'}], in: [{remote: down, local: 'queue:small'}]", small)
	remote := harness.Start(t, small)
	s.restore(remote)
	for _, way := range []struct {
		from, to *harness.Broker
		topic    string
	}{{s.Broker, remote, "up"}, {remote, s.Broker, "down"}} {
		messages := peer.Numbered(peer.Topic(way.topic), 0, 2)
		at(t, way.from).publish(messages...)
		s.await("there is no room", func(st status) bool { return strings.Contains(st.LastError, "max_messages") })
		checkAllArriveInOrder(t, at(t, way.to).watch(peer.Queue("small")), messages)
	}
}

func TestInboundMessageIsNotAcknowledgedWhileItIsBlocked(t *testing.T) {
	each(t, []dialect{mqtt5, stomp, amqp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, "in: [{remote: 'queue:work'}]", "queues: [{match: work, max_messages: 2}]")
		messages := peer.Numbered(peer.Queue("work"), 0, 10)
		at(t, remote).publish(messages...)
		harness.Eventually(t, "just two are acknowledged", func() bool {
			stats, _ := peer.AdminOf(remote).Queue("work")
			return stats.Acked == 2 && stats.Unacked == 8
		})
		s.Kill()
		s.Start()
		at(t, s.Broker).watch(peer.Queue("work")).Expect(t, messages...)
	})
}

func TestInboundMessageThatIsTooLargeBlocksNothingAndIsDeadStoredInParts(t *testing.T) {
	each(t, []dialect{mqtt5, mqtt311, stomp, amqp}, func(t *testing.T, d dialect) {
		s, remote := newSite(t, d, "in: [{remote: down}]", "limits: {message_size: 64kb}"), harness.Start(t, "amqp: {}")
		s.restore(remote)
		near := at(t, s.Broker).watch(peer.Topic("down"))
		bodies := []string{strings.Repeat("0123456", 100_000), strings.Repeat("abcdefg", 10_000)}
		at(t, remote).publish(say("down", bodies[0]), say("down", bodies[1]), say("down", "fits"))
		near.Expect(t, say("down", "fits"))
		status := statuses(t, s.Broker)[0]
		equal(t, status.Refused, 2)
		equal(t, status.Connects, 1)
		s.AwaitLog("limits.message_size")
		contains(t, s.Run("redrive", "dead").Stdout, "Redrove 0")
		letters := at(t, s.Broker).watch(peer.Queue("dead"))
		for _, body := range bodies {
			if joinParts(t, letters) != body {
				t.Errorf("the parts do not make the message of %d bytes", len(body))
			}
		}
	})
}

// joinParts returns the body that the next letters hold.
func joinParts(t *testing.T, letters *peer.Client) (body string) {
	t.Helper()
	for {
		d := letters.Take(t)
		equal(t, d.Headers["dead-origin"], "topic:down")
		equal(t, d.Headers["dead-offset"], strconv.Itoa(len(body)))
		body += string(d.Body)
		if size, last := d.Headers["dead-size"]; last {
			equal(t, size, strconv.Itoa(len(body)))
			return body
		}
	}
}

func TestInboundMessageThatNoQueueHereCanTakeIsDeadStoredWhole(t *testing.T) {
	each(t, []dialect{mqtt5, stomp, amqp}, func(t *testing.T, d dialect) {
		s, remote := linked(t, d, "in: [{remote: down, local: 'queue:small'}]", "queues: [{match: small, max_bytes: 1kb}]", "limits: {headers: 20}")
		large, wordy := say("down", strings.Repeat("x", 2000)), say("down", "wordy")
		wordy.Headers = map[string]string{}
		for i := range 100 {
			wordy.Headers[fmt.Sprint("h", i)] = "v"
		}
		at(t, remote).publish(large, wordy, say("down", "fits"))
		at(t, s.Broker).watch(peer.Queue("small")).Expect(t, say("down", "fits"))
		letters := at(t, s.Broker).watch(peer.Queue("dead"))
		letter := letters.Take(t)
		equal(t, string(letter.Body), string(large.Body))
		equal(t, letter.Headers["dead-origin"], "queue:small")
		text := string(letters.Take(t).Body)
		contains(t, text, "h99: v\n")
		contains(t, text, "\n\nwordy")
	})
}

func TestInboundMessageStaysOnTheRemoteWhileTheDeadStoreIsFull(t *testing.T) {
	t.Parallel()
	s, remote := linked(t, mqtt311, "in: [{remote: down}]", "limits: {message_size: 1kb}", "queues: [{match: dead, max_messages: 2, when_full: reject}]")
	at(t, s.Broker).publish(peer.Numbered(peer.Queue("dead"), 0, 2)...)
	body := strings.Repeat("x", 2000)
	at(t, remote).publish(say("down", body))
	s.await("it says why", func(st status) bool { return strings.Contains(st.LastError, "its dead store does not take it") })
	peer.Check(t, peer.AdminOf(s.Broker).Declare("dead", `{"max_messages": 100}`))
	letters := at(t, s.Broker).watch(peer.Queue("dead"))
	letters.Expect(t, peer.Numbered(peer.Queue("dead"), 0, 2)...)
	equal(t, joinParts(t, letters), body)
}

func TestRetainedMessageThatIsTooLargeIsNotDeadStoredAgainAtEachConnect(t *testing.T) {
	t.Parallel()
	s, remote := linked(t, mqtt5, "in: [{remote: down}]", "limits: {message_size: 1kb}")
	at(t, remote).publish(retain("down", strings.Repeat("x", 2000)))
	s.await("it is refused", func(st status) bool { return st.Refused == 1 })
	s.cut()
	s.restore(remote)
	s.await("it is refused again", func(st status) bool { return st.Refused >= 2 })
	stats, err := peer.AdminOf(s.Broker).Queue("dead")
	peer.Check(t, err)
	equal(t, stats.Ready, 2)
}

func TestSTOMPMessageThatIsTooLargeAndHasNoLengthIsDeadStoredAndAcked(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	peer.Check(t, err)
	defer listener.Close()
	b := harness.Start(t, stomp.config(listener.Addr().String(), "in: [{remote: down}]")+"limits: {message_size: 100kb}")
	conn, err := listener.Accept()
	peer.Check(t, err)
	defer conn.Close()
	peer.Check(t, conn.SetDeadline(time.Now().Add(peer.Patience)))
	frames := bufio.NewReader(conn)
	exchange := func(ours, theirs string) {
		t.Helper()
		_, err := io.WriteString(conn, ours)
		peer.Check(t, err)
		frame, err := frames.ReadString(0)
		peer.Check(t, err)
		contains(t, frame, theirs)
	}
	exchange("", "CONNECT\n")
	exchange("CONNECTED\nversion:1.2\n\n\x00", "SUBSCRIBE\n")
	body := strings.Repeat("0123456", 100_000)
	exchange("MESSAGE\ndestination:/topic/down\nack:7\n\n"+body+"\x00", "ACK\nid:7\n")
	exchange("MESSAGE\ndestination:/topic/down\nack:8\npriority:high\n\nodd\x00", "ACK\nid:8\n")
	letters := at(t, b).watch(peer.Queue("dead"))
	if joinParts(t, letters) != body {
		t.Error("the parts do not make the message")
	}
	equal(t, letters.Take(t).Headers["remote-priority"], "high")
}

func TestFullRemoteGetsNothingAgainThatItHasTaken(t *testing.T) {
	t.Parallel()
	s := newSite(t, mqtt5, "out: [{local: up, remote: 'queue:small'}, {local: other, remote: 'queue:other'}]")
	remote := harness.Start(t, "queues: [{match: small, max_messages: 1, when_full: reject}]")
	at(t, remote).publish(peer.Message{To: peer.Queue("small")})
	at(t, s.Broker).publish(append([]peer.Message{say("up", "refused")}, peer.Numbered(peer.Topic("other"), 0, 5)...)...)
	s.line.connect(remote.Addr("mqtt"))
	s.await("it has tried twice more", func(st status) bool { return st.Retries >= 3 })
	stats, err := peer.AdminOf(remote).Queue("other")
	peer.Check(t, err)
	if stats.Enqueued > 5 {
		t.Errorf("5 messages came %d times", stats.Enqueued)
	}
}
