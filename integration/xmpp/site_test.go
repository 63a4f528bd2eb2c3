// Package xmpp_test holds the XMPP services to one set of scenarios, built in
// and, with the tag external, behind Prosody and ejabberd.
package xmpp_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"reflect"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

const rules = `
topics:
  - {match: "kept/#", history: 10}
  - {match: "unheard/#", dead_if_no_consumers: true, dead_store: "queue:unheard"}
queues:
  - {match: "full", max_messages: 1, when_full: reject}
  - {match: "narrow", max_messages: 1, when_full: block}
rooms:
  - {room: news, topic: "news/#"}
  - {room: "power-{site}", topic: "power/{site}", format: "{{.Topic}} draws {{.JSON.watts}} W"}
  - {room: busy, topic: "busy/#", post_to: busy/chat, max_rate: 3/2s}
  - {room: valve, topic: valve/state, post_to: valve/command}
  - {room: heat, topic: "heat/#", selector: "$.temp > 30", cooldown: 1h, format: "{{.JSON.temp}} °C"}
  - {room: doors, topic: "doors/#", on_change: true}
  - {room: sparse, topic: "sparse/#", format: "{{.JSON.alarm}}", max_rate: 2/h, history: 2}
  - {room: short, topic: "short/#", post_to: short/chat, history: 2}
  - {room: forgetful, topic: "forgetful/#", post_to: forgetful/chat, history: none}
  - {room: plant, topic: "plant/#", post_to: plant/chat, commands: [{say: "reboot {device}", to: "cmd/{device}", body: reboot}]}
  - {room: "{name}", topic: "{name}/#", post_to: "{name}/chat"}
`

// A site is a broker and the server that people log in to, which may be the broker's own.
type site struct {
	*harness.Broker
	server    string // "" for the broker's own
	component string // the configuration that attaches the broker to it
	people    atomic.Int64
}

func builtIn(t *testing.T, config string) *site {
	t.Helper()
	return &site{Broker: harness.Start(t, config)}
}

func TestBuiltIn(t *testing.T) {
	t.Parallel()
	builtIn(t, rules).runScenarios(t)
}

func (s *site) runScenarios(t *testing.T) {
	type scenario func(*testing.T, *site)
	name := func(f scenario) string {
		name := runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name()
		return name[strings.LastIndexByte(name, '.')+1:]
	}
	t.Run("together", func(t *testing.T) {
		for _, run := range []scenario{
			payloadsAreWrappedAndUnwrapped, headersCross, repliesCross, oddNamesSurvive, wildcardEventsNameTheirTopic,
			nodeIsCreatedConfiguredAndDeleted, itemsArePagedRetractedAndPurged, lastItemComesOnSubscribing,
			newestItemsComeFromHistoryAndRetained, discoveryPages,
			createdNodeKeepsItems, unmetOptionsAreRefused, subscriptionBeginsInTheHistory, queueIsOperatedByCommands,
			badRequestsAreRefused, fullQueueRefuses, blockedPublisherGoesOn,
			bareJIDMissesNothing, fullJIDEndsWithItsConnection, pingErrorCancels, unansweredDeliveryComesBack,
			allDevicesSeeADelivery, queueConsumersCompete, bouncedMessageIsCancelledOrRejected, feedsAreFollowedByChat,
			feedsSelectAndFormat,
			roomMirrorsBothWays, occupantsSeeEachOther, historyComesOnJoinAndByArchive, purgedAndExpiredLinesAreGone,
			readOnlyRoomSaysWhy, formatReachesJSON, busyRoomSkips, lineToAnotherTopicShowsOnce, oddRoomNamesAndPayloads,
			onlyOccupantsCountAsConsumers, longLineIsRecalledAsANotice, refusedJoinMakesNoRoom,
			selectorAndCooldownGiveEverybodyTheSameLines, onChangeLeavesOutRepeats, emptyFormatUsesNoRateAndNoHistory, ruleSetsTheHistory,
			commandReachesADeviceOnce, extensionsPassAndOnlyTextIsPublished,
			invitationIsPassedOnAndDeclined, errorRemovesAnOccupant, roomIsFoundBeforeItsFirstJoin,
		} {
			t.Run(name(run), func(t *testing.T) {
				t.Parallel()
				run(t, s)
			})
		}
	})
	for _, run := range []scenario{
		restartKeepsHistoryAndFeeds, reloadMovesOccupants, permissionsHold, regainedPermissionResumesAQueue,
		commandNeedsTheSpeakersPermission, moderatorKicksAndSilences, banIsBoundedAndSurvivesACrash,
	} {
		t.Run(name(run), func(t *testing.T) { run(t, s) })
	}
}

// newcomer logs in under a name that no other scenario uses.
func (s *site) newcomer(t *testing.T) *client {
	t.Helper()
	return s.logIn(t, fmt.Sprint("u", s.people.Add(1)), "desk")
}

// again logs in to the account of c.
func (s *site) again(c *client, resource string) *client {
	c.t.Helper()
	return s.logIn(c.t, strings.TrimSuffix(c.bare, "@localhost"), resource)
}

// logIn uses the name as the password too.
func (s *site) logIn(t *testing.T, name, resource string) *client {
	t.Helper()
	w := dial(t, s.addr())
	if features := w.open(); s.server == "" && !strings.Contains(features.Inner, "PLAIN") {
		w.startTLS(s.trust(t))
	}
	equal(t, w.auth("PLAIN", "\x00"+name+"\x00"+name).XMLName.Local, "success")
	c := w.bind(resource)
	c.ask("get", "", "<query xmlns='jabber:iq:roster'/>")
	c.send("<presence/>")
	c.presence(c.jid, "")
	return c
}

func (s *site) addr() string {
	if s.server != "" {
		return s.server
	}
	return s.Addr("xmpp")
}

func (s *site) trust(t *testing.T) *tls.Config {
	t.Helper()
	pem, err := os.ReadFile(s.CertFile())
	check(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	return &tls.Config{ServerName: "localhost", RootCAs: roots}
}

// reattached runs start, and waits until both domains are attached after it.
func (s *site) reattached(t *testing.T, start func()) {
	t.Helper()
	count := func() int { return strings.Count(s.Logs(), "component attached") }
	before := count()
	start()
	harness.Eventually(t, "both domains are attached", func() bool { return s.server == "" || count() >= before+2 })
}

var devices atomic.Int64

func (s *site) device(t *testing.T, filters ...string) *peer.Client {
	t.Helper()
	c := peer.Connect(t, s.Broker, peer.MQTT5, peer.Options{Name: fmt.Sprint("device", devices.Add(1))})
	for _, filter := range filters {
		check(t, c.Subscribe(peer.Subscription{From: peer.Topic(filter)}))
	}
	return c
}

func (s *site) send(t *testing.T, messages ...peer.Message) {
	t.Helper()
	c := s.device(t)
	defer c.Close()
	check(t, c.Publish(messages...))
}

// publish sends texts by MQTT to a topic, or to $queue/NAME.
func (s *site) publish(t *testing.T, node string, texts ...string) {
	t.Helper()
	name, queue := strings.CutPrefix(node, "$queue/")
	var messages []peer.Message
	for _, text := range texts {
		messages = append(messages, peer.Message{To: peer.Address{Name: name, Queue: queue}, Body: []byte(text)})
	}
	s.send(t, messages...)
}

func (s *site) awaitQueue(t *testing.T, name, what string, holds func(peer.QueueStats) bool) {
	t.Helper()
	harness.Eventually(t, name+" "+what, func() bool {
		stats, err := peer.AdminOf(s.Broker).Queue(name)
		return err == nil && holds(stats)
	})
}

// leave logs c out, and waits until the broker has noticed.
func (s *site) leave(c *client) {
	c.t.Helper()
	c.logOut()
	s.awaitQueue(c.t, "xmpp:"+c.bare, "has no consumer", func(q peer.QueueStats) bool { return q.Consumers == 0 && q.Unacked == 0 })
}
