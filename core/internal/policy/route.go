package policy

import (
	"fmt"
	"slices"
	"strings"

	"bridge/core/internal/fault"
	"bridge/core/internal/message"
	"bridge/core/internal/topictree"
)

// A Route copies what is sent to one address to others, in the same commit.
type Route struct {
	From     message.Address   // a queue glob or a topic filter
	To       []message.Address // a topic may repeat the wildcards of From
	Selector string
	Format   string
	Move     bool   // From keeps nothing of what the route takes
	Source   string // where the route was written
}

// A Selector reports whether a message is wanted.
type Selector func(*message.Message) bool

// A Format returns a copy of a message with a new body, or nil if it has nothing to say about it.
type Format func(*message.Message) (*message.Message, error)

// Parsers compile the two languages of a route, which the core does not know.
type Parsers struct {
	Selector func(string) (Selector, error)
	Format   func(string) (Format, error)
}

// A CompiledRoute is ready to run.
type CompiledRoute struct {
	Route
	selects Selector // nil if it has none
	format  Format   // likewise
}

func (r Route) compile(parse Parsers) (CompiledRoute, []error) {
	compiled := CompiledRoute{Route: r}
	faults := []error{message.CheckPattern(r.From)}
	if len(r.To) == 0 {
		faults = append(faults, fmt.Errorf("%w route from %s: it leads nowhere", fault.ErrInvalid, r.From))
	}
	for _, to := range r.To {
		faults = append(faults, CheckTarget(r.From, to))
	}
	var selectorErr, formatErr error
	if r.Selector != "" {
		compiled.selects, selectorErr = parse.Selector(r.Selector)
	}
	if r.Format != "" {
		compiled.format, formatErr = parse.Format(r.Format)
	}
	return compiled, append(faults, selectorErr, formatErr)
}

// CheckTarget reports why a route from one address cannot lead to the other.
func CheckTarget(from, to message.Address) error {
	if to.Queue || !message.HasWildcard(to.Name) {
		return to.Check()
	}
	if err := message.CheckRename(from, to); err != nil {
		return fmt.Errorf("%w route: %w", fault.ErrInvalid, err)
	}
	if err := message.CheckFilter(to.Name); err != nil {
		return err
	}
	return message.TopicAddress(strings.NewReplacer("+", "x", "#", "x").Replace(to.Name)).Check()
}

// A Stop is an address that a message reaches, and the message as it is there.
type Stop struct {
	Address message.Address
	Message *message.Message
	Moved   bool // a route has taken it away
}

// A Step is what one route does with a message.
type Step struct {
	Route     *Route
	At        message.Address
	Selected  bool
	Message   *message.Message // what goes on; nil if it is not selected, or if the format gives nothing
	FormatErr error            // the message goes on with its own body
	To        []message.Address
}

// A Walk follows a message along the routes.
type Walk struct {
	RoutesFrom func(message.Address) ([]*CompiledRoute, error)
	Observe    func(Step)
	Limits     *Limits
	Delayed    bool // the message takes a topic's routes only when it is due
}

// Follow appends to stops every address that m reaches, its own first. An address
// gets a message once however many routes lead there, and once more from each format.
func (w Walk) Follow(stops []Stop, m *message.Message) ([]Stop, error) {
	stops = append(stops, Stop{Address: m.To, Message: m})
	for i := 0; i < len(stops); i++ {
		routes, err := w.RoutesFrom(stops[i].Address)
		if err != nil {
			return nil, err
		}
		if w.Delayed && !stops[i].Address.Queue {
			continue
		}
		for _, r := range routes {
			step, err := r.take(stops[i], w.Limits)
			if err != nil {
				return nil, err
			}
			w.Observe(step)
			stops[i].Moved = stops[i].Moved || r.Move && step.Message != nil
			for _, to := range step.To {
				if !slices.ContainsFunc(stops, func(s Stop) bool { return s.Address == to && s.Message == step.Message }) {
					stops = append(stops, Stop{Address: to, Message: step.Message})
				}
			}
		}
	}
	return stops, nil
}

// take fails if the message's topic cannot be renamed. Its publisher is then refused, and so still has it.
func (r *CompiledRoute) take(at Stop, limits *Limits) (step Step, err error) {
	step = Step{Route: &r.Route, At: at.Address, Selected: r.selects == nil || r.selects(at.Message)}
	if !step.Selected {
		return step, nil
	}
	step.Message = at.Message
	if r.format != nil {
		step.Message, step.FormatErr = r.reshape(at, limits)
	}
	if step.Message == nil {
		return step, nil
	}
	step.To = r.To
	if slices.ContainsFunc(r.To, func(to message.Address) bool { return message.HasWildcard(to.Name) }) {
		step.To = make([]message.Address, len(r.To))
		for i, to := range r.To {
			if step.To[i], err = message.Rename(r.From, to, at.Address); err != nil {
				return step, fmt.Errorf("the route from %s to %s: %w", r.From, to, err)
			}
		}
	}
	return step, nil
}

// reshape returns a message even when it fails.
func (r *CompiledRoute) reshape(at Stop, limits *Limits) (*message.Message, error) {
	m := at.Message
	if !at.Address.Queue && at.Address != m.To {
		m = m.CopyFor(at.Address) // the format sees the topic that its own route starts from
	}
	shaped, err := r.format(m)
	if shaped != nil && Exceeds(len(shaped.Body), limits.MessageSize) {
		err = fault.TooLarge("the result's size", len(shaped.Body), "limits.message_size", limits.MessageSize)
	}
	if err != nil {
		return Unformatted(m, err), err
	}
	return shaped, nil
}

// Unformatted returns a copy of m with a header that says why a format has left it as it was.
func Unformatted(m *message.Message, why error) *message.Message {
	m = m.Copy()
	m.Headers = append(m.Headers, message.Header{Name: "format-error", Value: why.Error()})
	return m
}

// Trace returns what each route would do with m, and where m would arrive. The error is the one that its publisher would get.
func (s Settings) Trace(m *message.Message, parse Parsers) (steps []Step, stops []Stop, err error) {
	rules, err := Compile(s, new(Declarations), parse)
	if err != nil {
		return nil, nil, err
	}
	routesFrom := func(a message.Address) ([]*CompiledRoute, error) {
		if a.Queue {
			return rules.RoutesFrom(a), nil
		}
		return rules.RoutesFrom(a), s.Limits.CheckDepth(a.Name)
	}
	walk := Walk{RoutesFrom: routesFrom, Limits: &s.Limits, Observe: func(step Step) { steps = append(steps, step) }}
	stops, err = walk.Follow(nil, m)
	return steps, stops, err
}

// feeds reports whether a route from that pattern may take what another leads to.
func feeds(to, from message.Address) bool {
	if to.Queue || from.Queue {
		return matches(from, to)
	}
	return topictree.Overlap(from.Name, to.Name)
}

// findCycle returns a route on a cycle and the addresses along it, or a nil path.
// It goes by the patterns alone, since a selector or a format may come to let any message through.
func findCycle(routes []Route) (Route, []string) {
	clean := make(map[message.Address]bool)
	var trail []message.Address
	var visit func(a message.Address) (Route, []string)
	visit = func(a message.Address) (Route, []string) {
		if clean[a] {
			return Route{}, nil
		}
		trail = append(trail, a)
		for _, r := range routes {
			if !feeds(a, r.From) {
				continue
			}
			for _, to := range r.To {
				if start := slices.Index(trail, to); start >= 0 {
					var path []string
					for _, step := range trail[start:] {
						path = append(path, step.String())
					}
					return r, append(path, to.String())
				}
				if on, path := visit(to); path != nil {
					return on, path
				}
			}
		}
		trail, clean[a] = trail[:len(trail)-1], true
		return Route{}, nil
	}
	for _, r := range routes {
		for _, to := range r.To {
			if on, path := visit(to); path != nil {
				return on, path
			}
		}
	}
	return Route{}, nil
}
