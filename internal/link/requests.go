package link

import (
	"fmt"
	"math"
	"slices"
	"time"

	"bridge/core"
)

const (
	// requestID is the packet id of every request, for one is made at a time. No message has it.
	requestID = math.MaxUint16

	// maxHeadStart is how long a new subscription waits for the backlog to go out first.
	maxHeadStart = 5 * time.Second

	// A request that is refused is repeated after a second, and then after twice as long each time.
	maxRequestPause = 30 * time.Second
	maxLookupPause  = time.Hour
)

// subscriptions are the part of a session that makes requests of the remote.
type subscriptions struct {
	sources   routes
	granted   map[core.Address]bool // on this connection
	stored    map[core.Address]bool // on this one, or on an earlier one that the remote remembers
	enqueued  int64                 // what the backlog had taken when the session began
	stateSent bool
	request   *request // the one that is being made
}

// A request is anything that the link sends and the remote answers, other than a message from the backlog.
type request struct {
	kind requestKind
	subscription
	filter core.Address // of a mapping's subscription, with no share group
	sent   time.Time
}

type requestKind uint8

const (
	subscribeMapping requestKind = iota
	subscribeLookup
	unsubscribe
	publishState
)

// A requestKey names what is postponed together. All lookups share one, since a remote refuses all or none.
type requestKey struct {
	kind requestKind
	from core.Address
}

func (r *request) key() requestKey {
	if r.kind == subscribeMapping {
		return requestKey{r.kind, r.from}
	}
	return requestKey{kind: r.kind}
}

type postponement struct {
	pause time.Duration
	until time.Time
}

func (s *session) loadSubscriptions() {
	s.sources, s.granted, s.stored = s.in.sources(), map[core.Address]bool{}, map[core.Address]bool{}
	s.enqueued = s.local.backlog.Stats().Enqueued
	for name := range s.table.under(keySource) {
		var from core.Address
		if from.UnmarshalText([]byte(name)) == nil && s.outlivesConnection(from) {
			s.stored[from] = true
		} else {
			s.table.delete(keySource + name)
		}
	}
}

func (s *session) outlivesConnection(from core.Address) bool {
	return !s.queueing || hasRemoteBacklog(from)
}

// chooseRequest finds the next thing to ask of the remote. The link is up once there is nothing left.
func (s *session) chooseRequest(now time.Time) {
	if s.request != nil {
		return
	}
	wanted, later := s.wantedRequests(now)
	for _, r := range wanted {
		if p := s.postponed[r.key()]; p == nil || !now.Before(p.until) {
			s.request = r
			return
		}
	}
	if !s.up && !later {
		s.up = true
		s.log.Info("link is up", "url", s.url, "protocol", s.conn.protocol, "client_id", s.clientID)
	}
}

// wantedRequests also reports whether a subscription that the remote does not have must wait.
func (s *session) wantedRequests(now time.Time) (wanted []*request, later bool) {
	needed := s.reverse.topics()
	for _, from := range needed {
		if !s.granted[from] {
			wanted = append(wanted, &request{kind: subscribeLookup, subscription: subscription{from: from, qos: s.conn.maxQoS, refresh: true}})
		}
	}
	for _, r := range s.sources {
		from := r.source()
		needed = append(needed, from)
		switch {
		case s.granted[from]:
		case s.conn.resumed && s.stored[from] && s.catchingUp:
			// It is repeated after that, to fetch the retained messages. Besides, the remote's word
			// that it kept the session is no proof: a login whose answer we missed may have made a new one.
		case !s.stored[from] && s.backlogGoesFirst(r, now):
			later = true
		default:
			sub := subscription{from: from, qos: min(r.qos, s.conn.maxQoS)}
			wanted = append(wanted, &request{kind: subscribeMapping, subscription: sub, filter: r.From})
		}
	}
	for from := range s.stored {
		if !slices.Contains(needed, from) {
			wanted = append(wanted, &request{kind: unsubscribe, subscription: subscription{from: from}})
		}
	}
	if s.StateTopic != "" && !s.stateSent && !later {
		wanted = append(wanted, &request{kind: publishState})
	}
	return wanted, later
}

// backlogGoesFirst reports whether the remote's old retained messages could undo what waits to clear or change them.
func (s *session) backlogGoesFirst(in route, now time.Time) bool {
	overlaps := slices.ContainsFunc(s.out, func(out route) bool { return out.retain && overlap(out.To, in.From) })
	if !overlaps || s.queueing && !s.conn.mayLinkBack || s.retries.holds.active() || now.Sub(s.began) > maxHeadStart {
		return false
	}
	stats := s.local.backlog.Stats()
	return stats.Enqueued-stats.Ready-stats.Unacked < s.enqueued
}

func (s *session) sendRequest(now time.Time) {
	r := s.request
	var written []byte
	var err error
	switch r.kind {
	case subscribeMapping:
		r.refresh = s.expectReplay(r.filter, now) <= maxRefresh || !s.stored[r.from]
		written, err = s.conn.subscribe(requestID, r.subscription)
	case subscribeLookup:
		written, err = s.conn.subscribe(requestID, r.subscription)
	case unsubscribe:
		// It is asked only once, for a remote that has forgotten the subscription may close the connection.
		s.table.delete(keySource + r.from.String())
		delete(s.stored, r.from)
		delete(s.granted, r.from)
		written = s.conn.unsubscribe(requestID, r.from)
	case publishState:
		written, err = s.stateFrame(stateUp)
	}
	r.sent, s.waitingSince, s.overtaken = now, now, false
	if err != nil {
		s.answerRequest(frame{refusal: &refusal{invalid, err.Error()}}, now)
		return
	}
	s.local.write(written)
	if r.kind == publishState && s.conn.maxQoS == 0 {
		s.answerRequest(frame{}, now)
	}
}

func (s *session) stateFrame(state string) ([]byte, error) {
	m := &core.Message{To: core.TopicAddress(s.StateTopic), Body: []byte(state), Retain: true}
	return s.conn.publish(requestID, m, s.conn.maxQoS)
}

func (s *session) answerRequest(answer frame, now time.Time) {
	r := s.request
	if r == nil || r.sent.IsZero() {
		return
	}
	s.request = nil
	switch {
	case r.kind == unsubscribe:
	case answer.refusal != nil && r.kind == subscribeLookup:
		s.log.Debug("cannot ask the remote about its own links", "error", s.postpone(r, answer.refusal, now))
	case answer.refusal != nil:
		err := s.postpone(r, answer.refusal, now)
		s.report("the remote refused a request", err)
		if s.queueing { // a refusal ends a STOMP connection, or the link's AMQP channel
			s.end(err)
			return
		}
	case r.kind == publishState:
		delete(s.postponed, r.key())
		s.stateSent = true
	default:
		delete(s.postponed, r.key())
		s.subscribed(r, answer.qos0, now)
	}
	s.chooseRequest(now)
	s.showState(now, waiting(s.local.backlog.Stats()) == 0)
	s.wake.Reset(0) // this may have been called on the way to the wait
}

func (s *session) subscribed(r *request, qos0 bool, now time.Time) {
	if !s.stored[r.from] && s.outlivesConnection(r.from) {
		s.table.put(keySource+r.from.String(), "")
	}
	s.granted[r.from], s.stored[r.from], s.lastArrival = true, true, now
	if r.kind != subscribeMapping {
		return
	}
	s.table.put(keySession, "kept")
	s.replays.extend(now)
	if qos0 && r.qos > 0 || s.conn.maxQoS == 0 {
		s.log.Warn("the remote grants only QoS 0, so it keeps nothing for the link in an outage", "filter", r.from.Name)
	}
}

// postpone lets the rest of the link go on without r, and returns the refusal in an operator's words.
func (s *session) postpone(r *request, no *refusal, now time.Time) error {
	if r.kind == unsubscribe {
		return no
	}
	p := s.postponed[r.key()]
	if p == nil {
		p = &postponement{pause: time.Second / 2}
		s.postponed[r.key()] = p
	}
	longest := maxRequestPause
	if r.kind == subscribeLookup {
		longest = maxLookupPause
	}
	p.pause = min(2*p.pause, longest)
	p.until = now.Add(p.pause)
	if r.kind == publishState {
		return fmt.Errorf("the remote refused the state topic %.100q: %w", s.StateTopic, no)
	}
	return fmt.Errorf("the remote refused the subscription to %.100q: %w", r.from, no)
}

// refusesRequests reports whether the link lacks something that its configuration asks for.
func (s *session) refusesRequests() bool {
	for key := range s.postponed {
		if key.kind != subscribeLookup {
			return true
		}
	}
	return false
}

// subscribedTo reports whether the remote will send us what is published on topic from now on.
func (s *session) subscribedTo(topic core.Address) bool {
	return slices.ContainsFunc(s.sources, func(r route) bool {
		_, matches := routes{r}.find(topic)
		return matches && r.group == "" && s.stored[r.From]
	})
}
