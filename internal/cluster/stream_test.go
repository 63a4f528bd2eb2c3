package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"bridge/core"
	"bridge/integration/natstest"
	"bridge/integration/storetest"
	"bridge/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A site is one NATS cluster, in which each test has streams of its own.
type site struct {
	js      jetstream.JetStream
	streams atomic.Int64
}

func (s *site) newStream(t *testing.T) *stream {
	t.Helper()
	number := int(s.streams.Add(1))
	for deadline := time.Now().Add(time.Minute); ; {
		ctx, cancel := context.WithTimeout(t.Context(), requestTimeout)
		opened, err := openStream(ctx, s.js, number, 1, allowance{})
		cancel()
		if err == nil || time.Now().After(deadline) {
			must(t, err)
			return opened
		}
	}
}

// newFollower returns a node with an empty copy.
func newFollower(t *testing.T, of *stream) *follower {
	t.Helper()
	dir := t.TempDir()
	copies, err := store.Open(dir, store.Options{})
	must(t, err)
	f := &follower{stream: of, store: copies, checkpointFile: filepath.Join(dir, "note"), log: slog.New(slog.DiscardHandler), readFailed: func(error) {}}
	t.Cleanup(func() { must(t, errors.Join(f.close(), copies.Close())) })
	return f
}

func own(t *testing.T, f *follower) (core.Partition, *writer) {
	t.Helper()
	w, err := f.takeOver(t.Context(), rand.Text())
	must(t, err)
	p, err := f.lead(t.Context(), w, func(error) {})
	must(t, err)
	return p, w
}

// rivals are a store whose partitions pass to the other of two nodes each time that they are opened.
type rivals struct {
	t     *testing.T
	site  *site
	nodes map[int][2]*follower
}

func (r *rivals) Open(number int) (core.Partition, error) {
	nodes, ok := r.nodes[number]
	if !ok {
		s := r.site.newStream(r.t)
		nodes = [2]*follower{newFollower(r.t, s), newFollower(r.t, s)}
	}
	r.nodes[number] = [2]*follower{nodes[1], nodes[0]}
	p, _ := own(r.t, nodes[0])
	return p, nil
}

// setting returns a batch that gives each of n keys that value, or deletes them for nil.
func setting(n int, value []byte) *core.Batch {
	b := new(core.Batch)
	for i := range n {
		b.State = append(b.State, core.State{Key: fmt.Sprint("key", i), Value: value})
	}
	return b
}

// expectState closes p, which must hold what setting(n, value) writes.
func expectState(t *testing.T, p core.Partition, n int, value string) {
	t.Helper()
	state, err := p.State()
	must(t, errors.Join(err, p.Close()))
	for _, s := range state {
		if string(s.Value) != value {
			t.Fatalf("%s is %.20q, want %.20q", s.Key, s.Value, value)
		}
	}
	if len(state) != n {
		t.Fatalf("there are %d records, want %d", len(state), n)
	}
}

func TestStreams(t *testing.T) {
	nc, err := nats.Connect(natstest.Cluster(t))
	must(t, err)
	t.Cleanup(nc.Close)
	s := new(site)
	s.js, err = jetstream.New(nc)
	must(t, err)

	t.Run("Conform", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) core.Store { return &rivals{t, s, map[int][2]*follower{}} })
	})
	for name, test := range map[string]func(*testing.T, *stream){
		"RefuseAFormerOwnerWhole":                    refuseAFormerOwner,
		"TakeALargeCommitWholeOrNotAtAll":            takeALargeCommitWhole,
		"KeepTheLogOfAnOwnerThatDies":                keepTheLog,
		"HoldOnlyWhatOutlivesAFold":                  holdOnlyWhatOutlivesAFold,
		"TellAnEntryThatWasWrittenFromOneThatWasNot": resolveAnEntry,
		"MendACopyThatMissedADeletion":               mendAMissedDeletion,
		"OfANewerFormatAreRefused":                   refuseANewerFormat,
		"ThatWereSetToLoseMessagesAreRefused":        refuseALossyStream,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s.newStream(t))
		})
	}
}

func refuseAFormerOwner(t *testing.T, s *stream) {
	former, _ := own(t, newFollower(t, s))
	must(t, former.Commit(setting(3, []byte("confirmed"))))
	current, _ := own(t, newFollower(t, s))
	if err := former.Commit(setting(5, []byte("stale"))); !errors.Is(err, core.ErrFenced) {
		t.Fatalf("got %v", err)
	}
	expectState(t, former, 3, "confirmed")
	expectState(t, current, 3, "confirmed")
	next, _ := own(t, newFollower(t, s))
	expectState(t, next, 3, "confirmed")
}

// A dyingWriter has no room in its log, and fails after it has run.
type dyingWriter func(records []store.Record, count uint64)

func (dyingWriter) Append([]byte) (bool, error) { return false, nil }

func (w dyingWriter) Write(records []store.Record, count uint64, _ bool) error {
	w(records, count)
	return core.ErrFenced
}

// The owners are deposed with entries in their logs, at every distance from a fold. Each must find its own again too.
func keepTheLog(t *testing.T, s *stream) {
	nodes := [2]*follower{newFollower(t, s), newFollower(t, s)}
	former, _ := own(t, nodes[1])
	value := ""
	for turn, commits := range []int{1, 3, logEntries + 2, 2, 0, 1} {
		f := nodes[turn%2]
		if turn%3 == 2 { // it has been restarted
			must(t, errors.Join(f.step(t.Context()), f.close()))
			f.replica, f.progress = nil, progress{}
			_, err := s.js.Info(t.Context())
			must(t, errors.Join(err, f.resume()))
		}
		p, _ := own(t, f)
		must(t, former.Close())
		if state, err := p.State(); err != nil || turn > 0 && (len(state) != 1 || string(state[0].Value) != value) {
			t.Fatalf("owner %d has %q (%v), want %q", turn, state, err, value)
		}
		for i := range commits {
			value = fmt.Sprint(turn, ".", i)
			must(t, p.Commit(setting(1, []byte(value))))
		}
		former = p
	}
	expectState(t, former, 1, value)
}

func holdOnlyWhatOutlivesAFold(t *testing.T, s *stream) {
	f := newFollower(t, s)
	for _, commits := range []int{40, 1} {
		p, _ := own(t, f)
		for i := range commits {
			m := core.NewMessage(core.QueueAddress("q"), []byte("passing"))
			m.ID = uint64(100/commits + i)
			hold := core.Hold{Queue: 1}
			must(t, p.Commit(&core.Batch{Messages: []core.Stored{{Message: m, Holds: []core.Hold{hold}}}}))
			must(t, p.Commit(&core.Batch{Changes: []core.Change{{ID: m.ID, Hold: hold, Release: true}}}))
		}
		must(t, p.Close())
	}
	var live []string
	for after := uint64(0); after < f.at.Sequence; { // any replica may answer, and may be behind
		messages, _, _ := s.read(t.Context(), 0)
		live = nil
		for _, m := range messages {
			after = m.sequence
			if len(m.Data) > 0 {
				live = append(live, m.Subject)
			}
		}
	}
	if len(live) > 3 {
		t.Errorf("the stream holds %q, which is more than a head and the last two entries", live)
	}
}

func resolveAnEntry(t *testing.T, s *stream) {
	w, err := newFollower(t, s).takeOver(t.Context(), "first")
	must(t, err)
	unaware := *w // as if the answer had been lost
	_, err = w.appendEntry(t.Context(), []byte("entry"))
	must(t, err)
	resolve := func(w *writer) error {
		for {
			err := w.resolve(t.Context(), entrySubject(w.entries), position{w.at.Sequence + 1, w.at.Head})
			if err == nil || errors.Is(err, core.ErrFenced) {
				return err
			}
		}
	}
	must(t, resolve(&unaware))
	_, err = newFollower(t, s).takeOver(t.Context(), "second")
	must(t, err)
	if resolve(w) == nil {
		t.Error("an entry that was never written passes for written")
	}
}

// The owner dies at each step of a commit that needs several batches.
func takeALargeCommitWhole(t *testing.T, s *stream) {
	const keys = 2 * batchMessages
	padded := func(word string) string { return word + strings.Repeat(".", 300) } // so that the intent has parts
	for _, c := range []struct {
		parts, records int // how many of each are written
		want           string
	}{{1, 0, "old"}, {keys, 0, "new"}, {keys, batchMessages, "new"}, {keys, keys, "new"}} {
		dying := newFollower(t, s)
		p, w := own(t, dying)
		must(t, errors.Join(p.Commit(setting(keys, []byte(padded("old")))), p.Close()))
		p, err := dying.open(dyingWriter(func(records []store.Record, count uint64) {
			messages := messagesOf(records)
			value, err := intent{messages, count, w.at.Head.logState}.encode()
			must(t, err)
			parts, unfinished := appendParts(nil, intentSubject, value, 0), w.at.Head
			unfinished.Unfinished = true
			must(t, w.appendAll(t.Context(), parts[:min(c.parts, len(parts))], unfinished))
			must(t, w.appendAll(t.Context(), messages[:c.records], w.at.Head))
		}))
		must(t, err)
		if err := p.Commit(setting(keys, []byte(padded("new")))); !errors.Is(errors.Join(err, p.Close()), core.ErrFenced) {
			t.Fatalf("got %v", err)
		}
		next, _ := own(t, newFollower(t, s))
		expectState(t, next, keys, padded(c.want))
	}
}

func mendAMissedDeletion(t *testing.T, s *stream) {
	laggard := newFollower(t, s)
	p, _ := own(t, laggard)
	must(t, errors.Join(p.Commit(setting(5, []byte("purged"))), p.Close()))
	p, w := own(t, newFollower(t, s))
	before := w.at.Sequence
	must(t, errors.Join(p.Commit(setting(5, nil)), p.Close()))
	for sequence := before + 1; sequence < w.at.Sequence; sequence++ {
		must(t, s.js.DeleteMsg(t.Context(), sequence)) // as its time to live would
	}
	// Any replica may answer, and each must have forgotten them.
	for forgotten := 0; forgotten < 50; forgotten++ {
		if messages, _, err := s.read(t.Context(), before); err != nil || len(messages) != 1 {
			forgotten = 0
		}
	}
	p, _ = own(t, laggard)
	expectState(t, p, 0, "")
}

func refuseANewerFormat(t *testing.T, s *stream) {
	p, _ := own(t, newFollower(t, s)) // so the stream has a leader
	must(t, p.Close())
	_, err := s.nc.Request(s.prefix+headSubject, fmt.Appendf(nil, `{"format": %d}`, formatVersion+1), time.Minute)
	must(t, err)
	if _, err := newFollower(t, s).takeOver(t.Context(), "term"); !errors.Is(err, errNewerFormat) {
		t.Fatalf("got %v", err)
	}
}

func refuseALossyStream(t *testing.T, s *stream) {
	for want, change := range map[string]func(*jetstream.StreamConfig){
		"fewer than three": func(c *jetstream.StreamConfig) { c.Replicas = 1 },
		"not kept on disk": func(c *jetstream.StreamConfig) { c.Storage = jetstream.MemoryStorage },
		"drops messages":   func(c *jetstream.StreamConfig) { c.MaxAge = time.Hour },
	} {
		c := s.js.CachedInfo().Config
		change(&c)
		if err := checkKeeping(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestValueThatIsReplacedWhileItIsReadIsNeverMixed(t *testing.T) {
	value := func(b byte) []byte { return bytes.Repeat([]byte{b}, 2*partBytes+1) }
	old, replacement := appendParts(nil, "v", value('o'), 0), appendParts(nil, "v", value('n'), 0)
	var a assembly
	var got [][]byte
	for _, m := range append([]message{old[0], old[2]}, replacement...) {
		name, part, err := splitSubject(m.Subject)
		must(t, err)
		if v, whole := a.add(name, part, m); whole {
			got = append(got, v)
		}
	}
	if len(got) != 1 || !bytes.Equal(got[0], value('n')) {
		t.Fatalf("it yielded %.10q", got)
	}
}
