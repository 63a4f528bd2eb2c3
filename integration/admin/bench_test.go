package admin_test

import (
	"strings"
	"testing"
)

func TestBenchAccountsForEveryMessageInEachShape(t *testing.T) {
	c := start(t, "amqp: {}")
	urls := strings.NewReplacer("MQTT", "mqtt://"+c.broker.Addr("mqtt"), "STOMP", "stomp://"+c.broker.Addr("stomp"), "AMQP", "amqp://"+c.broker.Addr("amqp"), "XMPP", c.broker.Addr("xmpp"))
	type counts struct{ Connections, Sent, Delivered int }
	for args, want := range map[string]counts{
		"MQTT --streams 2 --subs 3 --ahead 4":                                             {8, 40, 120},
		"MQTT --window 4 --durable --size 70000":                                          {2, 20, 20},
		"MQTT --rate 1000":                                                                {2, 20, 20},
		"MQTT STOMP --streams 2":                                                          {4, 40, 40},
		"STOMP/queue/work --pubs 3 --subs 2 --compete --window 2 --durable":               {5, 60, 60},
		"STOMP/queue/backlog --subs 0 --window 8 --durable":                               {1, 20, 0},
		"MQTT AMQP --streams 2":                                                           {4, 40, 40},
		"AMQP/queue/{run} --pubs 3 --subs 2 --compete --window 2 --durable --size 200000": {5, 60, 60},
		"pubsub://XMPP --subs 3 --window 2":                                               {4, 20, 60},
		"room://ann:secret@XMPP --subs 3 --window 2":                                      {4, 20, 60},
		"pubsub://ann:secret@XMPP --subs 2 --ca " + c.broker.CertFile():                   {3, 20, 40},
		"MQTT --pubs 0 --streams 30 --for 50ms":                                           {30, 0, 0},
	} {
		output := c.run(0, strings.Fields("bench --json --count 20 --patience 1m "+urls.Replace(args))...)
		equal(t, args, decode[counts](t, output), want)
	}
	equal(t, "the backlog", c.queue("backlog").Ready, 20)
	equal(t, "what the queue load left", c.queue("work").Held(), 0)
	equal(t, "stored sessions left behind", queueNames(t, c.want(200, "GET queues?match=mqtt:*")), "")
}

func TestBenchFailsOnLossAndOnRefusal(t *testing.T) {
	c := start(t, withUsers)
	mqtt := c.broker.Addr("mqtt")
	holds(t, c.run(1, "bench", "mqtt://"+mqtt+"/here", "mqtt://"+mqtt+"/there", "--count", "5", "--patience", "100ms"), "5 deliveries lost")
	refused := c.run(1, "bench", "mqtt://ops:wrong-secret@"+mqtt)
	holds(t, refused, "refused the login")
	lacks(t, refused, "wrong-secret")
}
