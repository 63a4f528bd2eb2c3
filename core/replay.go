package core

import (
	"slices"

	"bridge/internal/wire"
)

// A replay gives a new subscription its retained messages.
type replay struct {
	broker  *Broker
	to      receiver
	plan    plan
	errands *errands
}

// retainedFor returns the retained messages under a filter that a user may see. retained.mu is held.
func (b *Broker) retainedFor(filter string, user Identity, trusted bool) []entry {
	rules := b.rules.Load()
	return b.retained.matching(filter, func(topic string) bool {
		return trusted || rules.allows(user, ActionSubscribe, TopicAddress(topic))
	})
}

// overfull reports whether so many messages are lost. A replay may overfill a buffer once, but not again and again.
func (r *replay) overfull(messages int) bool {
	k := r.to.consumer
	if k == nil || !k.buffer.overfull() {
		return false
	}
	k.lose(int64(messages))
	return true
}

// run is all of a replay in the hub. retained.mu is held for reading.
func (r *replay) run() {
	b, s := r.broker, r.to.subs[0]
	entries := b.retainedFor(s.Filter, s.Identity, s.Trusted)
	if r.overfull(len(entries)) {
		return
	}
	for en, err := range b.loaded(entries) {
		if err != nil {
			b.log.Error("cannot read a retained message", "error", err)
		} else {
			r.give(en)
		}
	}
}

// give replays an entry that has its message.
func (r *replay) give(en entry) {
	b, s := r.broker, r.to.subs[0]
	if !s.selects(en.msg) {
		return
	}
	want := marks(min(s.Guarantee, en.marks.guarantee())) | markReplayed
	if r.to.queue == nil {
		if en.marks = want | en.marks&markStored; en.marks.has(markStored) {
			en.msg = nil // the writer loads it again, so that a large replay takes no memory while it waits
		}
		r.to.consumer.push(en, r.errands)
		return
	}
	m := en.msg.Copy()
	m.Deadline = en.deadline
	tx := Tx{visible: true, sends: []send{{message: m, queue: r.to.queue, marks: want, rule: b.rules.Load().topicRule(m.To.Name)}}}
	if r.plan.commit(b, &tx, bestEffort, r.errands) != nil {
		b.losses.countDropped(Overflowed, 1)
	}
	b.pace(b.tasks.ctx)
}

// A watch holds the topics on which a retained message has come live since a subscription was made.
// What the hub has of them is no newer, or else that will follow. retained.mu guards it.
type watch struct{ topics map[string]bool }

// touch tells the watches of a live retained message. r.mu is held.
func (r *retained) touch(topic string) {
	for _, w := range r.watches {
		w.topics[topic] = true
	}
}

func (r *retained) endWatch(w *watch) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watches = slices.DeleteFunc(r.watches, func(other *watch) bool { return other == w })
}

// A replayRequest asks the hub for the next page of a replay.
type replayRequest struct {
	ID       uint64
	Filter   string // for the first page only
	User     string
	Identity Identity
	Trusted  bool
}

// fetch is run for the other partitions.
func (r *replay) fetch(c *Client, w *watch) error {
	b, s := r.broker, r.to.subs[0]
	t, err := b.mesh.reach(c.ctx, hub)
	if err != nil {
		return err
	}
	request := replayRequest{b.nextID(), s.Filter, s.Name, s.Identity, s.Trusted}
	for lost, first := false, true; ; request.Filter, first = "", false {
		p, err := replaying.over(t, request)
		if err != nil {
			return err
		}
		messages := p.messages()
		if first || lost {
			lost = r.overfull(len(messages))
		}
		if k := r.to.consumer; p.More && r.to.queue == nil && !lost {
			k.addBuffer() // which can spool what memory would not hold
			r.to.queue = k.currentQueue()
		}
		b.retained.mu.RLock()
		for _, m := range messages {
			if !lost && !w.topics[m.To.Name] {
				r.give(entry{id: m.ID, deadline: m.Deadline, msg: m, size: m.cost, marks: marks(m.Guarantee)})
			}
		}
		b.retained.mu.RUnlock()
		if !p.More {
			return nil
		}
	}
}

func (b *Broker) replayPage(from caller, request replayRequest) (page, error) {
	t := from.trunk
	t.mu.Lock()
	left := t.replays[request.ID]
	delete(t.replays, request.ID)
	t.mu.Unlock()
	if request.Filter != "" {
		b.retained.mu.RLock()
		left = b.retainedFor(request.Filter, request.Identity.named(request.User), request.Trusted)
		b.retained.mu.RUnlock()
	}
	var w wire.Writer
	for len(left) > 0 && len(w.B) < pageBytes {
		run := left[:runLength(left)]
		for en, err := range b.loaded(run) {
			if err != nil {
				b.log.Error("cannot read a retained message", "error", err)
				continue
			}
			m := en.msg.Copy()
			m.ID, m.Deadline = en.id, en.deadline
			writePublished(&w, m)
		}
		left = left[len(run):]
	}
	if len(left) > 0 {
		t.mu.Lock()
		t.replays[request.ID] = left
		t.mu.Unlock()
	}
	return page{Messages: w.B, More: len(left) > 0}, nil
}
