package amqp_test

import (
	"path/filepath"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func says(t *testing.T, got harness.Result, status int, texts ...string) {
	t.Helper()
	output := strings.Join(strings.Fields(got.Stdout+got.Stderr), " ")
	for _, text := range texts {
		if got.Status != status || !strings.Contains(output, text) {
			t.Fatalf("status %d, want %d and %q, after\n%s%s", got.Status, status, text, got.Stdout, got.Stderr)
		}
	}
}

func (s *session) get(queue string) amqp.Delivery {
	s.t.Helper()
	var d amqp.Delivery
	harness.Eventually(s.t, queue+" has a message", func() (found bool) {
		var err error
		d, found, err = s.ch.Get(queue, false)
		s.must(err)
		return found
	})
	return d
}

// The file is a part of what RabbitMQ 4.2.5 has exported, and an internal exchange, which it leaves out.
func TestImportedDefinitionsServeTheirApplication(t *testing.T) {
	t.Parallel()
	b := harness.New(t, "")
	file, err := filepath.Abs("testdata/definitions.json")
	peer.Check(t, err)
	says(t, b.Run("import", "rabbitmq", file), 0, "give --data-dir")
	imported := b.Run("import", "rabbitmq", file, "--data-dir", b.DataDir())
	says(t, imported, 0, "Stored 3 exchanges, 2 queues and 3 bindings", `queue "audit" in "billing" is left out`, `the expires of policy "all"`)
	b.Write("bridge.yaml", imported.Stdout)
	b.Env = []string{"BRIDGE_AMQP_LISTEN=127.0.0.1:0", "BRIDGE_USER=ops", "BRIDGE_PASSWORD=ops-secret"}
	b.Start()

	if _, err := amqp.Dial("amqp://shop:wrong@" + b.Addr("amqp") + "/billing"); err == nil {
		t.Error("a wrong password works")
	}
	shop, reader := dial(t, "amqp://shop:shop-secret@"+b.Addr("amqp")+"/billing"), dial(t, "amqp://reader:reader-secret@"+b.Addr("amqp")+"/billing")
	_, err = shop.ch.QueueDeclare("invoices", true, false, false, false, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 5})
	shop.expect("ok", err)
	shop.expect("ok", shop.ch.Publish("orders", "eu.paid", false, false, amqp.Publishing{Headers: amqp.Table{"version": 2}}))
	reader.must(reader.get("invoices").Reject(false))
	if d := reader.get("letters"); d.Exchange != "failed" {
		t.Errorf("the letter came from %q", d.Exchange)
	}
	reader.expect("403", reader.ch.Publish("orders", "eu.paid", false, false, amqp.Publishing{}))
	says(t, b.Run("explain", "queue:$vhost/billing/invoices"), 0, "AMQP invoices", "max_messages 1000", "ttl none")
}

func TestOperatorSeesAndDeletesExchanges(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "amqp: {}")
	s := dial(t, "amqp://"+b.Addr("amqp"))
	s.must(s.ch.ExchangeDeclare("orders", "topic", true, false, false, false, amqp.Table{"alternate-exchange": "amq.fanout"}))
	_, err := s.ch.QueueDeclare("paid", true, false, false, false, nil)
	s.must(err)
	s.must(s.ch.QueueBind("paid", "#.paid", "orders", false, nil))
	s.must(s.ch.QueueBind("paid", "till.*", "amq.topic", false, nil))
	s.must(s.ch.ExchangeBind("amq.topic", "eu.*", "orders", false, amqp.Table{"why": "audit"}))
	b.Kill()
	b.Start()

	says(t, b.Run("exchanges"), 0, "orders topic 2 amq.fanout durable", "amq.topic topic 1")
	says(t, b.Run("exchanges", "orders"), 0, "exchange:amq.topic eu.* why=audit", "queue:paid #.paid")
	says(t, b.Run("explain", "exchange:orders/eu.paid"), 0, "2 destinations queue:paid topic:eu/paid")
	says(t, b.Run("explain", "site/+/temp"), 0, "AMQP site.*.temp on amq.topic")
	says(t, b.Run("exchanges", "delete", "amq.topic", "--yes"), 1, "the broker's own")
	says(t, b.Run("exchanges", "delete", "orders", "--yes"), 0, "Deleted")
	says(t, b.Run("exchanges", "orders"), 1, "there is no exchange")
}

const restricted = `
amqp: {vhosts: [billing]}
users:
  - {name: ops, password: p, admin: true}
  - {name: sender, password: p, allow: [{actions: [publish], topic: "exchange/orders/eu/#"}]}
  - name: wirer
    password: p
    allow: [{actions: [publish], topic: "exchange/orders/#"}, {actions: [subscribe], topic: ["public/#", "exchange/orders/#"]}]
    deny: [{actions: [subscribe], topic: ["public/staff/#", "exchange/orders/us/#"]}]
  - name: worker
    password: p
    allow: [{actions: [publish, subscribe], queue: "*"}, {actions: [subscribe], topic: ["exchange/orders/eu/#", "public/#"]}]
`

func TestPermissionsHoldForExchangesAndQueues(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, restricted)
	as := func(user, host string) *session { return dial(t, "amqp://"+user+":p@"+b.Addr("amqp")+"/"+host) }
	ops, sender, worker := as("ops", ""), as("sender", ""), as("worker", "")
	declareExchange := func(s *session, name string) error {
		return s.ch.ExchangeDeclare(name, "topic", true, false, false, false, nil)
	}
	declareQueue := func(s *session, name string, arguments amqp.Table) error {
		_, err := s.ch.QueueDeclare(name, true, false, false, false, arguments)
		return err
	}
	publish := func(s *session, exchange, key string) error {
		return s.ch.Publish(exchange, key, false, false, amqp.Publishing{Body: []byte(key)})
	}
	sender.expect("403", declareExchange(sender, "orders"))
	ops.expect("ok", declareExchange(ops, "orders"))
	sender.expect("ok", declareExchange(sender, "orders"))

	worker.expect("403", declareQueue(worker, "jobs", amqp.Table{"x-max-length": 1}))
	worker.expect("ok", declareQueue(worker, "jobs", nil))
	sender.expect("403", declareQueue(sender, "jobs", nil))
	worker.expect("403", worker.ch.QueueBind("jobs", "#", "orders", false, nil))
	worker.expect("ok", worker.ch.QueueBind("jobs", "eu.#", "orders", false, nil))
	worker.expect("ok", worker.ch.QueueBind("jobs", "#", "amq.topic", false, nil))

	wirer := as("wirer", "")
	wirer.expect("403", wirer.ch.ExchangeBind("orders", "#", "amq.topic", false, nil))
	wirer.expect("403", wirer.ch.ExchangeBind("orders", "public.#", "amq.topic", false, nil))
	wirer.expect("403", wirer.ch.ExchangeBind("orders", "#", "orders", false, nil))
	wirer.expect("403", wirer.ch.ExchangeBind("amq.fanout", "public.news.#", "amq.topic", false, nil))
	wirer.expect("ok", wirer.ch.ExchangeBind("orders", "public.news.#", "amq.topic", false, nil))

	sender.expect("403", publish(sender, "orders", "us.paid"))
	sender.expect("403", publish(sender, "", "jobs"))
	sender.expect("403", sender.ch.Publish("orders", "eu.paid", false, false, amqp.Publishing{Headers: amqp.Table{"BCC": []any{"us.paid"}}}))
	ops.expect("ok", publish(ops, "amq.topic", "secret.a"))
	ops.expect("ok", publish(ops, "amq.topic", "public.a"))
	sender.expect("ok", publish(sender, "orders", "eu.paid"))
	for _, want := range []string{"public.a", "eu.paid"} {
		if d := worker.get("jobs"); string(d.Body) != want {
			t.Errorf("got %q, want %q", d.Body, want)
		}
	}
	_, err := worker.ch.QueueDelete("jobs", false, false, false)
	worker.expect("403", err)
	_, err = worker.ch.QueuePurge("jobs", false)
	worker.expect("403", err)
	elsewhere := as("worker", "billing")
	elsewhere.expect("403", declareQueue(elsewhere, "jobs", nil))
}
