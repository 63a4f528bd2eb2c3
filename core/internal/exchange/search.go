package exchange

import (
	"slices"

	"bridge/core/internal/message"
)

// A Search finds messages' destinations, for one goroutine. It keeps its
// memory, so that it allocates nothing for the next. The zero Search is ready.
type Search struct {
	keys    []string
	headers []message.Header

	exchanges    set[string] // each is visited once, however the bindings circle
	destinations set[message.Address]
	matched      bool // some binding of the exchange at hand has taken the message
	readHeaders  bool
	nodes        [2]set[*trie]
}

// Route returns the queues and topics that an exchange leads a message to, each once. They are valid
// until the next call. The default exchange yields the queues that the keys name, even if there are none such.
func (s *Search) Route(t *Table, exchange string, keys []string, headers []message.Header) []message.Address {
	s.keys, s.headers, s.readHeaders = keys, headers, false
	s.destinations.clear()
	s.exchanges.add(exchange)
	for i := 0; i < len(s.exchanges.items); i++ { //nolint:intrange // each visit may add more
		s.visit(t, s.exchanges.items[i])
	}
	s.exchanges.clear()
	s.keys, s.headers = nil, nil
	return s.destinations.items
}

// ReadHeaders reports whether the last Route has depended on the headers.
func (s *Search) ReadHeaders() bool { return s.readHeaders }

// QueuesFrom returns the queues that a topic's message reaches through the exchanges which are BoundTo it,
// each once. A binding back to the topic space leads to that same topic, which has the message already.
func (s *Search) QueuesFrom(t *Table, bound []string, topic message.Address, headers []message.Header) []message.Address {
	for _, exchange := range bound {
		s.exchanges.add(exchange)
	}
	namespace, _ := Split(topic.Name)
	key, _ := namespace.Key(topic)
	all := s.Route(t, bound[0], []string{key}, headers)
	return slices.DeleteFunc(slices.Clone(all), func(to message.Address) bool { return !to.Queue })
}

func (s *Search) visit(t *Table, exchange string) {
	switch namespace, local := Split(exchange); local {
	case Default:
		for _, key := range s.keys {
			s.destinations.add(namespace.Queue(key))
		}
	case TopicSpace:
		for _, key := range s.keys {
			s.destinations.add(namespace.Topic(key))
		}
	default:
		if n := t.node(exchange); n != nil {
			s.visitNode(n)
		}
	}
}

func (s *Search) visitNode(n *node) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if n.exchange == nil {
		return
	}
	s.matched = false
	n.index.match(s)
	if !s.matched && n.exchange.Alternate != "" {
		s.exchanges.add(n.exchange.Alternate)
	}
}

func (s *Search) follow(b *Binding) {
	s.matched = true
	if b.ToExchange {
		s.exchanges.add(b.Destination)
	} else {
		s.destinations.add(message.QueueAddress(b.Destination))
	}
}

func (s *Search) followAll(bindings []*Binding) {
	for _, b := range bindings {
		s.follow(b)
	}
}
