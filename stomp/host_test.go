package stomp_test

import (
	"strings"
	"testing"

	"bridge/core"
	"bridge/stomp"
)

func startWithHosts(t *testing.T) *fixture {
	t.Helper()
	f := start(t)
	f.server.Configure(stomp.Options{VirtualHosts: []string{"billing", "shop"}})
	return f
}

func TestNothingLeaksBetweenVirtualHosts(t *testing.T) {
	const durable = "durable:true\nauto-delete:false"
	for name, c := range map[string]struct{ send, subscribe, headers string }{
		"a queue":                {"/queue/a", "/queue/a", "x:y"},
		"a topic":                {"/topic/a.b", "/topic/>", "x:y"},
		"a durable subscription": {"/topic/a", "/topic/a", durable},
		"a shared subscription":  {"/topic/a", "/topic/a", "x-queue-name:n"},
		"a bound queue":          {"/topic/a", "/topic/a", durable + "\nx-queue-name:n"},
		"a virtual topic":        {"/topic/VirtualTopic.a", "/queue/Consumer.g.VirtualTopic.a", "x:y"},
		"an exchange":            {"/exchange/amq.direct/k", "/exchange/amq.direct/k", "x:y"},
		"an exchange's queue":    {"/exchange/amq.direct/k", "/exchange/amq.direct/k", durable},
		"an exchange's topics":   {"/exchange/none/k", "/exchange/none/k", "x:y"},
	} {
		t.Run(name, func(t *testing.T) {
			f := startWithHosts(t)
			hosts := []string{"localhost", "billing", "shop"}
			var receivers []func()
			for _, host := range hosts {
				subscriber := f.connect("host:"+host, "login:ada").Subscribe(c.subscribe, c.headers)
				receivers = append(receivers, func() {
					if got := subscriber.Expect(host, host)[0]; got.Get("reply-to") != "/queue/back" || strings.Contains(strings.Join(got.Headers, " "), "vhost") {
						t.Errorf("%s got %q", host, got.Headers)
					}
				})
			}
			for range 2 {
				for _, host := range hosts {
					f.connect("host:"+host).Send(c.send, host, "reply-to:/queue/back")
				}
			}
			for _, receive := range receivers {
				receive()
			}
		})
	}
}

func TestDeadLettersStayInTheirVirtualHost(t *testing.T) {
	f := startWithHosts(t)
	for i, c := range [][2]string{{"/queue/a", "x:y"}, {"/topic/a", "activemq.subscriptionName:n"}, {"/exchange/amq.direct/k", "x:y"}} {
		client := f.connect("host:billing", "client-id:c").Subscribe(c[0], "ack:client", c[1])
		client.Send(c[0], "bad")
		client.Do("NACK", client.Expect("bad")[0].ID(), "requeue:false")
		f.holds("$vhost/billing/dead", int64(i+1), 0)
	}
	if f.broker.Queue("dead") != nil {
		t.Error("the default host has a letter")
	}
}

func TestReplyReachesItsRequesterInItsVirtualHost(t *testing.T) {
	f := startWithHosts(t)
	worker := f.connect("host:shop").Subscribe("/queue/requests")
	for _, replies := range []string{"/temp-queue/x", "/temp-topic/x"} {
		asker := f.connect("host:shop").Subscribe(replies)
		asker.Send("/queue/requests", "ask", "reply-to:"+replies)
		worker.Send(worker.Expect("ask")[0].Get("reply-to"), "answer")
		hasHeaders(t, asker.Expect("answer")[0], "destination:"+replies)
	}
}

func TestClientOfTheDefaultHostCannotNameAnothersBacklog(t *testing.T) {
	f := startWithHosts(t)
	f.connect("client-id:$vhost").Subscribe("/topic/a", "activemq.subscriptionName:shop/c/n")
	for _, q := range f.broker.Queues() {
		if dead := q.Policy().FailureStore; dead != core.QueueAddress("dead") {
			t.Errorf("the letters of %s go to %s", q.Name(), dead)
		}
	}
}

func TestRemovedVirtualHostEndsItsConnections(t *testing.T) {
	f := startWithHosts(t)
	c := f.connect("host:shop")
	f.server.Configure(stomp.Options{})
	c.Refused("amqp.vhosts")
}
