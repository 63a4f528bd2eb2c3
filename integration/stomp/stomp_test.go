package stomp_test

import (
	"context"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
	"bridge/integration/stomptest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, b *harness.Broker, headers ...string) *stomptest.Client {
	t.Helper()
	return stomptest.Dial(t, b.Addr("stomp")).Connect(headers...)
}

func awaitQueue(t *testing.T, admin peer.Admin, name string, holds func(peer.QueueStats) bool) {
	t.Helper()
	harness.Eventually(t, "the counts of "+name+" are right", func() bool {
		stats, err := admin.Queue(name)
		return err == nil && holds(stats)
	})
}

// drain returns the bodies that a queue holds.
func drain(c *stomptest.Client, queue string) []string {
	const last = "the end"
	c.Send(queue, last)
	c.Subscribe(queue, "id:"+queue)
	var bodies []string
	for body := c.Next().Body; body != last; body = c.Next().Body {
		bodies = append(bodies, body)
	}
	return bodies
}

func TestRoutesCopyOneSendBySelector(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, `
routes:
  - {from: "queue:notices", to: ["queue:sms", "topic:all"], selector: "urgent = 'yes'", keep: false}
  - {from: "queue:sms", to: ["queue:audit"]}
queues:
  - {match: audit, max_messages: 1, when_full: reject}
`)
	c := connect(t, b).Subscribe("/topic/all")
	c.Send("/queue/notices", "calm")
	c.Send("/queue/notices", "fire", "urgent:yes")
	if m := c.Expect("fire")[0]; m.Get("urgent") != "yes" || m.Get("destination") != "/topic/all" {
		t.Errorf("got %q", m)
	}
	refused := connect(t, b)
	refused.Raw(stomptest.Encode("SEND", "flood", "destination:/queue/notices", "urgent:yes"))
	refused.Refused("max_messages")
	for queue, want := range map[string]string{"/queue/notices": "calm", "/queue/sms": "fire"} {
		awaitQueue(t, peer.AdminOf(b), strings.TrimPrefix(queue, "/queue/"), func(s peer.QueueStats) bool { return s.Enqueued == 1 })
		c.Subscribe(queue, "id:"+queue).Expect(want)
	}
}

func TestRouteCycleIsRefusedWithItsPath(t *testing.T) {
	t.Parallel()
	got := harness.New(t, `routes: [{from: "queue:a", to: ["topic:b"]}, {from: "topic:b", to: ["queue:a"]}]`).Run("check")
	if got.Status != 2 || !strings.Contains(got.Stderr, "queue:a") || !strings.Contains(got.Stderr, "topic:b") {
		t.Errorf("got %+v", got)
	}
}

func TestFullStoreIsNamedInTheError(t *testing.T) {
	t.Parallel()
	c := connect(t, harness.Start(t, "limits: {store: 10 mb, when_full: reject}"))
	frame := stomptest.Encode("SEND", strings.Repeat("x", 200<<10), "destination:/queue/a", "receipt:r")
	for range 100 {
		c.Raw(frame)
		if f := c.Read(); f.Command != "RECEIPT" {
			if f.Command != "ERROR" || f.Get("receipt-id") != "r" || !strings.Contains(f.Get("message"), "store") {
				t.Errorf("got %q", f)
			}
			return
		}
	}
	t.Error("20 MB were confirmed")
}

func TestTransactionsAreAtomicAcrossAKill(t *testing.T) {
	t.Parallel()
	const jobs, confirmed = 300, 20
	b := harness.Start(t, "")
	c := connect(t, b)
	for i := range jobs - 1 {
		c.Raw(stomptest.Encode("SEND", strconv.Itoa(i), "destination:/queue/in"))
	}
	c.Send("/queue/in", strconv.Itoa(jobs-1))
	c.Subscribe("/queue/in", "ack:client-individual")
	var moves strings.Builder
	for range jobs {
		job := c.Next()
		moves.WriteString(stomptest.Encode("BEGIN", "", "transaction:t") +
			stomptest.Encode("SEND", job.Body, "destination:/queue/left", "transaction:t") +
			stomptest.Encode("ACK", "", job.ID(), "transaction:t") +
			stomptest.Encode("SEND", job.Body, "destination:/queue/right", "transaction:t") +
			stomptest.Encode("COMMIT", "", "transaction:t", "receipt:"+job.Body))
	}
	all := moves.String()
	c.Raw(all[:strings.LastIndex(all, "COMMIT")]) // the last one stays open
	for i := range confirmed {
		c.AwaitReceipt(strconv.Itoa(i))
	}
	b.Kill()
	b.Restart()

	c = connect(t, b)
	in, left, right := drain(c, "/queue/in"), drain(c, "/queue/left"), drain(c, "/queue/right")
	if len(left) < confirmed || len(right) != len(left) || len(in) == 0 || len(in)+len(left) != jobs {
		t.Fatalf("%d jobs wait, %d went left and %d right", len(in), len(left), len(right))
	}
	for i, body := range append(left, in...) {
		if body != strconv.Itoa(i) {
			t.Fatalf("job %s is in place %d", body, i)
		}
	}
}

func TestSubscriptionsAndFieldsSurviveAKill(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	c := connect(t, b, "client-id:app")
	c.Subscribe("/topic/VirtualTopic.t", "activemq.subscriptionName:kept", "selector:keep")
	c.Subscribe("/topic/VirtualTopic.t", "id:1", "activemq.subscriptionName:deleted")
	c.Subscribe("/queue/Consumer.a.VirtualTopic.t", "id:2")
	c.Do("UNSUBSCRIBE", "id:1", "activemq.subscriptionName:deleted")
	fields := []string{"priority:8", "JMSXGroupID:g", "correlation-id:c", "reply-to:/queue/r", "content-type:a/b", "expires:9000000000000", "k:v"}
	c.Send("/queue/q", "delayed", "AMQ_SCHEDULED_DELAY:3600000", "priority:9")
	c.Send("/queue/q", "usual")
	c.Send("/queue/q", "urgent", fields...)
	b.Kill()
	b.Restart()

	c = connect(t, b, "client-id:app")
	c.Send("/topic/VirtualTopic.t", "1", "keep:false")
	c.Send("/topic/VirtualTopic.t", "2", "keep:true")
	c.Subscribe("/topic/VirtualTopic.t", "activemq.subscriptionName:kept", "selector:keep").Expect("2")
	c.Subscribe("/queue/Consumer.a.VirtualTopic.t", "id:1").Expect("1", "2")
	urgent := c.Subscribe("/queue/q", "id:2").Expect("urgent", "usual")[0]
	for _, field := range fields {
		if name, value, _ := strings.Cut(field, ":"); urgent.Get(name) != value {
			t.Errorf("%q lacks %s", urgent, field)
		}
	}
	if stats, err := peer.AdminOf(b).Queue("stomp:app/deleted"); err == nil {
		t.Errorf("the deleted subscription is back: %+v", stats)
	}
}

// An mqttClient is paho.golang, subscribed to one filter.
type mqttClient struct {
	t        *testing.T
	ctx      context.Context
	client   *paho.Client
	received chan *paho.Publish
}

func connectMQTT(t *testing.T, b *harness.Broker, filter string) *mqttClient {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	conn, err := net.Dial("tcp", b.Addr("mqtt"))
	must(t, err)
	m := &mqttClient{t: t, ctx: ctx, received: make(chan *paho.Publish, 10)}
	m.client = paho.NewClient(paho.ClientConfig{Conn: conn, OnPublishReceived: []func(paho.PublishReceived) (bool, error){
		func(p paho.PublishReceived) (bool, error) {
			m.received <- p.Packet
			return true, nil
		},
	}})
	_, err = m.client.Connect(ctx, &paho.Connect{CleanStart: true})
	must(t, err)
	t.Cleanup(func() { _ = m.client.Disconnect(&paho.Disconnect{}) })
	_, err = m.client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 1}}})
	must(t, err)
	return m
}

func (m *mqttClient) publish(topic, body string, properties *paho.PublishProperties) {
	m.t.Helper()
	_, err := m.client.Publish(m.ctx, &paho.Publish{Topic: topic, QoS: 1, Payload: []byte(body), Properties: properties})
	must(m.t, err)
}

func (m *mqttClient) next() *paho.Publish {
	m.t.Helper()
	select {
	case p := <-m.received:
		return p
	case <-m.ctx.Done():
		m.t.Fatal("the MQTT client got no message")
		return nil
	}
}

func TestMQTTRequesterGetsAStompRespondersReply(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	const responseTopic = "replies/v1.0/a,b/*"
	requester := connectMQTT(t, b, responseTopic)
	for _, version := range []string{"1.0", "1.2"} {
		responder := connect(t, b, "accept-version:"+version).Subscribe("/queue/ask")
		for _, correlation := range []string{"request:1", "\x00\xff\n\\"} {
			requester.publish("$queue/ask", "ping", &paho.PublishProperties{
				ResponseTopic: responseTopic, CorrelationData: []byte(correlation), User: paho.UserProperties{{Key: "empty"}},
			})
			request := responder.Expect("ping")[0]
			if hasEmpty := strings.Contains(strings.Join(request.Headers, "\n"), "empty:"); hasEmpty == (version == "1.0") {
				t.Errorf("STOMP %s got %q", version, request)
			}
			responder.Send(request.Get("reply-to"), "pong", "correlation-id:"+request.Get("correlation-id"))
			if reply := requester.next(); string(reply.Payload) != "pong" || string(reply.Properties.CorrelationData) != correlation {
				t.Errorf("the reply to %q is %v", correlation, reply)
			}
		}
		responder.Disconnect()
	}
}

func TestStompRequesterGetsAnMQTTRespondersReply(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	responder := connectMQTT(t, b, "ask")
	for _, replyTo := range []string{"/temp-queue/r", "/temp-topic/r", "/queue/replies", "/topic/replies.c++"} {
		requester := connect(t, b)
		if replyTo != "/temp-queue/r" { // which subscribes by itself
			requester.Subscribe(replyTo)
		}
		requester.Send("/topic/ask", "ping", "reply-to:"+replyTo, "correlation-id:c1")
		request := responder.next().Properties
		responder.publish(request.ResponseTopic, "pong", &paho.PublishProperties{CorrelationData: request.CorrelationData})
		if reply := requester.Expect("pong")[0]; reply.Get("correlation-id") != "c1" || reply.Get("destination") != replyTo {
			t.Errorf("the reply on %s is %q", replyTo, reply)
		}
	}
}
