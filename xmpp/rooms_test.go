package xmpp_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/integration/coretest"
	"bridge/internal/auth"
	"bridge/mapping"
	"bridge/xmpp"
)

const roomBacklog = "xmpp-room:a@rooms.localhost"

func sayInRoom(text string) string {
	return "<message type='groupchat' to='a@rooms.localhost'><body>" + text + "</body></message>"
}

// serveRoom starts a server whose only room is the one that join enters.
func serveRoom(t *testing.T, b *core.Broker, rule mapping.RoomRule) (_ *xmpp.Server, stop func()) {
	t.Helper()
	users, settings := auth.New(nil, nil).NewDirectory(), xmpp.DefaultSettings()
	rule.Room, rule.Topic = "a", "a/#"
	settings.Rooms = []mapping.RoomRule{rule}
	s, err := xmpp.NewServer(b, xmpp.Options{Auth: users, Users: users, Settings: settings})
	check(t, err)
	stop = func() {
		b.Stop()
		check(t, s.Close())
	}
	t.Cleanup(stop)
	return s, stop
}

func TestNextLineAfterACooldownSaysHowManyWereHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := coretest.Open(t, t.TempDir())
		s, _ := serveRoom(t, b, mapping.RoomRule{RoomOptions: mapping.RoomOptions{Cooldown: 10 * time.Minute, OnChange: true}})
		c, oven := connect(t, s), core.TopicAddress("a/oven")
		c.exchange(join)
		coretest.Publish(t, b, oven, "31", "31", "32")
		time.Sleep(9 * time.Minute)
		coretest.Publish(t, b, oven, "33")
		coretest.Publish(t, b, core.TopicAddress("a/attic"), "40")
		expectBodies(t, c.exchange(" "), "31", "40")

		time.Sleep(time.Minute)
		coretest.Publish(t, b, oven, "31", "34")
		time.Sleep(10 * time.Minute)
		coretest.Publish(t, b, oven, "35")
		expectBodies(t, c.exchange(" "), "34 (2 held back)", "35")
		expectBodies(t, c.exchange(join), "31", "40", "34 (2 held back)", "35")
	})
}

func TestRestartDoesNotEndACooldown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for _, reading := range []string{"31", "32"} {
			b, closeCore := coretest.Open(t, dir)
			s, stop := serveRoom(t, b, mapping.RoomRule{RoomOptions: mapping.RoomOptions{Cooldown: time.Hour}})
			coretest.Publish(t, b, core.TopicAddress("a/oven"), reading)
			c := connect(t, s)
			expectBodies(t, c.exchange(join), "31")
			check(t, c.conn.Close())
			synctest.Wait()
			stop()
			closeCore()
		}
	})
}

// historyAfterACrash returns the room's history from a copy of the store as it is now. No time passes, so nothing is written in the background.
func historyAfterACrash(t *testing.T, dir string, rule mapping.RoomRule) string {
	t.Helper()
	synctest.Wait()
	copied := t.TempDir()
	check(t, os.CopyFS(copied, os.DirFS(dir)))
	b, _ := coretest.Open(t, copied)
	s, _ := serveRoom(t, b, rule)
	return connect(t, s).exchange(join)
}

func TestCrashTakesNoConfirmedLineFromTheHistory(t *testing.T) {
	for _, rule := range []mapping.RoomRule{{PostTo: "a/chat"}, {PostTo: "a/chat", Format: "{{.Text}}"}} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			b, _ := coretest.Open(t, dir)
			s, _ := serveRoom(t, b, rule)
			publish(t, b, core.TopicAddress("a/door"), "published")
			expectBodies(t, historyAfterACrash(t, dir, rule), "published")
			expect(t, connect(t, s).exchange(join+enable+sayInRoom("typed")+"<r xmlns='urn:xmpp:sm:3'/>"), " h='1'")
			expectBodies(t, historyAfterACrash(t, dir, rule), "published", "typed")
		})
	}
}

func TestFilteredRoomCatchesUpOnWhatCameBeforeItOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := coretest.Open(t, t.TempDir())
		rule, door := mapping.RoomRule{RoomOptions: mapping.RoomOptions{OnChange: true}}, core.TopicAddress("a/door")
		s, _ := serveRoom(t, b, rule)
		publish(t, b, door, "open")
		synctest.Wait()
		check(t, s.Close())
		publish(t, b, door, "open")
		publish(t, b, door, "shut")
		s, _ = serveRoom(t, b, rule)
		c := connect(t, s)
		expectBodies(t, c.exchange(join), "open", "shut")
		if stats := b.Queue(roomBacklog).Stats(); stats.Acked != 3 {
			t.Errorf("got %+v", stats)
		}

		check(t, b.Operator().Delete(t.Context(), roomBacklog))
		synctest.Wait()
		publish(t, b, door, "ajar")
		expectBodies(t, c.exchange(" "), "ajar")
	})
}

func TestFilteredRoomIsNoConsumerAndItsBacklogGoesWithItsFilter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for run, format := range []string{"{{.Text}}", "{{.Text}}", ""} {
			b, closeCore := coretest.Open(t, dir)
			coretest.Configure(t, b, core.Settings{Topics: []core.Rule{{Match: "a/#", DeadIfNoConsumers: new(true), DeadStore: new(core.QueueAddress("unheard"))}}})
			_, stop := serveRoom(t, b, mapping.RoomRule{Format: format})
			publish(t, b, core.TopicAddress("a/door"), "open")
			synctest.Wait()
			coretest.Holds(t, b, "unheard", slices.Repeat([]string{"open"}, run+1)...)
			if exists := b.Queue(roomBacklog) != nil; exists != (format != "") {
				t.Errorf("with the format %q, it is %t that the backlog exists", format, exists)
			}
			stop()
			closeCore()
		}
	})
}

func TestPurgeAndTTLReachFilteredAndTypedLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := coretest.Open(t, t.TempDir())
		check(t, b.Configure(core.Settings{Limits: core.DefaultLimits(), Topics: []core.Rule{{Match: "a/chat", TTL: new(time.Hour)}}}))
		s, _ := serveRoom(t, b, mapping.RoomRule{PostTo: "a/chat", Format: "[{{.Text}}]"})
		c := connect(t, s)
		c.exchange(join + sayInRoom("typed"))
		coretest.Publish(t, b, core.TopicAddress("a/purged"), "purged")
		coretest.Publish(t, b, core.TopicAddress("a/kept"), "kept")
		c.exchange(" ")
		expectBodies(t, c.exchange(join), "typed", "[purged]", "[kept]")
		_, err := b.Operator().ClearTopics(t.Context(), "a/purged", func(string) bool { return true }, operator.Unbounded())
		check(t, err)
		time.Sleep(2 * time.Hour)
		expectBodies(t, c.exchange(join), "[kept]")
	})
}

func TestCommandToAnotherPartitionIsShownOnlyOnceItIsAccepted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pair := coretest.OpenPair(t)
		queue := pair.FarQueue()
		release := pair.Hold() // A room's start waits for no other partition.
		s, _ := serveRoom(t, pair.Broker, mapping.RoomRule{Format: "{{.Text}}", Commands: []mapping.Command{{Say: "go", To: "$queue/" + queue}}})
		release()
		c := connect(t, s)
		c.exchange(join)
		release = pair.Hold()
		expectBodies(t, c.exchange(sayInRoom("go")))
		release()
		time.Sleep(time.Second)
		expectBodies(t, c.exchange(" "), "go", "Published to $queue/"+queue)
		items := strings.Replace(pubsub, "set", "get", 1) + "<items node='$queue/" + queue + "'/></pubsub></iq>"
		if got := c.exchange(items); strings.Count(got, "<item ") != 1 {
			t.Errorf("the queue holds %s", got)
		}
	})
}
