package fleet

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

func TestClientShowsItsFiltersAndRefusals(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, users)
	for _, p := range connected {
		o := login("dev", string(p))
		o.Durable = p == peer.MQTT5 || p == peer.XMPP
		c := peer.Connect(t, b, p, o)
		for _, from := range []peer.Address{peer.Topic("devices/b/#"), peer.Queue("jobs"), peer.Topic("devices/+/a")} {
			peer.Check(t, c.Subscribe(peer.Subscription{From: from}))
		}
		if p == peer.MQTT3 {
			for range 50 {
				c.Send(peer.Message{To: peer.Topic("forbidden"), Transient: true})
			}
			peer.Check(t, c.Ping())
		}
	}
	all := clients(t, b, "ops")
	for name, c := range all {
		if want := []string{"devices/+/a", "devices/b/#", "queue:jobs"}; !slices.Equal(c.Filters, want) {
			t.Errorf("%s has the filters %q, want %q", name, c.Filters, want)
		}
	}
	if len(all) != len(connected) || all["mqtt3"].Refused != 50 {
		t.Errorf("the clients are %+v", all)
	}
}

// awaitOffline waits until the offline clients are the named ones, each with a reason that contains its text.
func awaitOffline(t *testing.T, b *harness.Broker, reasons map[string]string) (offline map[string]client) {
	t.Helper()
	defer func() {
		if t.Failed() {
			t.Logf("the offline clients are %+v", offline)
		}
	}()
	harness.Eventually(t, "the offline clients are right", func() bool {
		offline = clients(t, b, "ops", "--offline")
		return offline != nil && maps.EqualFunc(offline, reasons, func(c client, reason string) bool { return strings.Contains(c.Reason, reason) })
	})
	return offline
}

func TestOfflineClientsAreKeptAcrossAStopAndACrash(t *testing.T) {
	t.Parallel()
	b, began := harness.Start(t, users), time.Now().Truncate(time.Millisecond)
	peer.Connect(t, b, peer.MQTT3, login("dev", "polite")).Close()
	peer.Connect(t, b, peer.STOMP, login("other", "abrupt")).Drop()
	peer.Connect(t, b, peer.XMPP, login("dev", "")).Close()
	peer.Connect(t, b, peer.MQTT5, login("dev", "")).Close() // the broker makes its id up, so it cannot come back
	peer.Connect(t, b, peer.MQTT5, login("dev", "steady"))
	peer.Connect(t, b, peer.MQTT5, login("dev", "steady")) // which takes the place of the last
	reasons := map[string]string{"polite": "said goodbye", "abrupt": "", "dev@localhost": "said goodbye"}
	before := awaitOffline(t, b, reasons)
	if seen, err := time.Parse(time.RFC3339, before["polite"].LastSeen); err != nil || seen.Before(began) || seen.After(time.Now()) {
		t.Errorf("it was last seen at %v: %v", seen, err)
	}
	if own := clients(t, b, "other", "--offline"); len(own) != 1 || own["abrupt"].User != "other" {
		t.Errorf("a user who is no admin sees %+v", own)
	}

	b.Restart()
	reasons["steady"] = "stopping"
	if after := awaitOffline(t, b, reasons); after["polite"].LastSeen != before["polite"].LastSeen {
		t.Errorf("%+v became %+v", before["polite"], after["polite"])
	}

	back := peer.Connect(t, b, peer.MQTT5, login("dev", "polite"))
	peer.Check(t, back.Publish(peer.Message{To: peer.Queue("jobs")})) // its sync covers the login
	delete(reasons, "polite")
	awaitOffline(t, b, reasons)
	b.Kill()
	b.Restart()
	reasons["polite"] = "the broker failed"
	awaitOffline(t, b, reasons)
}

func TestOfflineListComesWholeInPagesAndAFirstPageIsCurrent(t *testing.T) {
	t.Parallel()
	b := harness.Start(t, "")
	list := func() (names string) {
		var page struct {
			Clients []client
			Next    string
		}
		for more := true; more; more = page.Next != "" {
			text, err := peer.AdminOf(b).Do("GET", "/api/v1/clients?offline=true&limit=2&after="+url.QueryEscape(page.Next), "")
			peer.Check(t, err)
			peer.Check(t, json.Unmarshal(text, &page))
			for _, c := range page.Clients {
				names += c.Name
			}
		}
		return names
	}
	for _, name := range []string{"e", "c", "a", "d", "b"} {
		peer.Connect(t, b, peer.MQTT5, peer.Options{Name: name}).Close()
	}
	harness.Eventually(t, "all are listed", func() bool { return list() == "abcde" })
	peer.Check(t, peer.Connect(t, b, peer.MQTT5, peer.Options{Name: "d"}).Ping())
	if got := list(); got != "abce" {
		t.Errorf("the list is %s", got)
	}
}
