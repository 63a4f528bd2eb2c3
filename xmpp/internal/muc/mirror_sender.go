package muc

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	backlogPrefix = "xmpp-room:"

	mirrorPrefetch = 64
	maxRefusals    = 3           // of one line, for a reason that may lie in the line
	lateAfter      = time.Minute // a line that has waited for longer says when it was published
)

// A sender carries a mirror's backlog into its room. It sends one line at a time, and acks it once the
// room has shown it. So a refusal costs no line its place, and a lost connection repeats at most one.
// The callers of all methods but those of an attachment hold Service.mu.
type sender struct {
	mirror  *mirror
	client  *core.Client // nil until open has worked
	backlog *core.Queue
	evicted atomic.Bool // an operator has deleted the backlog
	pause   time.Duration
	resume  time.Time // after a refusal

	mu         sync.Mutex  // never held while the client closes
	attachment *attachment // nil unless it is sending
	suppressor suppressor
	limiter    limiter
	admitted   []*outgoing // the latest, since neither of those two would admit a line again
}

// An attachment is the sender as a consumer of the backlog. sender.mu guards it.
type attachment struct {
	sender   *sender
	link     *peer.Peer
	client   *core.Client
	consumer *core.Consumer
	waiting  []*outgoing // the first is on its way
	sentAt   time.Time   // of the first
}

type outgoing struct {
	id       string
	text     string
	delivery *core.Delivery // nil for a report of skipped lines
	refusals int
}

// open makes the backlog and its subscription what the rule asks for.
func (s *sender) open() (err error) {
	m := s.mirror
	if s.evicted.Swap(false) {
		s.close()
	}
	if s.client == nil {
		if s.client, err = m.service.connect(m.jid.String(), func(error) { s.evicted.Store(true) }); err != nil {
			return err
		}
	}
	if s.backlog, _, err = s.client.OpenBacklog(backlogPrefix+m.jid.String(), core.BacklogOptions{Durable: true}); err != nil {
		return err
	}
	want := m.view.Load().subscription()
	want.Guarantee, want.NoWait = core.AtLeastOnce, true
	_, err = s.backlog.Subscribe(s.client, want, core.NoReplay)
	return err
}

// isOpen reports false if the backlog has been deleted, or could not be made.
func (s *sender) isOpen() bool {
	return s.backlog != nil && !s.evicted.Load() && s.mirror.service.broker.Queue(s.backlog.Name()) == s.backlog
}

func (s *sender) close() {
	s.stop()
	if s.client != nil {
		s.client.Close(nil)
	}
	s.client, s.backlog = nil, nil
}

// start begins to send, unless it does already or a refusal has paused it.
func (s *sender) start(link *peer.Peer) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attachment != nil || s.backlog == nil || time.Now().Before(s.resume) {
		return nil
	}
	a := &attachment{sender: s, link: link, client: s.client}
	options := core.ConsumerOptions{Encoder: a, Guarantee: core.AtLeastOnce, AckAll: true, Prefetch: mirrorPrefetch}
	if a.consumer, err = s.client.Attach(s.backlog, options); err == nil {
		s.attachment = a
	}
	return err
}

// stop gives back all that the room has not shown, so that purge and TTL reach it while it waits.
func (s *sender) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attachment != nil {
		s.attachment.consumer.Close()
		s.attachment = nil
	}
}

// Encode implements core.Encoder.
func (a *attachment) Encode(_ *core.Buffer, d *core.Delivery) error {
	s := a.sender
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attachment != a {
		return nil // the delivery has gone back with the consumer
	}
	line := a.lineForLocked(d.Message())
	if line == nil {
		a.client.Ack(d)
		a.client.Flush()
		return nil
	}
	line.delivery = d
	a.addLocked(line)
	return nil
}

// lineForLocked returns the line for m, or nil. The rate and the cooldown go by the time
// of publishing, so after an outage the room gets the lines that it would have got without one.
func (a *attachment) lineForLocked(m *core.Message) *outgoing {
	s, v := a.sender, a.sender.mirror.view.Load()
	id, at := strconv.FormatUint(m.ID, 10), max(m.Time, m.Due)
	if i := slices.IndexFunc(s.admitted, func(line *outgoing) bool { return line.id == id }); i >= 0 {
		return s.admitted[i]
	}
	text, shown := v.text(m)
	if !shown {
		return nil
	}
	heldBack, shown := s.suppressor.admits(v.RoomOptions, m.To.Name, text, at)
	a.reportSkippedLocked(at.Time())
	if !shown || !s.limiter.admits(v.MaxRate, at.Time()) {
		return nil
	}
	if !v.Formatted() { // all lines come under one nick
		text = m.To.Name + ": " + text
	}
	if !a.link.Fits(xmlstream.Text(text)) {
		text = a.link.Shortened(text, len(m.Body))
	}
	text = withHeldBack(text, heldBack)
	if time.Since(at.Time()) > lateAfter {
		text += at.Time().UTC().Format(" (published 2006-01-02 15:04:05 UTC)")
	}
	line := &outgoing{id: id, text: text}
	s.admitted = append(s.admitted[max(0, len(s.admitted)-2*mirrorPrefetch):], line)
	return line
}

func (a *attachment) reportSkippedLocked(at time.Time) {
	if report := a.sender.limiter.takeReport(at); report != "" {
		a.addLocked(&outgoing{id: "skipped", text: report})
	}
}

func (a *attachment) addLocked(line *outgoing) {
	a.waiting = append(a.waiting, line)
	if len(a.waiting) == 1 {
		a.sendFirstLocked()
	}
}

func (a *attachment) sendFirstLocked() {
	a.sentAt = time.Now()
	a.link.Send(a.sender.mirror.line(a.waiting[0].id, a.waiting[0].text))
}

// finishFirstLocked settles the line that was on its way, and sends the next.
func (a *attachment) finishFirstLocked(settle func(*core.Delivery)) {
	s, line := a.sender, a.waiting[0]
	a.waiting = slices.Delete(a.waiting, 0, 1)
	s.admitted = slices.DeleteFunc(s.admitted, func(other *outgoing) bool { return other == line })
	settle(line.delivery)
	a.client.Flush()
	if len(a.waiting) > 0 {
		a.sendFirstLocked()
	}
}

// tick reports skipped lines once no more follow.
func (s *sender) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.attachment; a != nil && len(a.waiting) == 0 {
		a.reportSkippedLocked(time.Now())
	}
}

// shown takes a line of ours that the room has sent back. Some rooms give it another id.
func (s *sender) shown(st *stanza.Stanza) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.attachment; a != nil && len(a.waiting) > 0 && (a.waiting[0].id == st.ID || a.waiting[0].text == st.Body()) {
		s.pause = 0
		a.finishFirstLocked(a.client.Ack)
	}
}

// refused takes an error from the room. Most reasons, such as a lost voice or a rate limit, are no fault of the line.
func (s *sender) refused(st *stanza.Stanza) {
	condition, temporary := st.Condition(), st.Child("error").Attr("type") == "wait"
	suspect := !temporary && (condition == stanza.NotAcceptable || condition == stanza.PolicyViolation || condition == stanza.BadRequest)
	s.retry(cmp.Or(string(condition), "an error"), suspect, func(a *attachment) bool { return a.waiting[0].id == st.ID })
}

// overtaken notes that the room has answered a ping from that time, and so has passed over any line sent before.
func (s *sender) overtaken(pingedAt time.Time) {
	s.retry("no answer", true, func(a *attachment) bool { return a.sentAt.Before(pingedAt) })
}

// retry pauses the sender, if the line on its way is the one that has failed. A line that keeps failing for a suspect reason is rejected.
func (s *sender) retry(why string, suspect bool, failed func(*attachment) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a := s.attachment
	if a == nil || len(a.waiting) == 0 || !failed(a) {
		return
	}
	line, log := a.waiting[0], s.mirror.service.Log
	if suspect {
		line.refusals++
	}
	if line.refusals >= maxRefusals {
		log.Warn("a mirrored room keeps refusing a line, which goes to the dead store", "room", s.mirror.jid, "reason", why)
		a.finishFirstLocked(func(d *core.Delivery) { a.client.RejectBecause(d, "the room refused the line: "+why) })
		return
	}
	s.pause = min(max(2*s.pause, firstRetry), longestRetry)
	s.resume = time.Now().Add(s.pause)
	log.Warn("a mirrored room refused a line, which waits", "room", s.mirror.jid, "reason", why, "retry_in", s.pause)
	a.consumer.Close()
	s.attachment = nil
}

// servesLocked reports whether jid is one of the service's own rooms, or one that it mirrors into.
func (s *Service) servesLocked(jid stanza.JID) bool {
	return s.mirrors[jid] != nil || jid.Domain == s.Domain.Domain && s.rooms[jid.Local] != nil
}

// closeUnusedBacklogsLocked ends the subscriptions of rooms that no rule names any more.
// A backlog that still holds messages stays, for the operator or for the rule's return.
func (s *Service) closeUnusedBacklogsLocked() {
	for _, q := range s.broker.Queues() {
		name, ours := strings.CutPrefix(q.Name(), backlogPrefix)
		if !ours {
			continue
		}
		if jid, err := stanza.ParseJID(name); err == nil && s.servesLocked(jid) {
			continue
		}
		client, err := s.connect(name, nil)
		if err != nil {
			return // the broker is stopping
		}
		for _, subscription := range q.Subscriptions() {
			q.Unsubscribe(client, subscription.Key)
		}
		client.Close(nil)
		if stats := q.Stats(); stats.Ready+stats.Delayed+stats.Unacked == 0 {
			q.Delete()
		}
	}
}

func init() {
	core.RegisterBacklogKind(core.BacklogKind{Prefix: backlogPrefix, InPrimary: true})
}
