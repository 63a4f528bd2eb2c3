//go:build external

package mosquitto_test

import (
	"encoding/hex"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func openSite(t *testing.T, more string) (s *site, addr string) {
	s, addr = newSite(t), harness.FreeAddr(t)
	s.configure(fmt.Sprintf("listener %s 127.0.0.1\nallow_anonymous true\n%s", portOf(addr), more))
	return s, addr
}

func (c *client) subscribe(identifier int, o packets.SubOptions) {
	c.send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{o}, Properties: &packets.Properties{SubscriptionIdentifier: &identifier}})
	expect[*packets.Suback](c)
}

// publish completes the exchange of a message, and returns once the broker has read it.
func (c *client) publish(p *packets.Publish) {
	c.t.Helper()
	p.PacketID = 1
	if p.Properties == nil {
		p.Properties = new(packets.Properties)
	}
	c.send(p)
	switch p.QoS {
	case 0:
		c.ping()
	case 1:
		expect[*packets.Puback](c)
	case 2:
		expect[*packets.Pubrec](c)
		c.send(&packets.Pubrel{PacketID: 1})
		expect[*packets.Pubcomp](c)
	}
}

func (c *client) ping() {
	c.t.Helper()
	c.send(new(packets.Pingreq))
	expect[*packets.Pingresp](c)
}

func TestMessagesKeepTheirQoSExpiryAndProperties(t *testing.T) {
	t.Parallel()
	s, addr := openSite(t, "queue_qos0_messages true\n")
	stop := s.startMosquitto(addr)
	device, _ := connect(t, addr, "device")
	device.subscribe(7, packets.SubOptions{Topic: "/cmd/#", QoS: 2, NoLocal: true, RetainAsPublished: true})
	device.leave()
	sender, _ := connect(t, addr, "sender")
	sender.publish(&packets.Publish{Topic: "/cmd/a", QoS: 1, Retain: true, Payload: []byte("one"), Properties: &packets.Properties{
		MessageExpiry: new(uint32(1000)), PayloadFormat: new(byte(1)), ContentType: "text/plain", ResponseTopic: "reply",
		CorrelationData: []byte{0, 255}, User: []packets.User{{Key: "k", Value: "1"}, {Key: "k", Value: "2"}},
	}})
	sender.publish(&packets.Publish{Topic: "/cmd/b", Payload: []byte("zero")})
	sender.publish(&packets.Publish{Topic: "/cmd/c", QoS: 2, Payload: []byte("two")})
	sender.publish(&packets.Publish{Topic: "state", Retain: true, Payload: []byte("on")})
	stop()
	b, notes := s.move("")
	if !strings.Contains(notes, "Loaded 2 retained messages, and 2 sessions with 1 subscription and 3 waiting messages") {
		t.Error(notes)
	}
	b.Restart()

	device, resumed := connect(t, addr, "device")
	one, zero, two := expect[*packets.Publish](device), expect[*packets.Publish](device), expect[*packets.Publish](device)
	p := one.Properties
	got := fmt.Sprintln(resumed, one.QoS, one.Retain, one.Duplicate, *p.PayloadFormat, p.ContentType, p.ResponseTopic, hex.EncodeToString(p.CorrelationData), p.User,
		*p.SubscriptionIdentifier, *p.MessageExpiry > 800 && *p.MessageExpiry <= 1000, string(zero.Payload), string(two.Payload), two.QoS)
	if want := "true 1 true false 1 text/plain reply 00ff [{k 1} {k 2}] 7 true zero two 2\n"; got != want {
		t.Errorf("got %swant %s", got, want)
	}
	device.publish(&packets.Publish{Topic: "/cmd/own", QoS: 1}) // No Local keeps it from coming back
	sender, _ = connect(t, addr, "sender")
	sender.subscribe(1, packets.SubOptions{Topic: "state", QoS: 1})
	if state := expect[*packets.Publish](sender); string(state.Payload) != "on" || !state.Retain || state.QoS != 0 {
		t.Error(state)
	}
	sender.publish(&packets.Publish{Topic: "/cmd/new", QoS: 1})
	if next := expect[*packets.Publish](device); next.Topic != "/cmd/new" {
		t.Error(next)
	}
}

func TestExchangesGoOnWhereMosquittoLeftThem(t *testing.T) {
	t.Parallel()
	s, addr := openSite(t, "")
	stop := s.startMosquitto(addr)
	device, _ := connect(t, addr, "device")
	device.subscribe(1, packets.SubOptions{Topic: "t/#", QoS: 2})
	sender, _ := connect(t, addr, "sender")
	ids := map[string]uint16{}
	for i, topic := range []string{"t/acked", "t/unacked", "t/unanswered", "t/received"} {
		sender.publish(&packets.Publish{Topic: topic, QoS: byte(1 + i/2)})
		ids[topic] = expect[*packets.Publish](device).PacketID
	}
	device.send(&packets.Puback{PacketID: ids["t/acked"], Properties: new(packets.Properties)})
	device.send(&packets.Pubrec{PacketID: ids["t/received"], Properties: new(packets.Properties)})
	expect[*packets.Pubrel](device)
	unreleased := &packets.Publish{PacketID: 77, Topic: "t/unreleased", QoS: 2, Properties: new(packets.Properties)}
	sender.send(unreleased)
	expect[*packets.Pubrec](sender)
	stop()
	s.move("")

	sender, _ = connect(t, addr, "sender")
	unreleased.Duplicate = true
	sender.send(unreleased)
	expect[*packets.Pubrec](sender)
	sender.send(&packets.Pubrel{PacketID: 77})
	if done := expect[*packets.Pubcomp](sender); done.ReasonCode != 0 {
		t.Error(done)
	}
	sender.publish(&packets.Publish{Topic: "t/last", QoS: 1})

	device, _ = connect(t, addr, "device")
	var got []string
	for !slices.Contains(got, "t/last") {
		switch p := device.next().(type) {
		case *packets.Pubrel:
			got = append(got, fmt.Sprint("PUBREL ", p.PacketID))
		case *packets.Publish:
			if p.Duplicate {
				p.Topic += fmt.Sprint(" again as ", p.PacketID)
			}
			got = append(got, p.Topic)
		}
	}
	want := []string{
		fmt.Sprint("t/unanswered again as ", ids["t/unanswered"]), fmt.Sprint("PUBREL ", ids["t/received"]),
		fmt.Sprint("t/unacked again as ", ids["t/unacked"]), "t/unreleased", "t/last",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAnonymousClientsResumeSessionsThatMosquittoStoredUnderAUser(t *testing.T) {
	t.Parallel()
	s, addr := openSite(t, "")
	stop := s.startMosquitto(addr)
	visit := func(id, user string) *packets.Connack {
		conn, err := net.Dial("tcp", addr)
		peer.Check(t, err)
		c, connack := logIn(t, conn, id, user, "any")
		c.leave()
		return connack
	}
	users := []string{"ann", "", "", "", "ann", "bob"}
	for i, user := range users {
		visit(fmt.Sprint("c", i), user)
	}
	stop()
	s.move("")
	for i, user := range users {
		if connack := visit(fmt.Sprint("c", i), user); !connack.SessionPresent {
			t.Errorf("client %d: %v", i, connack)
		}
	}
}

func TestALinkSendsWhatItsBridgeHadQueued(t *testing.T) {
	t.Parallel()
	remoteAddr := harness.FreeAddr(t)
	remote := harness.Start(t, fmt.Sprintf("mqtt: {listen: %q}", remoteAddr))
	s, addr := openSite(t, "connection up\naddress "+remoteAddr+"\ntopic # out 1 sensors/ site/\ntopic cmd/# in 1 \"\" site-\n")
	watcher := peer.Options{Name: "watcher", Durable: true}
	state := peer.Listen(t, remote, peer.MQTT5, peer.Options{Name: "state"}, peer.Subscription{From: peer.Topic("$SYS/broker/connection/#")})
	stop := s.startMosquitto(addr)
	state.Expect(t, peer.Message{Body: []byte("1")})
	peer.Listen(t, remote, peer.MQTT5, watcher, peer.Subscription{From: peer.Topic("site/#")}).Close()
	sensor, _ := connect(t, addr, "sensor")
	sensor.subscribe(1, packets.SubOptions{Topic: "cmd/#", QoS: 1})
	remote.Stop()
	sensor.publish(&packets.Publish{Topic: "sensors/1", QoS: 1, Payload: []byte("21.5")})
	stop()
	s.move("")
	remote.Start()

	cloud := peer.Connect(t, remote, peer.MQTT5, watcher)
	if d := cloud.Take(t); d.To.Name != "site/1" || string(d.Body) != "21.5" {
		t.Errorf("%+v", d)
	}
	peer.Check(t, cloud.Publish(peer.Message{To: peer.Topic("site-cmd/reboot")}))
	sensor, _ = connect(t, addr, "sensor")
	if p := expect[*packets.Publish](sensor); p.Topic != "cmd/reboot" {
		t.Error(p)
	}
}
