package operator

import (
	"crypto/tls"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestAMQPLogsInWithEachMechanismOverTLS(t *testing.T) {
	t.Parallel()
	b := harness.New(t, `
amqp: {listen: "tls://127.0.0.1:0"}
tls: {client_ca: ca.pem}
users: [{name: dev1, password: secret, allow: [{actions: [publish], topic: "#"}]}]`)
	certificate := issue(t, b, "dev1", issue(t, b, "ca", nil))
	b.Start()
	for _, mechanism := range []amqp.Authentication{
		&amqp.PlainAuth{Username: "dev1", Password: "secret"}, &amqp.AMQPlainAuth{Username: "dev1", Password: "secret"}, &amqp.ExternalAuth{},
	} {
		secure := trusting(t, b.CertFile())
		if mechanism.Mechanism() == "EXTERNAL" {
			secure.Certificates = []tls.Certificate{*certificate}
		}
		conn, err := amqp.DialConfig("amqps://"+b.TLSAddr("amqp"), amqp.Config{SASL: []amqp.Authentication{mechanism}, TLSClientConfig: secure})
		peer.Check(t, err)
		ch, err := conn.Channel()
		peer.Check(t, err)
		// The broker takes a user_id only from that user.
		peer.Check(t, ch.Publish("amq.topic", "a", false, false, amqp.Publishing{UserId: "dev1"}))
		peer.Check(t, ch.Flow(true))
		peer.Check(t, conn.Close())
	}
}
