package exchange

import (
	"slices"
	"strings"

	"bridge/core/internal/message"
)

// An index finds the bindings of one exchange that take a message.
type index interface {
	add(*Binding)
	remove(*Binding)
	// match calls s.follow for each of them, at least once.
	match(s *Search)
}

func newIndex(kind Kind) index {
	switch kind {
	case Direct:
		return directIndex{}
	case Topic:
		return new(trie)
	case Headers:
		return new(headersIndex)
	default:
		return new(fanoutIndex)
	}
}

type fanoutIndex struct{ bindings set[*Binding] }

func (x *fanoutIndex) add(b *Binding)    { x.bindings.add(b) }
func (x *fanoutIndex) remove(b *Binding) { x.bindings.remove(b) }
func (x *fanoutIndex) match(s *Search)   { s.followAll(x.bindings.items) }

// A directIndex has the bindings by key.
type directIndex map[string]*set[*Binding]

func (x directIndex) add(b *Binding) {
	if x[b.Key] == nil {
		x[b.Key] = new(set[*Binding])
	}
	x[b.Key].add(b)
}

func (x directIndex) remove(b *Binding) {
	x[b.Key].remove(b)
	if len(x[b.Key].items) == 0 {
		delete(x, b.Key)
	}
}

func (x directIndex) match(s *Search) {
	for _, key := range s.keys {
		if bindings := x[key]; bindings != nil {
			s.followAll(bindings.items)
		}
	}
}

const matchArgument = "x-match"

// matchModes are the values of matchArgument. Only those with -with-x look at headers whose names begin with x-.
var matchModes = []string{"all", "any", "all-with-x", "any-with-x"}

// A headersIndex tries each binding in turn.
type headersIndex struct{ fanoutIndex }

func (x *headersIndex) match(s *Search) {
	s.readHeaders = true
	for _, b := range x.bindings.items {
		if b.matchesHeaders(s.headers) {
			s.follow(b)
		}
	}
}

func (b *Binding) matchesHeaders(headers []message.Header) bool {
	var mode string
	if i := slices.IndexFunc(b.Arguments, func(a Argument) bool { return a.Name == matchArgument }); i >= 0 {
		mode = b.Arguments[i].Value
	}
	oneIsEnough, withX := strings.HasPrefix(mode, "any"), strings.HasSuffix(mode, "-with-x")
	for _, a := range b.Arguments {
		if a.Name == matchArgument || !withX && strings.HasPrefix(a.Name, "x-") {
			continue
		}
		found := slices.ContainsFunc(headers, func(h message.Header) bool { return h.Name == a.Name && (a.AnyValue || h.Value == a.Value) })
		if found == oneIsEnough {
			return found
		}
	}
	return !oneIsEnough
}
