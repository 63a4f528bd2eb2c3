package link

import (
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"time"

	"bridge/core"
)

const (
	maxCandidates = 10_000 // that wait for their turn
	maxLookups    = 100    // at a time

	// A lookup ends at the first lull after minLookupTime, since its answer waits behind the remote's other messages.
	minLookupTime = 5 * time.Second
	maxLookupTime = time.Minute
)

// reverseLinks are the remote's own links back to this broker. Left alone, the two
// would carry each message twice, and under MQTT 3.1.1 pass it round for ever. So:
//
//   - What a reverse link has brought is not sent back.
//   - What the link brings takes the reverse link's origin, so that it is not fetched back.
//   - What the reverse link sends by itself is not taken in. Sending wins, because it starts without a connection.
//
// A candidate is a reverse link if the remote retains its proof, which the link looks up by subscribing to it.
type reverseLinks struct {
	table   *table
	log     *slog.Logger
	known   map[string]*reverseLink // by origin
	lookups map[string]*lookup      // by proof
}

type reverseLink struct {
	Proof string `json:"proof"`
	Out   routes `json:"out"`

	trusted bool   // Out holds for the messages that arrive now
	coming  routes // takes the place of Out once the older messages have arrived
}

type lookup struct {
	origin string
	began  time.Time // zero until the remote has granted the subscription
}

func loadReverseLinks(t *table, log *slog.Logger) *reverseLinks {
	rs := &reverseLinks{table: t, log: log, known: map[string]*reverseLink{}, lookups: map[string]*lookup{}}
	for origin, stored := range t.under(keyReverse) {
		r := new(reverseLink)
		if json.Unmarshal([]byte(stored), r) == nil {
			rs.known[origin] = r
		}
	}
	return rs
}

// connected is for a new connection. A remote that has not kept our subscriptions may have changed anything meanwhile.
func (rs *reverseLinks) connected(c capabilities) {
	for _, l := range rs.lookups {
		l.began = time.Time{}
	}
	for origin, r := range rs.known {
		r.trusted = c.resumed
		switch {
		case !c.mayLinkBack:
			rs.forget(origin)
		case !c.resumed:
			rs.lookups[r.Proof] = &lookup{origin: origin}
		}
	}
	if !c.mayLinkBack {
		clear(rs.lookups)
	}
}

func (rs *reverseLinks) consider(c candidate) {
	if rs.known[c.origin] == nil {
		rs.lookups[c.proof] = &lookup{origin: c.origin}
	}
}

// topics returns the remote topics that must be subscribed to.
func (rs *reverseLinks) topics() (topics []core.Address) {
	for proof := range rs.lookups {
		topics = append(topics, core.TopicAddress(proof))
	}
	for _, r := range rs.known {
		if proof := core.TopicAddress(r.Proof); isAnnouncement(proof) {
			topics = append(topics, proof)
		}
	}
	return topics
}

// receive takes a message on one of those topics as the reverse link's word from here on.
func (rs *reverseLinks) receive(m *core.Message) {
	if l := rs.lookups[m.To.Name]; l != nil && len(m.Body) > 0 {
		delete(rs.lookups, m.To.Name)
		rs.admit(l.origin, m.To)
	}
	if !isAnnouncement(m.To) {
		return
	}
	for origin, r := range rs.known {
		if r.Proof != m.To.Name {
			continue
		}
		var a announcement
		if json.Unmarshal(m.Body, &a) != nil {
			rs.forget(origin)
			continue
		}
		r.trusted, r.coming = true, nil
		if out := a.Out.valid(); a.Whole || sameSides(out, r.Out) {
			r.Out = out
		} else {
			r.Out, r.coming = nil, out // the reverse link does not have the older messages that wait for us
		}
		rs.save(origin)
	}
}

func (rs *reverseLinks) admit(origin string, proof core.Address) {
	if rs.known[origin] != nil {
		return
	}
	rs.known[origin] = &reverseLink{Proof: proof.Name}
	rs.save(origin)
	if isAnnouncement(proof) {
		rs.log.Info("the remote has a link to this broker too", "client", origin)
	} else {
		rs.log.Warn("the remote has a bridge to this broker too; what both carry arrives more than once", "client", origin)
	}
}

// maintain ends the lookups that have found nothing. In a lull, the remote has handed over all that it had.
func (rs *reverseLinks) maintain(now time.Time, lull bool, granted map[core.Address]bool) {
	for proof, l := range rs.lookups {
		switch age := now.Sub(l.began); {
		case !granted[core.TopicAddress(proof)]:
		case l.began.IsZero():
			l.began = now
		case lull && age > minLookupTime, age > maxLookupTime:
			delete(rs.lookups, proof)
			rs.forget(l.origin)
		}
	}
	for origin, r := range rs.known {
		if lull && r.coming != nil {
			r.Out, r.coming = r.coming, nil
			rs.save(origin)
		}
	}
}

func (rs *reverseLinks) save(origin string) {
	stored, _ := json.Marshal(rs.known[origin]) // it holds only strings
	rs.table.put(keyReverse+origin, string(stored))
}

func (rs *reverseLinks) forget(origin string) {
	delete(rs.known, origin)
	rs.table.delete(keyReverse + origin)
}

// send reports whether a reverse link sends the remote topic there to here by itself.
func (rs *reverseLinks) send(there, here core.Address) bool {
	for _, r := range rs.known {
		if to, _, err := r.Out.translate(there); err == nil && r.trusted && to == here {
			return true
		}
	}
	return false
}

func (rs *reverseLinks) origins() []string { return slices.Sorted(maps.Keys(rs.known)) }

// origin returns the Origin of what the link brings. With no reverse link it is the
// same for all links to one remote, so that none sends back what another brought.
func (l *link) origin() string {
	if len(l.reverse.known) == 0 {
		return l.ownOrigin
	}
	return l.reverse.origins()[0]
}

// fromRemote reports whether a local message with that Origin came from the remote.
func (l *link) fromRemote(origin string) bool {
	return origin == l.ownOrigin || l.reverse.known[origin] != nil
}

// consider hands the link a candidate that has connected, from any goroutine.
func (l *link) consider(c candidate) {
	l.mu.Lock()
	if !l.webhook && c != l.asCandidate() && len(l.candidates) < maxCandidates {
		l.candidates[c] = true
	}
	l.mu.Unlock()
	select {
	case l.candidateArrived <- struct{}{}:
	default:
	}
}

// startLookups takes as many candidates as there is room for.
func (s *session) startLookups() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.candidates {
		if len(s.reverse.lookups) >= maxLookups {
			return
		}
		delete(s.candidates, c)
		if s.conn.mayLinkBack {
			s.reverse.consider(c)
		}
	}
}

// followReverseLinks brings the backlog and the status up to date, if the reverse links have changed.
func (s *session) followReverseLinks() {
	origins := s.reverse.origins()
	if slices.Equal(origins, s.reverseOrigins) {
		return
	}
	s.reverseOrigins = origins
	if _, err := s.openBacklog(); err != nil {
		s.end(err)
	}
	s.updateStatus(func(st *Status) { st.ReverseLinks = origins })
}
