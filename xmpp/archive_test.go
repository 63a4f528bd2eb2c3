package xmpp_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/purge"
)

var (
	resultID = regexp.MustCompile(`<result [^>]*id='([^']+)'`)
	stanzaID = regexp.MustCompile(`<stanza-id [^>]*by='ann@localhost' id='([^']+)'`)
)

// searchArchive returns a request with a page and with pairs of a field's name and value.
func searchArchive(page string, fields ...string) string {
	form := ""
	for i := 0; i < len(fields); i += 2 {
		form += "<field var='" + fields[i] + "'><value>" + fields[i+1] + "</value></field>"
	}
	return "<iq type='set' id='1'><query xmlns='urn:xmpp:mam:2'><x xmlns='jabber:x:data' type='submit'>" + form +
		"</x><set xmlns='http://jabber.org/protocol/rsm'>" + page + "</set></query></iq>"
}

func matches(pattern *regexp.Regexp, stream string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(stream, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestArchiveIsSearchedAndPaged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		ann, bea := logInDevice(t, s, "ann", "desk"), logInDevice(t, s, "bea", "desk")
		ann.handle("<presence/>" + followNews)
		bea.handle("<message to='ann@localhost'><body>in</body><stanza-id xmlns='urn:xmpp:sid:0' by='ann@localhost' id='forged'/></message>")
		publish(t, b, core.TopicAddress("news"), "1")
		time.Sleep(time.Hour)
		live := matches(stanzaID, ann.ack())
		now := time.Now().UTC().Format(time.RFC3339)
		ann.handle(chatTo("bea@localhost", "out") + chatTo("ann@localhost", "note") +
			"<message type='chat' to='bea@localhost'><body>fleeting</body><no-permanent-store xmlns='urn:xmpp:hints'/></message>")
		ids := matches(resultID, ann.handle(searchArchive("")))
		if len(ids) != 4 || fmt.Sprint(live) != fmt.Sprint(ids[:2]) || ids[0][:6] == ids[1][:6] {
			t.Fatalf("the ids were %q, and are %q", live, ids)
		}
		for _, tc := range []struct{ request, want, fin string }{
			{searchArchive(""), "in,news: 1,out,note", "<count>4<"},
			{searchArchive("", "with", "bea@localhost"), "in,out", "complete='true'"},
			{searchArchive("", "with", "bea@localhost/desk"), "in", "complete='true'"},
			{searchArchive("", "with", "ann@localhost"), "note", "complete='true'"},
			{searchArchive("", "with", "feeds@pubsub.localhost"), "news: 1", "complete='true'"},
			{searchArchive("", "start", now), "out,note", "complete='true'"},
			{searchArchive("", "end", "2000-01-01T00:30:00Z"), "in,news: 1", "complete='true'"},
			{searchArchive("<max>2</max>"), "in,news: 1", "complete='false'"},
			{searchArchive("<max>2</max><after>" + ids[1] + "</after>"), "out,note", "complete='true'"},
			{searchArchive("<max>3</max><before/>"), "news: 1,out,note", "<first>" + ids[1] + "</first><last>" + ids[3]},
			{searchArchive("<after>" + ids[0] + "</after><before>" + ids[3] + "</before>"), "news: 1,out", "complete='true'"},
			{strings.Replace(searchArchive(""), "</set>", "</set><after>"+ids[2]+"</after>", 1), "note", "complete='true'"},
			{strings.Replace(searchArchive(""), "<iq ", "<iq to='localhost' ", 1), "in,news: 1,out,note", "<count>4<"},
			{searchArchive("<max>0</max>"), "", "<count>4<"},
			{searchArchive("<after>1</after>"), "", "<item-not-found"},
			{searchArchive("", "colour", "red"), "", "<feature-not-implemented"},
			{searchArchive("", "start", "soon"), "", "<bad-request"},
			{strings.Replace(searchArchive(""), "<iq ", "<iq to='bea@localhost' ", 1), "", "<forbidden"},
		} {
			if got := ann.handle(tc.request); strings.Join(bodies(got), ",") != tc.want || !strings.Contains(got, tc.fin) {
				t.Errorf("%s\ngot %s", tc.request, got)
			}
		}
		expectBodies(t, bea.handle(searchArchive("")), "in", "out")
		expect(t, bea.handle(searchArchive("<after>"+ids[0]+"</after>")), "<item-not-found")
	})
}

func TestPurgesAndTTLReachTheArchive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		check(t, b.Configure(core.Settings{Topics: []core.Rule{{Match: "news/brief", TTL: new(time.Minute)}}}))
		ann, bea := logInDevice(t, s, "ann", "desk"), logInDevice(t, s, "bea", "desk")
		ann.handle("<presence/>" + strings.Replace(followNews, "news", "news/#", 1))
		for _, topic := range []string{"news/brief", "news/wrong", "news/read"} {
			publish(t, b, core.TopicAddress(topic), "x")
		}
		bea.handle(chatTo("ann@localhost", "read"))
		ann.handle(" ")
		ann.ack()
		ann.handle("</stream:stream>")
		publish(t, b, core.TopicAddress("news/unread"), "x")
		bea.handle(chatTo("ann@localhost", "unread"))

		time.Sleep(time.Minute)
		_, err := purge.Topic(t.Context(), b, "news/wrong", core.Identity{}, operator.Unbounded())
		check(t, err)
		purgeQueues := func(names ...string) {
			for _, name := range names {
				_, err = purge.Queue(t.Context(), b, "xmpp:ann@localhost"+name, purge.Options{})
				check(t, err)
			}
		}
		purgeQueues("", "/chat")
		ann = logInDevice(t, s, "ann", "desk")
		expectBodies(t, ann.handle("<presence/>"+searchArchive("")), "news/read: x", "read")
		_, err = purge.Topic(t.Context(), b, "#", core.Identity{}, operator.Unbounded())
		check(t, err)
		expectBodies(t, ann.handle(searchArchive("")), "read")
		purgeQueues("/chat/archive")
		expectBodies(t, ann.handle(searchArchive("")))
	})
}

func TestFullInboxRefusesAndFullArchiveForgets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s := start(t)
		logInDevice(t, s, "ann", "desk").handle("</stream:stream>")
		bea := logInDevice(t, s, "bea", "desk")
		large := strings.Repeat("x", 3<<20)
		for range 5 {
			expectBodies(t, bea.handle(chatTo("ann@localhost", large)))
		}
		expect(t, bea.handle(chatTo("ann@localhost", large)), "<resource-constraint")
		expect(t, bea.handle(chatTo("bea@localhost", large)+searchArchive("<max>0</max>")), "<count>5<")
	})
}

func TestRulesBoundInboxAndArchive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, s := start(t)
		check(t, b.Configure(core.Settings{Queues: []core.Rule{
			{Match: "xmpp:*/chat", MaxMessages: new(int64(3))}, {Match: "xmpp:*/archive", MaxMessages: new(int64(2)), TTL: new(time.Hour)},
		}}))
		ann, bea := logInDevice(t, s, "ann", "desk"), logInDevice(t, s, "bea", "desk")
		bea.handle(chatTo("ann@localhost", "1") + chatTo("ann@localhost", "2") + chatTo("ann@localhost", "3"))
		expect(t, bea.handle(chatTo("ann@localhost", "4")), "<resource-constraint")
		expectBodies(t, ann.handle(searchArchive("")), "2", "3")
		time.Sleep(time.Hour)
		expectBodies(t, ann.handle(searchArchive("")))
		expectBodies(t, ann.handle("<presence/>"), "1", "2", "3")
	})
}
