// Package adhoc lets people operate queues from their clients, with the ad-hoc commands of XEP-0050.
// Each command is one form, so nothing is kept between its two requests.
package adhoc

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"bridge/core"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/host"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

// Space is the namespace of commands, and the node under which they are listed.
const Space = "http://jabber.org/protocol/commands"

// maxRunning bounds the commands that run at once.
const maxRunning = 32

// A Service runs the commands. It answers at any address that hands it a stanza.
type Service struct {
	broker *core.Broker
	log    *slog.Logger
	ctx    context.Context
	stop   context.CancelCauseFunc

	mu      sync.Mutex // keeps a command from starting while Close waits
	count   int
	running sync.WaitGroup
}

// New returns the commands of a broker.
func New(b *core.Broker, log *slog.Logger) *Service {
	s := &Service{broker: b, log: log}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	return s
}

// Extend offers the commands at the built-in server's own domain.
func (s *Service) Extend(h *host.Host) {
	request := func(p *peer.Peer, to stanza.JID, st *stanza.Stanza) error {
		if to != h.Domain || !Asks(st) {
			return stanza.ErrUnhandled
		}
		return s.Handle(p, st)
	}
	h.Extend(host.Extension{Server: host.Discovery{Features: []string{Space}}, Request: request})
}

// Close ends the commands that are running, and waits for them.
func (s *Service) Close() {
	s.mu.Lock()
	s.stop(core.ErrStopping)
	s.mu.Unlock()
	s.running.Wait()
}

// Asks reports whether a stanza is for Handle: a command, or discovery of the commands.
func Asks(st *stanza.Stanza) bool {
	node := st.First().Attr("node")
	return st.Asks(Space, "command") ||
		st.Asks(stanza.ItemsSpace, "query") && node == Space ||
		st.Asks(stanza.InfoSpace, "query") && (node == Space || commandAt(node) != nil)
}

func commandAt(node string) *command {
	if i := slices.IndexFunc(commands, func(c command) bool { return c.node == node }); i >= 0 {
		return &commands[i]
	}
	return nil
}

// Handle answers a stanza for which Asks holds.
func (s *Service) Handle(p *peer.Peer, st *stanza.Stanza) error {
	node := st.First().Attr("node")
	c := commandAt(node)
	switch {
	case st.First().Space == stanza.ItemsSpace:
		return s.list(p, st)
	case st.First().Space == stanza.InfoSpace && c == nil:
		return p.Reply(st, stanza.Info{Node: node, Category: "automation", Type: "command-list", Name: "Queues"}.XML())
	case st.First().Space == stanza.InfoSpace:
		info := stanza.Info{Node: node, Category: "automation", Type: "command-node", Name: c.name, Features: []string{Space, "jabber:x:data"}}
		return p.Reply(st, info.XML())
	case c == nil:
		return stanza.Errorf(stanza.ItemNotFound, "there is no command %.80q", node)
	case st.Type != "set":
		return stanza.Errorf(stanza.BadRequest, "a command has the type set")
	}
	return s.execute(p, st, c)
}

// list answers with the commands that p may run on some queue.
func (s *Service) list(p *peer.Peer, st *stanza.Stanza) error {
	var items xmlstream.XML
	for _, c := range commands {
		if len(s.queuesFor(p, &c, 1)) > 0 || s.authorize(p, &c, "*") == nil {
			items += xmlstream.Format("<item jid='%s' node='%s' name='%s'/>", st.To, c.node, c.name)
		}
	}
	return p.Reply(st, "<query xmlns='"+stanza.ItemsSpace+"' node='"+Space+"'>"+items+"</query>")
}

func (s *Service) execute(p *peer.Peer, st *stanza.Stanza, c *command) error {
	request := st.First()
	session := cmp.Or(request.Attr("sessionid"), rand.Text())
	answer := func(status string, content xmlstream.XML) xmlstream.XML {
		return xmlstream.Format("<command xmlns='"+Space+"' node='%s' sessionid='%s' status='%s'>%s</command>", c.node, session, status, content)
	}
	form, action := stanza.Submitted(request), cmp.Or(request.Attr("action"), "execute")
	switch {
	case action == "cancel" || request.Find("jabber:x:data", "x").Attr("type") == "cancel":
		return p.Reply(st, answer("canceled", ""))
	case action == "prev":
		return badRequest("bad-action", "the command has only one step")
	case action != "execute" && action != "complete" && action != "next":
		return badRequest("malformed-action", fmt.Sprintf("there is no action %.40q", action))
	case form == nil:
		return p.Reply(st, answer("executing", "<actions execute='complete'><complete/></actions>"+s.form(p, c)))
	}
	if err := c.check(form); err != nil {
		return badRequest("bad-payload", err.Error())
	}
	p.Client.Wait() // what p has published counts
	p.Client.Flush()
	envelope := st.Envelope()
	return s.start(func() {
		if result, err := s.run(p, c, form); err != nil {
			p.Send(envelope.Refusal(err))
		} else {
			p.Send(envelope.Result(answer("completed", result)))
		}
	})
}

func badRequest(condition xmlstream.XML, text string) error {
	return &stanza.Error{Condition: stanza.BadRequest, Text: text, Detail: "<" + condition + " xmlns='" + Space + "'/>"}
}

// start runs a command in the background, since one goroutine reads for all who are behind a component.
func (s *Service) start(run func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	if s.count == maxRunning {
		return stanza.Errorf(stanza.ResourceConstraint, "%d commands are running; try again later", maxRunning)
	}
	s.count++
	s.running.Go(func() {
		run()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.count--
	})
	return nil
}

// run carries out a command, and records one that changes something, even if it is refused.
func (s *Service) run(p *peer.Peer, c *command, form map[string]string) (result xmlstream.XML, err error) {
	queue := form[queueField]
	if err = s.authorize(p, c, queue); err == nil {
		result, err = c.run(s.ctx, s.broker, p.User, form)
	}
	if c.audit == "" {
		return result, err
	}
	level := slog.LevelInfo
	attrs := []slog.Attr{
		slog.String("action", c.audit), slog.String("user", p.User.Name), slog.String("remote", p.Remote),
		slog.String("target", fmt.Sprintf("%.1024s", queue)), slog.String("jid", p.JID.String()),
	}
	if err != nil {
		level, attrs = slog.LevelWarn, append(attrs, slog.String("error", err.Error()))
	}
	s.log.LogAttrs(s.ctx, level, "audit", attrs...)
	return result, err
}

// authorize reports why p may not run a command on a queue.
func (s *Service) authorize(p *peer.Peer, c *command, queue string) (err error) {
	for _, action := range slices.Backward(c.actions) {
		if err = s.broker.Authorize(p.User, action, core.QueueAddress(queue)); err == nil {
			return nil
		}
	}
	return err
}
