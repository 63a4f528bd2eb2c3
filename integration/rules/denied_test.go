package rules

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const devicesMayOnlyReport = `
users: [{name: ops, password: secret, admin: true}]
anonymous: {allow: [{actions: [publish, subscribe], topic: "readings/#"}, {actions: [publish], topic: "gone"}]}
`

var forbidden = text(peer.Topic("commands/reboot"), "now")

func startGuarded(t *testing.T) (*harness.Broker, peer.Admin) {
	t.Helper()
	t.Parallel()
	b := startBroker(t, devicesMayOnlyReport)
	return b, peer.Admin{Addr: "ops:secret@" + b.Addr("admin")}
}

func refusalsOf(t *testing.T, admin peer.Admin, client string) int {
	t.Helper()
	answer, err := admin.Do(http.MethodGet, "/api/v1/clients?search="+client, "")
	peer.Check(t, err)
	var page struct{ Clients []struct{ Refused int } }
	peer.Check(t, json.Unmarshal(answer, &page))
	equal(t, "connections of "+client, len(page.Clients), 1)
	return page.Clients[0].Refused
}

func TestDeniedMQTT3PublishCostsNoConnectionAndNoReading(t *testing.T) {
	b, admin := startGuarded(t)
	readings := peer.Numbered(peer.Topic("readings/temp"), 0, 15)
	ops := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "ops", User: "ops", Password: "secret"}, peer.Subscription{From: peer.Topic("#")})
	device := peer.Connect(t, b, peer.MQTT3, peer.Options{Name: "device", Durable: true})
	peer.Check(t, device.Publish(append([]peer.Message{forbidden}, readings...)...))
	ops.Expect(t, readings...)
	equal(t, "refused", refusalsOf(t, admin, "device"), 1)
	expectLetters(t, admin, "dead", "denied", "topic:commands/reboot", forbidden)

	_, err := admin.Redrive("dead")
	peer.Check(t, err)
	ops.Expect(t, forbidden)
}

func TestDeviceWithADeniedTopicGetsEachCommandOnceAndItsReportIsKept(t *testing.T) {
	b, admin := startGuarded(t)
	commands := peer.Numbered(peer.Topic("readings/now"), 0, 2)
	device := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "device", Durable: true}, peer.Subscription{From: commands[0].To})
	ops := connect(t, b, peer.MQTT5, "ops")
	peer.Check(t, ops.Publish(commands[0]))
	d := device.Hold(t)
	device.Send(forbidden)
	peer.Check(t, device.Ack(d))
	peer.Check(t, device.Ping())
	peer.Check(t, ops.Publish(commands[1]))
	device.Expect(t, commands[1])
	expectLetters(t, admin, "dead", "denied", "topic:commands/reboot", forbidden)
}

func TestDeniedPublishesAtQoS0AreCountedOnTheirClient(t *testing.T) {
	b, admin := startGuarded(t)
	m := forbidden
	m.Transient = true
	for _, p := range []peer.Protocol{peer.MQTT3, peer.MQTT5} {
		device := connect(t, b, p, "device-"+string(p))
		for range 50 {
			device.Send(m)
		}
		peer.Check(t, device.Ping())
		equal(t, "refused in "+string(p), refusalsOf(t, admin, "device-"+string(p)), 50)
	}
}

// MQTT 3 has no reply address of its own, so there it is the reply that is denied.
func TestDeniedReplyAddressIsRefusedInMQTT5AndADeniedReplyIsKeptInMQTT3(t *testing.T) {
	b, admin := startGuarded(t)
	request := text(peer.Topic("readings/ask"), "?")
	request.ReplyTo = forbidden.To.Name
	if err := connect(t, b, peer.MQTT5, "asker").Publish(request); !refusedWith(err, "0x87") {
		t.Fatalf("got %v, want 0x87", err)
	}
	equal(t, "refused", refusalsOf(t, admin, "asker"), 1)

	device := peer.Listen(t, b, peer.MQTT3, peer.Options{Name: "device"}, peer.Subscription{From: request.To})
	peer.Check(t, peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "ops", User: "ops", Password: "secret"}).Publish(request))
	device.Expect(t, request)
	peer.Check(t, device.Publish(forbidden))
	expectLetters(t, admin, "dead", "denied", "topic:commands/reboot", forbidden)
}

func TestDeniedMQTT3WillIsRefusedAtOnceOrElseNeverPublished(t *testing.T) {
	b, _ := startGuarded(t)
	if _, err := peer.Dial(peer.MQTT3, b.Addr("mqtt"), peer.Options{Name: "device", Will: &forbidden}); !refusedWith(err, "0x05") {
		t.Fatalf("got %v, want the return code 5", err)
	}

	will := text(peer.Topic("gone"), "device")
	ops := peer.Listen(t, b, peer.MQTT5, peer.Options{Name: "ops", User: "ops", Password: "secret"}, peer.Subscription{From: will.To})
	device := peer.Connect(t, b, peer.MQTT3, peer.Options{Name: "device", Will: &will})
	b.Reload(strings.Replace(devicesMayOnlyReport, `"gone"`, `"elsewhere"`, 1))
	device.Drop()
	harness.Eventually(t, "the refusal is logged", func() bool { return strings.Contains(b.Logs(), `may not publish`) })
	after := text(will.To, "after")
	peer.Check(t, ops.Publish(after))
	ops.Expect(t, after)
}
