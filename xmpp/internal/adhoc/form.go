package adhoc

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/xmlstream"
	"bridge/xmpp/internal/peer"
	"bridge/xmpp/internal/stanza"
)

const (
	formType   = "urn:bridge:commands"
	queueField = "queue"

	// With more queues than this, the name is typed rather than picked.
	maxChoices = 100

	// noQueue is the choice that a form starts with, and no queue's name. Profanity shows no list that has no value.
	noQueue = "#"
)

func (s *Service) form(p *peer.Peer, c *command) xmlstream.XML {
	queue := stanza.Field{Name: queueField, Type: "text-single", Label: "Queue", Required: true}
	queues := s.queuesFor(p, c, maxChoices+1)
	slices.SortFunc(queues, func(a, b operator.QueueInfo) int { return cmp.Compare(a.Name, b.Name) })
	picked := queue
	picked.Type, picked.Value, picked.Options = "list-single", noQueue, []stanza.Option{{Label: "Choose one", Value: noQueue}}
	for _, q := range queues {
		picked.Options = append(picked.Options, stanza.Option{Label: fmt.Sprintf("%s (%d)", q.Name, q.Ready+q.Delayed), Value: q.Name})
	}
	if form := stanza.Form("form", formType, append([]stanza.Field{picked}, c.fields...)...); len(queues) > 0 && len(queues) <= maxChoices && p.Fits(form) {
		return form
	}
	return stanza.Form("form", formType, append([]stanza.Field{queue}, c.fields...)...)
}

// queuesFor returns up to so many of the queues on which p may run a command.
func (s *Service) queuesFor(p *peer.Peer, c *command, most int) (queues []operator.QueueInfo) {
	all, _ := s.broker.Operator().List("") // those of a partition that is down can still be typed
	for q := range all {
		// The name of a temporary queue is its secret.
		if !core.QueueAddress(q.Name).IsTemporary() && s.authorize(p, c, q.Name) == nil {
			queues = append(queues, q)
		}
		if len(queues) == most {
			break
		}
	}
	return queues
}

// check refuses a field that the command does not have, since a purge whose selector is misspelt would take everything.
func (c *command) check(form map[string]string) error {
	if form[queueField] == "" || form[queueField] == noQueue {
		return errors.New("name a queue")
	}
	for name, value := range form {
		i := slices.IndexFunc(c.fields, func(f stanza.Field) bool { return f.Name == name })
		_, isFlag := stanza.ParseFlag(value)
		switch {
		case name == queueField:
		case i < 0:
			return fmt.Errorf("the form has no field %.40q", name)
		case c.fields[i].Type == "boolean" && value != "" && !isFlag:
			return fmt.Errorf("%s must be true or false, not %.40q", name, value)
		}
	}
	return nil
}
