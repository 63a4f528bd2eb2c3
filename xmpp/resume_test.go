package xmpp_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/xmpp"
)

const (
	enable     = "<enable xmlns='urn:xmpp:sm:3' resume='true'/>"
	followNews = "<message to='feeds@pubsub.localhost'><body>follow news</body></message>"
)

var (
	stanzaStart = regexp.MustCompile(`<(iq|message|presence)[ >]`)
	forwarded   = regexp.MustCompile(`(?s)<forwarded.*?</forwarded>`)
	bodyText    = regexp.MustCompile(`<body>([^<]*)</body>`)
	resumeID    = regexp.MustCompile(`<enabled [^>]*id='([^']+)'`)
)

func bodies(stream string) []string { return matches(bodyText, stream) }

func expectBodies(t *testing.T, stream string, want ...string) {
	t.Helper()
	if got := bodies(stream); !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q, in %.2000s", got, want, stream)
	}
}

func expect(t *testing.T, stream, part string) {
	t.Helper()
	if !strings.Contains(stream, part) {
		t.Fatalf("%s is not in %.2000q", part, stream)
	}
}

func chatTo(to, text string) string {
	return "<message type='chat' to='" + to + "'><body>" + text + "</body></message>"
}

func authenticate(user string) string {
	return header + "<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>" + base64.StdEncoding.EncodeToString([]byte("\x00"+user+"\x00"+user)) + "</auth>"
}

func publish(t *testing.T, b *core.Broker, to core.Address, text string) {
	t.Helper()
	m := core.NewMessage(to, []byte(text))
	m.Guarantee = core.AtLeastOnce
	check(t, b.Publish(t.Context(), core.ClientInfo{}, m))
}

// A device is a client with stream management, which acks only when it is told to.
type device struct {
	*client
	t       *testing.T
	server  *xmpp.Server
	user    string
	id      string
	handled int
}

func logInDevice(t *testing.T, s *xmpp.Server, user, resource string) *device {
	d := &device{client: dial(t, s), t: t, server: s, user: user}
	d.id = resumeID.FindStringSubmatch(d.exchange(authenticate(user) + strings.Replace(bind, "desk", resource, 1) + enable))[1]
	return d
}

// handle is exchange that counts what comes.
func (d *device) handle(input string) string {
	got := d.exchange(input)
	d.handled += len(stanzaStart.FindAllString(forwarded.ReplaceAllString(got, ""), -1))
	return got
}

func (d *device) ack() string {
	return d.handle(fmt.Sprintf("<a xmlns='urn:xmpp:sm:3' h='%d'/>", d.handled))
}

// drop loses the connection, with all that has come and was not handled.
func (d *device) drop() {
	check(d.t, d.conn.Close())
	synctest.Wait()
}

func (d *device) resume() string {
	d.client = dial(d.t, d.server)
	return d.handle(authenticate(d.user) + header + fmt.Sprintf("<resume xmlns='urn:xmpp:sm:3' previd='%s' h='%d'/>", d.id, d.handled))
}

func TestResumedStreamLosesAndRepeatsNothing(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			b, s := start(t)
			random := rand.New(rand.NewPCG(seed, 0))
			ann, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
			ann.handle("<presence/>" + followNews + join + pubsub + "<subscribe node='$queue/work' jid='ann@localhost/phone'/></pubsub></iq>")
			sources := []func(text string){
				func(text string) { bea.handle(chatTo("ann@localhost", text)) },
				func(text string) { publish(t, b, core.TopicAddress("news"), text) },
				func(text string) { publish(t, b, core.TopicAddress("a/b"), text) },
				func(text string) { publish(t, b, core.QueueAddress("work"), text) },
			}
			want := make([][]string, len(sources))
			send := func() {
				for range random.IntN(4) {
					source := random.IntN(len(sources))
					text := fmt.Sprintf("m%d-%d", source, len(want[source]))
					want[source] = append(want[source], text)
					sources[source](text)
				}
				synctest.Wait()
			}
			var seen string
			for range 15 {
				send()
				seen += ann.handle(" ")
				if random.IntN(2) == 0 {
					seen += ann.ack()
				}
				send()
				if random.IntN(4) > 0 { // or else the server learns of the loss only from the next connection
					ann.drop()
					time.Sleep(time.Duration(random.IntN(12)) * time.Second)
					send()
				}
				seen += ann.resume()
			}
			seen += ann.ack() + ann.ack()
			for source, texts := range want {
				got := matches(regexp.MustCompile(fmt.Sprintf(`(m%d-\d+)</(body|content)>`, source)), seen)
				if !slices.Equal(got, texts) {
					t.Errorf("seed %d: got %q, want %q", seed, got, texts)
				}
			}
			for _, name := range []string{"work", "xmpp:ann@localhost", "xmpp:ann@localhost/chat"} {
				if stats := b.Queue(name).Stats(); stats.Acked != stats.Enqueued {
					t.Errorf("seed %d: %+v", seed, stats)
				}
			}
		})
	}
}

func TestResumptionTellsWhatTheServerHasHandled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := start(t)
		ann, thief := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		ann.handle("<presence/>" + chatTo("bea@localhost", "hello"))
		ann.drop()
		thief.id = ann.id
		expect(t, thief.resume(), "<item-not-found")
		expect(t, thief.exchange(strings.TrimPrefix(bind, header)), "<jid>bea@localhost/desk</jid>")
		expect(t, ann.resume(), "<resumed xmlns='urn:xmpp:sm:3' previd='"+ann.id+"' h='2'/>")
		ann.handled += 5
		expect(t, ann.resume(), "you acknowledged")
	})
}

func TestDeadStreamsUnackedStanzasAreStoredOrBounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := start(t)
		ann, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		ann.handle("<presence/><presence to='bea@localhost/desk'/>")
		bea.handle(chatTo("ann@localhost/phone", "kept") +
			"<message type='chat' id='secret' to='ann@localhost'><body>not kept</body><no-store xmlns='urn:xmpp:hints'/></message>")
		ann.drop()
		bea.handle("<iq type='get' id='asked' to='ann@localhost/phone'><ping xmlns='urn:xmpp:ping'/></iq>" + chatTo("ann@localhost", "later"))
		time.Sleep(10*time.Minute - time.Second)
		if got := bea.handle(" "); got != "" {
			t.Fatalf("too soon came %s", got)
		}
		time.Sleep(2 * time.Second)
		got := bea.handle(" ")
		for _, part := range []string{"<presence type='unavailable'", "<message type='error' id='secret'", "<iq type='error' id='asked'"} {
			expect(t, got, part)
		}
		if strings.Count(got, "<recipient-unavailable") != 2 {
			t.Errorf("got %s", got)
		}
		expect(t, ann.resume(), "<item-not-found")
		got = logInDevice(t, s, "ann", "laptop").handle("<presence/>")
		expectBodies(t, got, "kept", "later")
		expect(t, got, "<delay")
	})
}

func TestDeadStreamsPrivateMessagesFromARoomAreStoredOrBounced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const inRoom = "a@rooms.localhost/ann"
		_, s := start(t)
		ann, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		ann.handle(join)
		bea.handle(strings.Replace(join, "/ann", "/bea", 1) + chatTo(inRoom, "kept") +
			"<message type='chat' to='" + inRoom + "'><composing xmlns='http://jabber.org/protocol/chatstates'/><x xmlns='http://jabber.org/protocol/muc#user'/></message>" +
			"<message type='chat' id='secret' to='" + inRoom + "'><body>not kept</body><no-store xmlns='urn:xmpp:hints'/></message>")
		ann.drop()
		time.Sleep(11 * time.Minute)
		if got := bea.handle(" "); !strings.Contains(got, "<message type='error' id='secret'") || strings.Count(got, "<recipient-unavailable") != 1 {
			t.Errorf("got %s", got)
		}
		got := logInDevice(t, s, "ann", "laptop").handle("<presence/>")
		expectBodies(t, got, "kept")
		expect(t, got, "from='a@rooms.localhost/bea'")
		if strings.Contains(got, "composing") {
			t.Errorf("a typing notice was kept: %s", got)
		}
	})
}

func TestWhatWaitsForAStreamCountsAsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 40 << 10
		b, s := start(t)
		ann, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		ann.handle("<presence/><inactive xmlns='urn:xmpp:csi:0'/>")
		typing := "<message type='chat' to='ann@localhost'><composing xmlns='http://jabber.org/protocol/chatstates'>" + strings.Repeat("x", size) + "</composing></message>"
		for _, step := range []struct {
			name string
			do   func()
			held int64
		}{
			{"deferred", func() { bea.handle(typing) }, 1},
			{"unacked", func() { bea.handle(typing) }, 2},
			{"acked", func() { ann.handle(" "); ann.ack() }, 0},
			{"both", func() { bea.handle(typing + typing + typing) }, 3},
			{"ended", func() { ann.drop(); time.Sleep(11 * time.Minute) }, 0},
		} {
			step.do()
			if used := b.Usage().Memory.Used; used < step.held*size || used > step.held*size*3/2+size/2 {
				t.Errorf("%s: %d bytes are in use for %d stanzas", step.name, used, step.held)
			}
		}
	})
}

func TestNewLoginGetsAtOnceWhatADetachedSessionHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		phone, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		phone.handle("<presence/>" + followNews)
		bea.handle(chatTo("ann@localhost", "hello"))
		publish(t, b, core.TopicAddress("news"), "1")
		synctest.Wait()
		phone.drop()
		publish(t, b, core.TopicAddress("news"), "2")
		laptop := logInDevice(t, s, "ann", "laptop")
		expectBodies(t, laptop.handle("<presence/>"), "hello", "news: 1", "news: 2")
		laptop.ack()
		expectBodies(t, phone.resume(), "hello", "news: 1", "news: 2")
	})
}

func TestChatForADetachedDeviceReachesAnotherOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := start(t)
		phone, desk, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "ann", "desk"), logInDevice(t, s, "bea", "desk")
		desk.handle("<presence/><iq type='set' id='1'><enable xmlns='urn:xmpp:carbons:2'/></iq>")
		phone.drop()
		time.Sleep(time.Minute)
		bea.handle(chatTo("ann@localhost/phone", "hello"))
		expectBodies(t, desk.handle(" ")+desk.ack(), "hello")
		expectBodies(t, phone.resume(), "hello")
	})
}

func TestOtherDeviceSettlesWhatItHasSeenWithoutSeeingItAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		phone, desk, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "ann", "desk"), logInDevice(t, s, "bea", "desk")
		phone.handle("<presence/>" + followNews)
		desk.handle("<presence/><iq type='set' id='1'><enable xmlns='urn:xmpp:carbons:2'/></iq>")
		bea.handle(chatTo("ann@localhost", "both") + chatTo("ann@localhost/phone", "carbon"))
		publish(t, b, core.TopicAddress("news"), "1")
		expectBodies(t, desk.handle(" "), "both", "carbon", "news: 1")
		phone.drop()
		time.Sleep(time.Minute)
		expectBodies(t, desk.ack())
		if chat, feed := b.Queue("xmpp:ann@localhost/chat").Stats(), b.Queue("xmpp:ann@localhost").Stats(); chat.Acked != 2 || feed.Acked != 1 {
			t.Errorf("got %+v and %+v", chat, feed)
		}
	})
}

func TestDeviceThatStopsAckingHoldsUpNoOtherForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		phone, desk := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "ann", "desk")
		phone.handle("<presence/>" + followNews)
		desk.handle("<presence/>")
		for range 300 {
			check(t, b.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.TopicAddress("news"), nil)))
		}
		time.Sleep(time.Minute + time.Second)
		if got := len(bodies(desk.handle(" "))); got != 300 {
			t.Errorf("the desk got %d", got)
		}
	})
}

func TestChatLeavesAConnectionThatIsDeadButOpenWhileAJobStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		phone, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		phone.handle("<presence/>" + subscribeTo("$queue/work", "ann@localhost/phone"))
		bea.handle(chatTo("ann@localhost", "hello"))
		publish(t, b, core.QueueAddress("work"), "job")
		laptop := logInDevice(t, s, "ann", "laptop")
		expectBodies(t, laptop.handle("<presence/>"))
		time.Sleep(time.Minute + time.Second)
		expectBodies(t, laptop.handle(" "), "hello")
		if stats := b.Queue("work").Stats(); stats.Unacked != 1 {
			t.Errorf("got %+v", stats)
		}
		expectBodies(t, phone.handle(" ")+phone.ack(), "hello")
	})
}

func TestDetachedSessionEndsWhenTooMuchWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		ann := logInDevice(t, s, "ann", "phone")
		ann.handle(join)
		ann.drop()
		for range 110 {
			check(t, b.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.TopicAddress("a/b"), []byte(strings.Repeat("x", 50<<10)))))
			synctest.Wait()
		}
		if clients := b.Operator().Stats().Protocols["xmpp"].Clients; clients != 0 {
			t.Errorf("%d clients are left", clients)
		}
		expect(t, ann.resume(), "<item-not-found")
	})
}

func TestDetachedSessionGivesItsPlaceToANewLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		check(t, b.Configure(core.Settings{Limits: core.Limits{Connections: 1}}))
		logInDevice(t, s, "ann", "phone").drop()
		expect(t, logInDevice(t, s, "ann", "laptop").handle("<presence/>"), "from='ann@localhost/laptop'")
	})
}

func TestInactiveClientIsWokenOnlyForWhatMatters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const (
			away   = "<presence to='ann@localhost'><show>away</show></presence>"
			typing = "<message type='chat' to='ann@localhost'><composing xmlns='http://jabber.org/protocol/chatstates'/></message>"
		)
		_, s := start(t)
		ann, bea := logInDevice(t, s, "ann", "phone"), logInDevice(t, s, "bea", "desk")
		ann.handle("<presence/><inactive xmlns='urn:xmpp:csi:0'/>")
		inOrder := regexp.MustCompile(`away.*composing`)
		for _, wake := range []func() string{
			func() string {
				bea.handle(chatTo("ann@localhost", "hello"))
				return ann.handle(" ")
			},
			func() string { return ann.handle("<active xmlns='urn:xmpp:csi:0'/>") },
		} {
			bea.handle(away + typing)
			if got := ann.handle(" "); got != "" {
				t.Fatalf("it was woken for %s", got)
			}
			if got := wake(); !inOrder.MatchString(got) {
				t.Fatalf("got %s", got)
			}
		}
		bea.handle(away)
		expect(t, ann.handle(" "), "away")
		if got := ann.ack(); strings.Contains(got, "error") {
			t.Errorf("got %s", got)
		}
	})
}
