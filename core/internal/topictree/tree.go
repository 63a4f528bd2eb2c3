// Package topictree indexes values by the levels of a topic or a filter, as MQTT writes them.
// It answers which filters match a topic, and which topics a filter matches.
package topictree

import "strings"

// A Tree holds values by the levels of a topic or of a filter.
// The zero Tree is empty. It has no lock of its own.
type Tree[V any] struct {
	level    string
	only     *Tree[V]            // most nodes have one child, and a map would be most of their memory
	children map[string]*Tree[V] // in place of only, once there have been two
	value    V
	present  bool
}

func (t *Tree[V]) child(level string) *Tree[V] {
	if t.only != nil && t.only.level == level {
		return t.only
	}
	return t.children[level]
}

func (t *Tree[V]) addChild(child *Tree[V]) {
	switch {
	case t.children != nil:
		t.children[child.level] = child
	case t.only == nil:
		t.only = child
	default:
		t.only, t.children = nil, map[string]*Tree[V]{t.only.level: t.only, child.level: child}
	}
}

func (t *Tree[V]) allChildren(yield func(*Tree[V]) bool) {
	if t.only != nil && !yield(t.only) {
		return
	}
	for _, child := range t.children {
		if !yield(child) {
			return
		}
	}
}

func (t *Tree[V]) empty() bool { return !t.present && t.only == nil && len(t.children) == 0 }

// Get returns the value under exactly that name.
func (t *Tree[V]) Get(name string) (V, bool) {
	for level := range strings.SplitSeq(name, "/") {
		t = t.child(level)
		if t == nil {
			var zero V
			return zero, false
		}
	}
	return t.value, t.present
}

// Put sets the value under a name.
func (t *Tree[V]) Put(name string, v V) {
	for level := range strings.SplitSeq(name, "/") {
		child := t.child(level)
		if child == nil {
			child = &Tree[V]{level: strings.Clone(level)}
			t.addChild(child)
		}
		t = child
	}
	t.value, t.present = v, true
}

// Remove deletes the value under a name, and the nodes that only it needed.
func (t *Tree[V]) Remove(name string) {
	level, rest, more := strings.Cut(name, "/")
	child := t.child(level)
	switch {
	case child == nil:
		return
	case more:
		child.Remove(rest)
	default:
		var zero V
		child.value, child.present = zero, false
	}
	if child.empty() {
		t.only = nil
		delete(t.children, level)
	}
}

// FiltersOf visits the values of the filters that match topic.
func (t *Tree[V]) FiltersOf(topic string, visit func(V)) {
	t.descend(topic, !strings.HasPrefix(topic, "$"), visit)
}

func (t *Tree[V]) descend(topic string, wildcards bool, visit func(V)) {
	level, rest, more := strings.Cut(topic, "/")
	next := [2]*Tree[V]{t.child(level)}
	if wildcards {
		t.child("#").visit(visit)
		next[1] = t.child("+")
	}
	for _, child := range next {
		switch {
		case child == nil:
		case more:
			child.descend(rest, true, visit)
		default:
			child.visit(visit)
			child.child("#").visit(visit)
		}
	}
}

// TopicsOf visits the values of the topics that filter matches.
func (t *Tree[V]) TopicsOf(filter string, visit func(V)) {
	t.TopicsWhile(filter, func(v V) bool {
		visit(v)
		return true
	})
}

// TopicsWhile is TopicsOf until visit returns false. It reports whether it got to the end.
func (t *Tree[V]) TopicsWhile(filter string, visit func(V) bool) bool {
	return t.search(filter, true, visit)
}

func (t *Tree[V]) search(filter string, root bool, visit func(V) bool) bool {
	level, rest, more := strings.Cut(filter, "/")
	follow := func(child *Tree[V]) bool {
		switch {
		case child == nil:
			return true
		case level == "#":
			return child.all(visit)
		case more:
			return child.search(rest, false, visit)
		default:
			return !child.present || visit(child.value)
		}
	}
	if level != "#" && level != "+" {
		return follow(t.child(level))
	}
	if level == "#" && t.present && !visit(t.value) {
		return false
	}
	for child := range t.allChildren {
		if (!root || !strings.HasPrefix(child.level, "$")) && !follow(child) {
			return false
		}
	}
	return true
}

func (t *Tree[V]) all(visit func(V) bool) bool {
	if t.present && !visit(t.value) {
		return false
	}
	for child := range t.allChildren {
		if !child.all(visit) {
			return false
		}
	}
	return true
}

// Each visits every value.
func (t *Tree[V]) Each(visit func(V)) {
	t.all(func(v V) bool {
		visit(v)
		return true
	})
}

func (t *Tree[V]) visit(visit func(V)) {
	if t != nil && t.present {
		visit(t.value)
	}
}
