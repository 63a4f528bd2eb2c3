package link

import (
	"context"
	"fmt"
	"slices"
	"time"

	"bridge/core"
)

const (
	pollEvery        = 10 * time.Millisecond
	resubscribeEvery = 30 * time.Second // after the remote has refused
	// longestHeadStart is how long a new subscription waits for the backlog to go out first.
	longestHeadStart = 30 * time.Second
)

// subscribeAll makes the remote's subscriptions what the plan asks for, and reports whether it could.
func (s *session) subscribeAll() (complete bool) {
	s.subscribing.Store(true)
	wanted := s.in.sources()
	if len(wanted) > 0 {
		wanted = append(s.twins.declarations(), wanted...)
	}
	complete = true
	for _, from := range wanted {
		if err := s.subscribe(from); err != nil {
			s.reportRefusal(from, err)
			complete = false
		}
	}
	for name := range s.memory.under(keySource) {
		var from core.Address
		if from.UnmarshalText([]byte(name)) == nil && !slices.Contains(wanted, from) && s.ctx.Err() == nil {
			// It is asked only once, for a remote that has forgotten it may close the connection.
			s.memory.table.Delete(keySource + name)
			s.asked.Delete(from)
			_ = s.ask(from, s.conn.unsubscribe)
		}
	}
	s.subscribing.Store(s.ctx.Err() != nil || !complete && s.stomp)
	return complete
}

func (s *session) subscribe(from core.Address) error {
	key := keySource + from.String()
	_, known := s.memory.table.Get(key)
	if _, asked := s.asked.Load(from); asked || known && s.renewsLater() {
		return nil
	}
	if !known {
		s.prepareForReplay(from)
	}
	s.asked.Store(from, true)
	if err := s.ask(from, s.conn.subscribe); err != nil {
		s.asked.Delete(from)
		return err
	}
	s.memory.put(key, "")
	return nil
}

// renewsLater reports whether repeating a subscription would replay its retained
// messages, as under MQTT 3.1.1, while the remote has kept others for us.
func (s *session) renewsLater() bool { return s.conn.resumed && !s.conn.headers }

// renew repeats the subscriptions that the remote should have. Its word that it
// kept the session is no proof: an attempt whose answer we missed may have made a new one.
func (s *session) renew() {
	for _, from := range append(s.twins.declarations(), s.in.sources()...) {
		if _, asked := s.asked.LoadOrStore(from, true); asked {
			continue
		}
		s.prepareForReplay(from)
		if err := s.ask(from, s.conn.subscribe); err != nil {
			s.reportRefusal(from, err)
		}
	}
}

func (s *session) reportRefusal(from core.Address, err error) {
	if s.ctx.Err() == nil {
		s.report("the remote refused a subscription", fmt.Errorf("the remote refused the subscription to %.100q: %w", from, err))
	}
}

// prepareForReplay readies the session for the retained messages that a subscription fetches.
func (s *session) prepareForReplay(from core.Address) {
	if s.conn.retains && slices.ContainsFunc(s.out, func(r route) bool { return overlap(r.To, from) }) {
		s.awaitBacklog()
	}
	if s.conn.headers {
		return // the replay is the first, and our own messages in it bear our stamp
	}
	s.inbound.Lock()
	defer s.inbound.Unlock()
	for topic, digest := range s.memory.under(keyRetained) {
		if !from.Queue && core.MatchFilter(from.Name, topic) {
			s.replays[topic] = digest
		}
	}
}

// awaitBacklog lets what now waits go out, or the remote's old retained messages would undo what was cleared here.
func (s *session) awaitBacklog() {
	ctx, cancel := context.WithTimeout(s.ctx, longestHeadStart)
	defer cancel()
	for goal := s.backlog.Stats().Enqueued; ; {
		if departed(s.backlog.Stats()) >= goal || !sleep(ctx, pollEvery) {
			return
		}
	}
}

// isReplay reports whether m only repeats a retained message that has crossed before. It needs s.inbound.
func (s *session) isReplay(m *core.Message) bool {
	digest, due := s.replays[m.To.Name]
	if !due || !m.Retain {
		return false
	}
	delete(s.replays, m.To.Name)
	return digest == retainedDigest(m)
}

// subscribedTo reports whether the remote will send us what is published on topic from now on.
func (s *session) subscribedTo(topic core.Address) bool {
	return slices.ContainsFunc(s.in, func(r route) bool {
		if _, matches := (routes{r}).find(topic); !matches {
			return false
		}
		_, asked := s.asked.Load(r.From)
		_, known := s.memory.table.Get(keySource + r.From.String())
		return asked || known
	})
}

// ask sends a request about a subscription and waits for the answer.
func (s *session) ask(about core.Address, frame func(uint16, core.Address) []byte) error {
	answer := make(chan *refusal, 1)
	id := s.flight.add(request{answer: answer})
	request := frame(id, about)
	if request == nil {
		s.flight.take(id)
		return nil
	}
	s.client.Send(request)
	select {
	case no := <-answer:
		if no != nil {
			return no
		}
		return nil
	case <-s.ctx.Done():
		return context.Cause(s.ctx)
	}
}
