package core_test

import (
	"context"
	"math"
	"testing"
	"time"

	"bridge/core"
	"bridge/core/operator"
)

const (
	inboxName = "xmpp:ann/chat"
	feedsName = "xmpp:ann"
)

func (r *rig) deposit(text string) error {
	inbox, err := r.OpenInbox(inboxName, core.Identity{}, core.Capacity{Messages: 3})
	r.must(err)
	archive, err := r.OpenArchive(inboxName, core.Capacity{Messages: 2})
	r.must(err)
	tx := new(core.Tx)
	tx.Deposit(persistent(core.QueueAddress(inboxName), text), inbox, archive)
	return r.Commit(context.Background(), tx)
}

func TestInboxAndArchiveKeepTheirBoundsAndIDsThroughACrash(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		for _, text := range []string{"1", "2", "3"} {
			r.must(r.deposit(text))
		}
		r.must(r.Sync(t.Context()))
		r.crash()
		refused(t, r.deposit("4"), core.ErrFull)
		r.holds(inboxName, "1", "2", "3")
		r.holds(inboxName+"/archive", "2", "3")
		equal(t, "whether it has the same id", r.Archive(inboxName).Holds(r.browse(inboxName)[2].ID), true)

		p := r.connect("")
		p.attach(inboxName)
		p.settle(p.Ack, p.expect("1", "2", "3")...)
		r.must(r.deposit("4"))
		var newestFirst []*core.Message
		for m, err := range r.ReadLogs(math.MaxUint64, true, r.Archive(inboxName), nil) {
			r.must(err)
			newestFirst = append(newestFirst, m)
		}
		equal(t, "the archive", brief(bodies(newestFirst)), brief([]string{"4", "3"}))
	})
}

func TestPurgeWithASelectorTakesOnlyWaitingMatchesFromTheArchive(t *testing.T) {
	scenario(t, core.Settings{}, func(t *testing.T, r *rig) {
		p := r.connect("")
		backlog := p.backlog(feedsName, "news/#")
		archive, err := r.OpenArchive(feedsName, core.Capacity{Messages: 10})
		r.must(err)
		r.must(archive.Record(p.Client, backlog.Subscriptions()))
		wrong := func(text string) *core.Message {
			return with(persistent(news, text), func(m *core.Message) { m.Headers = []core.Header{{Name: "kind", Value: "wrong"}} })
		}
		r.publishAll(wrong("read"))
		k := p.attach(feedsName)
		p.settle(p.Ack, p.expect("read")...)
		k.Close()
		r.publishAll(wrong("unread"), persistent(news, "right"))
		_, _, err = r.Remove(t.Context(), feedsName, "", "kind = 'wrong'", operator.Unbounded())
		r.must(err)
		r.crash()
		r.holds(feedsName+"/archive", "read", "right")
	})
}

func TestArchivesGiveWayBeforeTheStoreIsFull(t *testing.T) {
	s := core.Settings{Limits: limits(func(l *core.Limits) { l.Store, l.WhenFull = smallStore, core.Reject })}
	scenario(t, s, func(t *testing.T, r *rig) {
		archive, err := r.OpenArchive(feedsName, core.Capacity{Messages: math.MaxInt32})
		r.must(err)
		r.must(archive.Record(r.connect("").Client, []core.Subscription{{Key: "news", Filter: "news/#"}}))
		texts := numbered(2*smallStore/20_000, 20_000)
		for _, text := range texts {
			r.publish(news, text)
			pass(time.Second)
		}
		r.publish(jobs, numbered(50, 5000)...)
		kept := bodies(r.browse(feedsName + "/archive"))
		if len(kept) > len(texts)/2 || kept[len(kept)-1] != texts[len(texts)-1] {
			t.Errorf("of %d, it keeps %s", len(texts), brief(kept))
		}
	})
}
