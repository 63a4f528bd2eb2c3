package exchange

import (
	"slices"
	"sync"

	"bridge/core/internal/topictree"
)

// LeadsTopicsOn reports whether b leads from the topic space to an exchange.
func (b *Binding) LeadsTopicsOn() bool {
	_, source := Split(b.Source)
	return source == TopicSpace && b.ToExchange
}

// IsSubscription reports whether b leads from the topic space to a queue.
func (b *Binding) IsSubscription() bool {
	_, source := Split(b.Source)
	return source == TopicSpace && !b.ToExchange
}

// topicBindings are those from the topic space to exchanges, of all namespaces. They match topics as subscriptions do.
type topicBindings struct {
	mu       sync.RWMutex
	byFilter topictree.Tree[map[*Binding]string] // with the pattern of each
}

// Filter is Namespace.Filter for a binding from the topic space.
func (b *Binding) Filter() (filter, pattern string) {
	namespace, _ := Split(b.Source)
	return namespace.Filter(b.Key)
}

func (x *topicBindings) add(b *Binding) {
	x.mu.Lock()
	defer x.mu.Unlock()
	filter, pattern := b.Filter()
	patterns, ok := x.byFilter.Get(filter)
	if !ok {
		patterns = make(map[*Binding]string)
		x.byFilter.Put(filter, patterns)
	}
	patterns[b] = pattern
}

func (x *topicBindings) remove(b *Binding) {
	x.mu.Lock()
	defer x.mu.Unlock()
	filter, _ := b.Filter()
	patterns, _ := x.byFilter.Get(filter)
	delete(patterns, b)
	if len(patterns) == 0 {
		x.byFilter.Remove(filter)
	}
}

// BoundTo returns the exchanges that are bound to a topic, in order. It may name one twice.
func (t *Table) BoundTo(topic string) (exchanges []string) {
	x := &t.fromTopics
	x.mu.RLock()
	defer x.mu.RUnlock()
	x.byFilter.FiltersOf(topic, func(patterns map[*Binding]string) {
		for b, pattern := range patterns {
			if pattern == "" || MatchPattern(pattern, topic) {
				exchanges = append(exchanges, b.Destination)
			}
		}
	})
	slices.Sort(exchanges)
	return exchanges
}
