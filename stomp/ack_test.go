package stomp_test

import (
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"bridge/core"
	"bridge/integration/stomptest"
	"bridge/stomp"
)

func TestWhatWasNotAckedIsRedeliveredInOrder(t *testing.T) {
	f := start(t)
	for mode, want := range map[string][]string{"client": {"3"}, "client-individual": {"1", "3"}} {
		f.fill("/queue/"+mode, "1", "2", "3")
		c := f.connect().Subscribe("/queue/"+mode, "ack:"+mode)
		first := c.Expect("1", "2", "3")
		c.Do("ACK", first[1].ID())
		c.Drop()
		f.holds(mode, int64(len(want)), 0)
		again := f.connect().Subscribe("/queue/" + mode).Expect(want...)
		hasHeaders(t, again[len(again)-1], "redelivered:true", "message-id:"+first[2].Get("message-id"))
		f.holds(mode, 0, 0)
	}
}

func TestOlderVersionsAckByMessageID(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "hello", "world")
	v10 := f.connect("accept-version:1.0")
	v10.Do("SUBSCRIBE", "destination:/queue/a", "ack:client", "activemq.prefetchSize:1")
	v10.Write("ACK", append(v10.Expect("hello")[0].Headers, "id:a header of the message")...)
	v10.Send("/queue/b", "the frame after an ACK with a content-length")
	v10.Expect("world")
	v10.Do("UNSUBSCRIBE", "destination:/queue/a")

	v11 := f.connect("accept-version:1.1").Subscribe("/queue/a", "ack:client")
	v11.Do("ACK", "subscription:0", "message-id:"+v11.Expect("world")[0].Get("message-id"))
	f.holds("a", 0, 0)
	f.holds("b", 1, 0)
}

func TestAckSettlesOnlyItsOwnSubscriptionsCopy(t *testing.T) {
	f := start(t)
	c := f.connect("accept-version:1.1", "client-id:me")
	for _, name := range []string{"a", "b", "c"} {
		c.Subscribe("/topic/t", "id:"+name, "ack:client", "activemq.subscriptionName:"+name)
	}
	c.Send("/topic/t", "x")
	id := "message-id:" + c.Expect("x", "x", "x")[0].Get("message-id")
	for _, name := range []string{"b", "b", "nobody", "c"} {
		c.Do("ACK", id, "subscription:"+name)
	}
	f.holds("stomp:me/a", 0, 1)
	f.holds("stomp:me/b", 0, 0)
	f.holds("stomp:me/c", 0, 0)
}

func TestForgedRepeatedAndForeignAcksChangeNothing(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "x")
	c := f.connect().Subscribe("/queue/a", "ack:client")
	first := c.Next()
	c.Write("NACK", first.ID())
	second := c.Expect("x")[0]
	for _, id := range []string{first.ID(), "id:", "id:nonsense", second.ID() + "0", "id:" + second.Get("message-id") + "-0"} {
		c.Do("ACK", id)
	}
	f.connect().Do("ACK", second.ID())
	f.holds("a", 0, 1)
	c.Do("ACK", second.ID())
	f.holds("a", 0, 0)
}

func TestNackRequeuesUntilMaxDeliveries(t *testing.T) {
	f := start(t, rule(core.Rule{Match: "a", MaxDeliveries: new(int64(3))}))
	f.fill("/queue/a", "poison")
	c := f.connect().Subscribe("/queue/a", "ack:client-individual")
	for range 3 {
		c.Write("NACK", c.Expect("poison")[0].ID())
	}
	hasHeaders(t, f.connect().Subscribe("/queue/dead").Next(), "dead-reason:max_deliveries", "dead-deliveries:3")
}

func TestNackInATransactionGivesItsReasonToTheLetter(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "1")
	c := f.connect().Subscribe("/queue/a", "ack:client")
	id := c.Next().ID()
	c.Do("BEGIN", "transaction:t")
	c.Do("NACK", id, "requeue:false", "reason:out of stock", "transaction:t")
	c.Do("COMMIT", "transaction:t")
	hasHeaders(t, f.connect().Subscribe("/queue/dead").Next(), "dead-detail:out of stock")
}

func TestNackInBothDialects(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "1", "2", "3")
	dead := f.connect().Subscribe("/queue/dead")
	c := f.connect().Subscribe("/queue/a", "ack:client")
	frames := c.Expect("1", "2", "3")
	c.Do("NACK", frames[1].ID(), "requeue:false")
	hasHeaders(t, dead.Expect("1", "2")[1], "dead-reason:rejected")

	f.server.Configure(stomp.Options{NackDead: true})
	c.Do("NACK", frames[2].ID(), "requeue:true")
	c.Do("NACK", c.Expect("3")[0].ID())
	dead.Expect("3")
}

func TestTopicSubscriptionRedeliversAndKeepsItsPrefetch(t *testing.T) {
	f := start(t)
	c := f.connect().Subscribe("/topic/t", "ack:client-individual", "prefetch-count:1")
	c.Send("/topic/t", "1", "persistent:false")
	c.Send("/topic/t", "2")
	c.Write("NACK", c.Expect("1")[0].ID())
	again := c.Expect("1")[0]
	hasHeaders(t, again, "redelivered:true")
	c.Write("ACK", again.ID())
	c.Expect("2")
}

func TestPrefetchBoundsUnackedMessages(t *testing.T) {
	f := start(t)
	bodies := make([]string, 1005)
	for header, want := range map[string]int64{
		"activemq.prefetchSize:3": 3, "activemq.prefetchSize:0": 1, "prefetch-count:5": 5, "prefetch-count:0": 1005, "no:prefetch": 1000,
	} {
		queue := "q" + strconv.FormatInt(want, 10)
		f.fill(queue, bodies...)
		c := f.connect().Subscribe(queue, "ack:client", header)
		c.Expect(bodies[:want]...)
		c.Do("BEGIN", "transaction:a round trip")
		f.holds(queue, 1005-want, want)
	}
}

func TestUnsubscribeGivesUnackedMessagesBack(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "1", "2")
	c := f.connect().Subscribe("/queue/a", "ack:client")
	late := c.Expect("1", "2")[1]
	c.Do("UNSUBSCRIBE", "id:0")
	c.Do("ACK", late.ID())
	f.holds("a", 2, 0)
	c.Subscribe("/queue/a").Expect("1", "2")
}

const inT = "transaction:t"

func begin(c *stomptest.Client) *stomptest.Client {
	c.Do("BEGIN", inT)
	return c
}

func TestTransactionTakesEffectAtCommit(t *testing.T) {
	f := start(t)
	f.fill("/queue/in", "job")
	watcher := f.connect().Subscribe("/queue/out")
	c := begin(f.connect().Subscribe("/queue/in", "ack:client"))
	c.Do("ACK", c.Next().ID(), inT)
	c.Send("/queue/out", "1", inT)
	c.Send("/queue/out", "2", inT)
	c.Send("/queue/out", "outside")
	f.holds("in", 0, 1)
	c.Do("COMMIT", inT)
	lacksHeaders(t, watcher.Expect("outside", "1", "2")[1], "transaction")
	f.holds("in", 0, 0)
	begin(c).Write("BEGIN", inT)
	c.Refused("is open already")
}

func TestTransactionCanAckMoreThanThePrefetch(t *testing.T) {
	f := start(t)
	for _, mode := range []string{"client", "client-individual"} {
		f.fill(mode, "1", "2", "3", "4", "5", "6")
		c := begin(f.connect().Subscribe(mode, "ack:"+mode, "activemq.prefetchSize:1"))
		for _, body := range []string{"1", "2", "3"} {
			c.Do("ACK", c.Expect(body)[0].ID(), inT)
		}
		c.Do("COMMIT", inT)
		f.holds(mode, 2, 1)
		c.Do("ACK", c.Expect("4")[0].ID())
		f.holds(mode, 1, 1)
	}
}

func TestAbortedAckCanBeGivenAgain(t *testing.T) {
	f := start(t)
	f.fill("/queue/in", "job")
	c := begin(f.connect().Subscribe("/queue/in", "ack:client"))
	job := c.Next()
	c.Do("ACK", job.ID(), inT)
	c.Send("/queue/out", "never", inT)
	c.Do("ABORT", inT)
	f.holds("in", 0, 1)
	begin(c).Do("NACK", job.ID(), inT, "requeue:false")
	c.Do("COMMIT", inT)
	f.holds("dead", 1, 0)
	f.holds("out", 0, 0)
}

func TestOpenTransactionEndsWithItsConnection(t *testing.T) {
	f := start(t)
	f.fill("/queue/in", "job")
	for _, leave := range []func(*stomptest.Client){(*stomptest.Client).Disconnect, (*stomptest.Client).Drop} {
		c := begin(f.connect().Subscribe("/queue/in", "ack:client"))
		c.Do("ACK", c.Next().ID(), inT)
		c.Send("/queue/out", "never", inT)
		leave(c)
		f.holds("in", 1, 0)
		f.holds("out", 0, 0)
	}
}

func TestTransactionsAcksOutliveTheirSubscription(t *testing.T) {
	f := start(t, holdsTwo)
	f.fill("/queue/in", "acked", "not acked")
	f.fill("/queue/small", "1", "2")
	c := begin(f.connect().Subscribe("/queue/in", "ack:client"))
	c.Do("ACK", c.Expect("acked", "not acked")[0].ID(), inT)
	c.Send("/queue/small", "3", inT)
	c.Do("UNSUBSCRIBE", "id:0")
	c.Write("COMMIT", inT, "receipt:done")
	f.eventually("the commit is blocked", func() bool { return f.broker.Operator().Stats().Blocked == 1 })
	other := f.connect()
	other.Subscribe("/queue/small").Expect("1", "2", "3")
	c.AwaitReceipt("done")
	other.Subscribe("/queue/in", "id:1").Expect("not acked")
	f.holds("in", 0, 0)
}

func TestCommitWithNoReceiptEndsTheSubscriptionThatItsAcksKeptOpen(t *testing.T) {
	f := start(t)
	f.fill("/queue/in", "acked", "not acked")
	c := begin(f.connect().Subscribe("/queue/in", "ack:client"))
	c.Do("ACK", c.Expect("acked", "not acked")[0].ID(), inT)
	c.Do("UNSUBSCRIBE", "id:0")
	c.Write("COMMIT", inT)
	f.connect().Subscribe("/queue/in").Expect("not acked")
}

func TestTransactionsAcksMakeRoomForItsSends(t *testing.T) {
	f := start(t, holdsTwo)
	f.fill("/queue/small", "1", "2")
	c := begin(f.connect().Subscribe("/queue/small", "ack:client"))
	c.Send("/queue/small", "3", inT)
	c.Do("ACK", c.Expect("1", "2")[0].ID(), inT)
	c.Do("COMMIT", inT)
	c.Expect("3")
}

func TestOpenTransactionsShareOneBound(t *testing.T) {
	c := start(t, func(s *core.Settings) { s.Limits.TransactionSize = 5000 }).connect()
	body := string(make([]byte, 3000))
	for _, end := range []string{"COMMIT", "ABORT"} {
		begin(c).Send("/queue/a", body, inT)
		c.Do(end, inT)
	}
	begin(c).Send("/queue/a", body, inT)
	c.Do("BEGIN", "transaction:u")
	c.Raw(stomptest.Encode("SEND", body, "destination:/queue/a", "transaction:u", "content-length:3000"))
	c.Refused("limits.transaction_size is 5000")
}

func TestOpenTransactionsOfAllClientsKeepToTheirShareOfMemory(t *testing.T) {
	f := start(t, func(s *core.Settings) { s.Limits.Memory = 1 << 20 })
	body := strings.Repeat("x", 100<<10)
	stage := func() *stomptest.Client {
		c := begin(f.connect())
		c.Send("/queue/a", body, inT)
		return c
	}
	first, second := stage(), stage()
	third := begin(f.connect())
	third.Raw(stomptest.Encode("SEND", body, "destination:/queue/a", inT))
	third.Refused("a quarter of limits.memory")
	first.Do("ABORT", inT)
	second.Disconnect()
	stage()
	stage()
}

// A resetConn's writes fail once its peer has reset it, while what the peer sent can still be read.
type resetConn struct {
	net.Conn
	reset atomic.Bool
}

func (c *resetConn) Write(p []byte) (int, error) {
	if c.reset.Load() {
		return 0, &net.OpError{Op: "write", Err: syscall.EPIPE}
	}
	return c.Conn.Write(p)
}

func TestAckThatIsReadAfterAFailedWriteStillCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := open(t)
		near, far := net.Pipe()
		conn := &resetConn{Conn: far}
		go f.server.ServeConn(conn)
		c := stomptest.New(t, near).Connect().Subscribe("/queue/a", "ack:client")
		c.Send("/queue/a", "1")
		taken := c.Next()
		conn.reset.Store(true)
		c.Raw(stomptest.Encode("SEND", "2", "destination:/queue/a"))
		synctest.Wait()
		c.Write("ACK", taken.ID())
		c.Drop()
		f.holds("a", 1, 0)
	})
}

func TestAckWithAWrongSubscriptionSettlesTheOnlyCopy(t *testing.T) {
	f := start(t)
	f.fill("/queue/a", "x", "y")
	c := f.connect("accept-version:1.1").Subscribe("/queue/other", "id:other")
	got := c.Subscribe("/queue/a", "id:a", "ack:client-individual").Expect("x", "y")
	c.Do("ACK", "subscription:unknown", "message-id:"+got[0].Get("message-id"))
	c.Do("ACK", "subscription:other", "message-id:"+got[1].Get("message-id"))
	f.holds("a", 0, 0)
}
