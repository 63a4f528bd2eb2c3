package xmpp_test

import (
	"bufio"
	"encoding/base64"
	"encoding/xml"
	"io"
	"net"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/integration/coretest"
	"bridge/internal/auth"
	"bridge/mapping"
	"bridge/xmpp"
)

const (
	header = "<stream:stream xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams' to='localhost' version='1.0'>"
	bind   = header + "<iq type='set' id='bind'><bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'><resource>desk</resource></bind></iq>"
	pubsub = "<iq type='set' id='1' to='pubsub.localhost'><pubsub xmlns='http://jabber.org/protocol/pubsub'>"
	join   = "<presence to='a@rooms.localhost/ann'><x xmlns='http://jabber.org/protocol/muc'/></presence>"
	rooms  = "<iq type='get' id='1' to='rooms.localhost'><query xmlns='http://jabber.org/protocol/disco#items'/></iq>"
)

var logIn = header + "<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>" +
	base64.StdEncoding.EncodeToString([]byte("\x00ann\x00ann")) + "</auth>" + bind

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t testing.TB) (*core.Broker, *xmpp.Server) {
	t.Helper()
	b, s, _ := startIn(t, t.TempDir())
	return b, s
}

func startIn(t testing.TB, dir string) (*core.Broker, *xmpp.Server, func()) {
	t.Helper()
	b, closeCore := coretest.Open(t, dir)
	s, stop := serve(t, b)
	return b, s, func() { stop(); closeCore() }
}

func serve(t testing.TB, b *core.Broker) (_ *xmpp.Server, stop func()) {
	t.Helper()
	return serveBehind(t, b, auth.New(nil, nil).NewDirectory())
}

func serveBehind(t testing.TB, b *core.Broker, users *auth.Directory) (_ *xmpp.Server, stop func()) {
	t.Helper()
	s, err := xmpp.NewServer(b, xmpp.Options{Auth: users, Users: users, Settings: xmpp.DefaultSettings()})
	check(t, err)
	stop = sync.OnceFunc(func() {
		b.Stop()
		check(t, s.Close())
	})
	t.Cleanup(stop)
	return s, stop
}

// A client records all that the server writes. It answers nothing.
type client struct {
	conn net.Conn

	mu   sync.Mutex
	seen strings.Builder
}

func (c *client) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.seen.Write(p)
}

func connect(t *testing.T, s *xmpp.Server) *client { return connectAs(t, s, "desk") }

func connectAs(t *testing.T, s *xmpp.Server, resource string) *client {
	c := dial(t, s)
	c.exchange(strings.Replace(logIn, "desk", resource, 1))
	return c
}

func dial(t *testing.T, s *xmpp.Server) *client {
	near, far := net.Pipe()
	c := &client{conn: near}
	var running sync.WaitGroup
	running.Go(func() { s.ServeConn(far) })
	running.Go(func() { _, _ = io.Copy(c, near) })
	t.Cleanup(func() {
		_ = near.Close()
		running.Wait()
	})
	return c
}

// syncSpacing is more than the core leaves between two syncs, and less than it takes to write in the background.
const syncSpacing = 11 * time.Millisecond

// exchange sends input, and returns what has come since the last exchange once all is still.
func (c *client) exchange(input string) string {
	_, _ = io.WriteString(c.conn, input)
	time.Sleep(syncSpacing)
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.seen.Reset()
	return c.seen.String()
}

func TestUnansweredPingCancelsAndNothingFollowsUntilTheClientSpeaks(t *testing.T) {
	for _, tc := range []struct {
		node       core.Address
		jid, queue string
	}{
		{core.QueueAddress("work"), "ann@localhost/desk", "work"},
		{core.QueueAddress("work"), "ann@localhost", "work"},
		{core.TopicAddress("news"), "ann@localhost", "xmpp:ann@localhost"},
	} {
		synctest.Test(t, func(t *testing.T) {
			b, s := start(t)
			c := connect(t, s)
			c.exchange(pubsub + "<subscribe node='" + mapping.Path(tc.node) + "' jid='" + tc.jid + "'/></pubsub></iq>")
			check(t, b.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(tc.node, []byte("job"))))
			for _, step := range []struct {
				wait       time.Duration
				input      string
				deliveries int
				unacked    int64
			}{{time.Second, " ", 1, 1}, {28 * time.Second, " ", 0, 1}, {2 * time.Second, " ", 0, 0}, {time.Hour, " ", 0, 0}, {0, rooms, 1, 1}} {
				time.Sleep(step.wait)
				got := c.exchange(step.input)
				if unacked := b.Queue(tc.queue).Stats().Unacked; strings.Count(got, "<message") != step.deliveries || unacked != step.unacked {
					t.Fatalf("%v: after another %v, %d are unacked and there came %q", tc, step.wait, unacked, got)
				}
			}
		})
	}
}

func TestAnotherDeviceTakesOverFromASilentOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		phone, desk := connectAs(t, s, "phone"), connect(t, s)
		phone.exchange(pubsub + "<subscribe node='news' jid='ann@localhost'/></pubsub></iq>")
		desk.exchange("<presence/><enable xmlns='urn:xmpp:sm:3'/>")
		for _, text := range []string{"first", "second"} {
			check(t, b.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.TopicAddress("news"), []byte(text))))
			time.Sleep(time.Minute)
		}
		for range 2 { // It is late with its first ack, so it is asked once more.
			desk.exchange("<a xmlns='urn:xmpp:sm:3' h='2'/>") // the copy of the first, which is not sent again, and the second
		}
		if acked, got := b.Queue("xmpp:ann@localhost").Stats().Acked, phone.exchange(" "); acked != 2 || strings.Count(got, "<message") != 2 {
			t.Errorf("%d are acked, and the phone got %q", acked, got)
		}
	})
}

func TestWorkerThatTakesSecondsForEachJobGetsItOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 32
		b, s := start(t)
		for range jobs {
			check(t, b.Publish(t.Context(), core.ClientInfo{}, core.NewMessage(core.QueueAddress("work"), []byte("job"))))
		}
		c, done := connect(t, s), 0
		stanzas := regexp.MustCompile(`<message|<iq type='get' id='([^']+)'`)
		unread := c.exchange(pubsub + "<subscribe node='$queue/work' jid='ann@localhost/desk'/></pubsub></iq>")
		for _, match := range stanzas.FindAllStringSubmatch(unread, -1) {
			if ping := match[1]; ping == "" {
				time.Sleep(3 * time.Second)
				done++
			} else if got := c.exchange("<iq type='result' id='" + ping + "' to='pubsub.localhost'/>"); got != "" {
				t.Fatalf("after %d jobs came %.200q", done, got)
			}
		}
		if acked := b.Queue("work").Stats().Acked; done != jobs || acked != jobs {
			t.Errorf("%d jobs were done and %d acked", done, acked)
		}
	})
}

func TestBinaryCorrelationIDComesBackUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		c := connect(t, s)
		c.exchange(pubsub + "<subscribe node='asked' jid='ann@localhost/desk'/></pubsub></iq>")
		request := core.NewMessage(core.TopicAddress("asked"), nil)
		request.CorrelationID = "\x00\xff"
		check(t, b.Publish(t.Context(), core.ClientInfo{}, request))
		headers := regexp.MustCompile(`<headers.*</headers>`).FindString(c.exchange(" "))
		c.exchange(pubsub + "<publish node='$queue/answers'><item>" + headers + "</item></publish></pubsub></iq>")
		var ids []string
		for m, err := range b.Operator().Browse(t.Context(), "answers", 0) {
			check(t, err)
			ids = append(ids, m.CorrelationID)
		}
		if !slices.Equal(ids, []string{request.CorrelationID}) {
			t.Errorf("got %q", ids)
		}
	})
}

func TestTemplatedRoomEndsAfterThirtyEmptyDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		_, s, stop := startIn(t, dir)
		c := connect(t, s)
		c.exchange(join)
		c.exchange("</stream:stream>")
		time.Sleep(time.Minute)
		stop()

		time.Sleep(30*24*time.Hour - 10*time.Minute)
		_, s, _ = startIn(t, dir)
		c = connect(t, s)
		if got := c.exchange(rooms); !strings.Contains(got, "a@rooms.localhost") {
			t.Errorf("it is gone too soon: %s", got)
		}
		time.Sleep(time.Hour + time.Minute)
		if got := c.exchange(rooms); !strings.Contains(got, "type='result'") || strings.Contains(got, "a@rooms.localhost") {
			t.Errorf("it is still there: %s", got)
		}
	})
}

func TestLoginThatAReloadHasOvertakenBindsNoResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := coretest.Open(t, t.TempDir())
		authenticator := auth.New(nil, nil)
		users := authenticator.NewDirectory()
		s, _ := serveBehind(t, b, users)
		c := dial(t, s)
		c.exchange(strings.TrimSuffix(logIn, bind))
		policy, err := auth.NewPolicy(auth.Settings{Users: []auth.User{{Name: "ann", Password: "not what she gave"}}})
		check(t, err)
		authenticator.Follow(policy)
		check(t, b.Configure(core.Settings{Permissions: users.Permissions()}))
		if got := c.exchange(bind); strings.Contains(got, "<jid>") || !strings.Contains(got, "not-authorized") {
			t.Errorf("got %q", got)
		}
	})
}

func TestFollowerBehindAComponentGoesWithItsUser(t *testing.T) {
	b, _ := coretest.Open(t, t.TempDir())
	authenticator := auth.New(nil, nil)
	s, _ := serveBehind(t, b, authenticator.NewDirectory())
	owners := map[string]core.Identity{
		"xmpp:ann@example.org": {Name: "ann"}, "xmpp:bea@example.org": {Name: "bea"},
		"xmpp:anybody@example.org": {}, "xmpp:early@localhost": {Name: "early", Method: core.LoginOpen},
	}
	for name, owner := range owners {
		c, err := b.Connect(core.ClientInfo{Identity: owner}, io.Discard, nil)
		check(t, err)
		_, _, err = c.OpenBacklog(name, core.BacklogOptions{Durable: true})
		check(t, err)
		c.Close(nil)
	}
	policy, err := auth.NewPolicy(auth.Settings{Users: []auth.User{{Name: "ann"}}})
	check(t, err)
	authenticator.Follow(policy)
	check(t, s.Configure(xmpp.DefaultSettings()))
	for name, owner := range owners {
		if gone := b.Queue(name) == nil; gone != (owner.Name == "bea") {
			t.Errorf("%s is gone: %t", name, gone)
		}
	}
}

func TestFloodOfPresenceEvictsNoSlowOccupant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		check(t, b.Configure(core.Settings{Limits: core.Limits{MessageSize: 10 << 10}}))
		slow, far := net.Pipe()
		defer slow.Close()
		go s.ServeConn(far)
		go io.WriteString(slow, strings.Replace(logIn, "desk", "slow", 1)+join) //nolint:errcheck // the reads below show a failure
		for heard, lines := "", bufio.NewReader(slow); !strings.Contains(heard, "<subject"); {
			var err error
			heard, err = lines.ReadString('>')
			check(t, err)
		}
		loud := connect(t, s)
		loud.exchange(join)
		for range 30 {
			loud.exchange(strings.Repeat("<presence to='a@rooms.localhost/ann'><status>"+strings.Repeat("x", 4000)+"</status></presence>", 100))
		}
		time.Sleep(5 * time.Second)
		if clients := b.Operator().Stats().Protocols["xmpp"].Clients; clients != 2 {
			t.Errorf("%d clients are left", clients)
		}
	})
}

func TestFanOutAllocatesNothingPerRecipient(t *testing.T) {
	const few, many, batch = 2, 50, 200
	for name, request := range map[string]string{"node": pubsub + "<subscribe node='a/b' jid='ann@localhost/desk'/></pubsub></iq>", "room": join} {
		perMessage := func(recipients int) (allocations float64) {
			synctest.Test(t, func(t *testing.T) {
				b, s := start(t)
				for i := range recipients {
					near, far := net.Pipe()
					go s.ServeConn(far)
					go io.Copy(io.Discard, near) //nolint:errcheck // it ends with the server
					_, _ = io.WriteString(near, strings.ReplaceAll(logIn+request, "desk", strings.Repeat("d", i+1)))
				}
				publisher, err := b.Connect(core.ClientInfo{}, io.Discard, nil)
				check(t, err)
				defer publisher.Close(nil)
				synctest.Wait()
				allocations = testing.AllocsPerRun(5, func() {
					for range batch {
						check(t, publisher.Submit(core.Request{Message: core.NewMessage(core.TopicAddress("a/b"), []byte("21.5"))}))
					}
					publisher.Flush()
					synctest.Wait()
				}) / batch
				if sent := b.Operator().Stats().Protocols["xmpp"].Sent; sent != int64(6*batch*recipients) {
					t.Fatalf("%d messages were sent", sent)
				}
				b.Stop()
				time.Sleep(time.Minute)
			})
			return allocations
		}
		if each := (perMessage(many) - perMessage(few)) / (many - few); each > 0.5 {
			t.Errorf("in a %s, each further recipient costs %.2f allocations", name, each)
		}
	}
}

// A script is a connection whose input is fixed, and whose output is kept.
type script struct {
	net.Conn
	input  io.Reader
	output client
}

func (s *script) Read(p []byte) (int, error)  { return s.input.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.output.Write(p) }

func FuzzServerAnswersInWellFormedXML(f *testing.F) {
	for _, seed := range []string{
		pubsub + "<subscribe node='#' jid='ann@localhost'/></pubsub></iq>" + pubsub + "<publish node='a'><item id='x'><t xmlns='urn:t'/></item></publish></pubsub></iq>",
		join + "<message type='groupchat' to='a@rooms.localhost'><body>hi</body></message><iq type='set' to='a@rooms.localhost'><query xmlns='urn:xmpp:mam:2'/></iq>" + rooms,
		"<presence/><message to='feeds@pubsub.localhost'><body>last 3 a/#</body></message><message to='ann@localhost'><body>me</body></message>",
		"<enable xmlns='urn:xmpp:sm:3'/><iq type='set'><query xmlns='jabber:iq:roster'><item jid='b@localhost'/></query></iq><a xmlns='urn:xmpp:sm:3' h='0'/>",
		enable + "<presence/><inactive xmlns='urn:xmpp:csi:0'/>" + chatTo("ann@localhost", "me") + searchArchive("<max>1</max><before/>", "with", "ann@localhost"),
		"<iq type='set'><block xmlns='urn:xmpp:blocking'><item jid='b@localhost'/></block></iq><iq type='set'><vCard xmlns='vcard-temp'/></iq>",
	} {
		f.Add(true, seed)
	}
	f.Add(false, header+"<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'/><response xmlns='urn:ietf:params:xml:ns:xmpp-sasl'>AGEAYg==</response>"+bind)
	_, s := start(f)
	f.Fuzz(func(t *testing.T, loggedIn bool, input string) {
		if loggedIn {
			input = logIn + input
		}
		near, far := net.Pipe()
		defer near.Close()
		conn := &script{Conn: far, input: strings.NewReader(input)}
		s.ServeConn(conn)
		conn.output.mu.Lock()
		output := conn.output.seen.String()
		conn.output.mu.Unlock()
		if strings.Contains(input, "resume") {
			output += "</stream:stream>" // a stream that can be resumed is left open
		}
		if at := strings.LastIndex(output, "<stream:stream"); at < 0 || xml.Unmarshal([]byte(output[at:]), new(struct{})) != nil {
			t.Fatalf("the server wrote %q", output)
		}
	})
}
