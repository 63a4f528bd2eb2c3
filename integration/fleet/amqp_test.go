package fleet

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestAMQPClientIsAnnouncedTracedAndListedAsOffline(t *testing.T) {
	t.Parallel()
	const secret = "s3cret"
	b := harness.Start(t, users+"amqp: {}")
	watcher, tr := watchEvents(t, b, "client/#"), startTrace(t, b, "worker")
	dial := func(password string) (*amqp.Connection, error) {
		return amqp.DialConfig("amqp://dev:"+password+"@"+b.Addr("amqp"), amqp.Config{Properties: amqp.Table{"connection_name": "worker"}})
	}
	who := map[string]string{"client": "worker", "user": "dev", "protocol": "amqp"}
	if _, err := dial(secret); err == nil {
		t.Fatal("a wrong password was taken")
	}
	expectEvent(t, watcher, "client/refused", who)

	if declared := harness.Run(t, command(b, "ops", "declare", "queue:jobs")); declared.Status != 0 {
		t.Fatalf("%+v", declared)
	}
	conn, err := dial(password)
	peer.Check(t, err)
	expectEvent(t, watcher, "client/connected", who)
	ch, err := conn.Channel()
	peer.Check(t, err)
	deliveries, err := ch.Consume("jobs", "", true, false, false, false, nil)
	peer.Check(t, err)
	peer.Check(t, ch.Publish("", "jobs", false, false, amqp.Publishing{Headers: amqp.Table{"token": secret}, Body: []byte(strings.Repeat(secret, 30_000))}))
	<-deliveries
	peer.Check(t, conn.Close())
	expectEvent(t, watcher, "client/disconnected", who)

	tr.await(t, "in   connection.start-ok", "out  connection.close channel=0 code=403", "refused: ", "out  connection.open-ok",
		`in   basic.publish channel=1 exchange="" key="jobs"`, "out  basic.deliver channel=1 tag=1", "out  body", "out  body", "disconnected: ")
	if strings.Contains(tr.String(), secret) || strings.Contains(tr.String(), password) {
		t.Errorf("the trace shows a secret:\n%s", tr)
	}
	awaitOffline(t, b, map[string]string{"worker": "goodbye"})
}
