package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/config"
	"bridge/internal/link"
	"bridge/internal/selector"
	"bridge/mapping"
)

// A sample is the message that explain is asked about, if it is.
type sample struct {
	cmd     *cobra.Command
	body    string
	headers []string
}

func sampleFlags(cmd *cobra.Command) *sample {
	s := &sample{cmd: cmd}
	cmd.Flags().StringVar(&s.body, "body", "", "show what each route, room and link would do with the message `TEXT`, and send nothing")
	cmd.Flags().StringArrayVarP(&s.headers, "header", "H", nil, "give that message the header `NAME=VALUE`; may be repeated")
	return s
}

// explain returns what would become of the sample at an address, or nil if none was given.
func (s *sample) explain(c *config.Config, to core.Address) ([]fact, error) {
	if !s.cmd.Flags().Changed("body") && len(s.headers) == 0 {
		return nil, nil
	}
	if err := to.Check(); err != nil {
		return nil, usagef("a message needs an address that it can be sent to: %v", err)
	}
	headers, err := parseHeaders(s.headers)
	if err != nil {
		return nil, err
	}
	m, err := api.NewMessage(to, headers)
	if err != nil {
		return nil, usageError{err}
	}
	m.Body, m.Time = []byte(s.body), core.Now()
	return explainMessage(c, m)
}

func explainMessage(c *config.Config, m *core.Message) (facts []fact, err error) {
	steps, stops, refusal := c.TraceRoutes(m)
	if refusal != nil {
		return []fact{{Name: "publish", Value: "is refused: " + refusal.Error()}}, nil //nolint:nilerr // that is the answer
	}
	for _, step := range steps {
		facts = append(facts, fact{"route from " + step.At.String(), routeAction(step), step.Route.Source})
	}
	for _, stop := range stops {
		if stop.Moved {
			continue
		}
		there := stop.Message.CopyFor(stop.Address)
		facts = append(facts, roomFacts(c, there)...)
		for i, l := range c.LinkConfigs() {
			traces, err := l.Trace(there)
			if err != nil {
				return nil, err
			}
			for _, t := range traces {
				facts = append(facts, fact{"link " + l.Name, linkAction(t), c.MappingSource(i, t.Mapping)})
			}
		}
	}
	if facts == nil {
		facts = []fact{{Name: "nothing", Value: "no route, room or link takes it"}}
	}
	return facts, nil
}

const (
	notSelected = "skips it: the selector does not match"
	noOutput    = "skips it: the format gives nothing"
)

func unformatted(why error) string { return " unformatted, because the format fails: " + why.Error() }

// quotedText keeps the quotes in a text as they are, since most texts here are JSON.
func quotedText[T string | []byte](text T) string { return `"` + string(text) + `"` }

func routeAction(step core.RouteStep) string {
	switch {
	case !step.Selected:
		return notSelected
	case step.Message == nil:
		return noOutput
	}
	verb, body := "copies", "it"
	if step.Route.Move {
		verb = "moves"
	}
	if step.Route.Format != "" && step.FormatErr == nil {
		body = quotedText(step.Message.Body)
	}
	var to []string
	for _, a := range step.To {
		to = append(to, a.String())
	}
	action := fmt.Sprintf("%s %s to %s", verb, body, strings.Join(to, ", "))
	if step.FormatErr != nil {
		action += unformatted(step.FormatErr)
	}
	return action
}

func roomFacts(c *config.Config, m *core.Message) (facts []fact) {
	if m.To.Queue {
		return nil
	}
	for _, room := range c.RoomsOf(m.To.Name) {
		facts = append(facts, fact{"room " + room.Name, roomAction(room, m), room.Source})
	}
	return facts
}

func roomAction(room mapping.Room, m *core.Message) string {
	if selects, err := selector.Parse(room.Selector); err == nil && !selects(m) { // the configuration has been checked
		return notSelected
	}
	var note string
	line, shown := mapping.Line(room.Format, m, func(err error) { note = unformatted(err) })
	if !shown {
		return noOutput
	}
	if room.OnChange {
		note += ", unless the topic's last line was the same"
	}
	if room.Cooldown > 0 {
		note += ", at most once in " + config.FormatDuration(room.Cooldown)
	}
	return "shows " + quotedText(line) + note
}

func linkAction(t link.Trace) string {
	switch {
	case !t.Selected:
		return notSelected
	case t.Err != nil:
		return "dead-stores it: " + t.Err.Error()
	case t.Message == nil:
		return noOutput
	}
	return fmt.Sprintf("sends %s to %s", quotedText(t.Message.Body), t.To)
}
