package core

import "strings"

// A tree holds values by the levels of a topic or of a filter.
type tree[V any] struct {
	level    string
	only     *tree[V]            // most nodes have one child, and a map would be most of their memory
	children map[string]*tree[V] // in place of only, once there have been two
	value    V
	present  bool
}

func (t *tree[V]) child(level string) *tree[V] {
	if t.only != nil && t.only.level == level {
		return t.only
	}
	return t.children[level]
}

func (t *tree[V]) adopt(child *tree[V]) {
	switch {
	case t.children != nil:
		t.children[child.level] = child
	case t.only == nil:
		t.only = child
	default:
		t.only, t.children = nil, map[string]*tree[V]{t.only.level: t.only, child.level: child}
	}
}

func (t *tree[V]) allChildren(yield func(*tree[V]) bool) {
	if t.only != nil && !yield(t.only) {
		return
	}
	for _, child := range t.children {
		if !yield(child) {
			return
		}
	}
}

func (t *tree[V]) empty() bool { return !t.present && t.only == nil && len(t.children) == 0 }

func (t *tree[V]) get(name string) (V, bool) {
	for level := range strings.SplitSeq(name, "/") {
		if t = t.child(level); t == nil {
			var zero V
			return zero, false
		}
	}
	return t.value, t.present
}

func (t *tree[V]) put(name string, v V) {
	for level := range strings.SplitSeq(name, "/") {
		child := t.child(level)
		if child == nil {
			child = &tree[V]{level: strings.Clone(level)}
			t.adopt(child)
		}
		t = child
	}
	t.value, t.present = v, true
}

func (t *tree[V]) remove(name string) {
	level, rest, more := strings.Cut(name, "/")
	child := t.child(level)
	switch {
	case child == nil:
		return
	case more:
		child.remove(rest)
	default:
		var zero V
		child.value, child.present = zero, false
	}
	if child.empty() {
		t.only = nil
		delete(t.children, level)
	}
}

// filtersOf visits the values of the filters that match topic.
func (t *tree[V]) filtersOf(topic string, visit func(V)) {
	t.descend(topic, !strings.HasPrefix(topic, "$"), visit)
}

func (t *tree[V]) descend(topic string, wildcards bool, visit func(V)) {
	level, rest, more := strings.Cut(topic, "/")
	next := [2]*tree[V]{t.child(level)}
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

// topicsOf visits the values of the topics that filter matches.
func (t *tree[V]) topicsOf(filter string, visit func(V)) {
	t.topicsWhile(filter, func(v V) bool {
		visit(v)
		return true
	})
}

// topicsWhile is topicsOf until visit returns false. It reports whether it got to the end.
func (t *tree[V]) topicsWhile(filter string, visit func(V) bool) bool {
	return t.search(filter, true, visit)
}

func (t *tree[V]) search(filter string, root bool, visit func(V) bool) bool {
	level, rest, more := strings.Cut(filter, "/")
	follow := func(child *tree[V]) bool {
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

func (t *tree[V]) all(visit func(V) bool) bool {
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

// each visits every value.
func (t *tree[V]) each(visit func(V)) {
	t.all(func(v V) bool {
		visit(v)
		return true
	})
}

func (t *tree[V]) visit(visit func(V)) {
	if t != nil && t.present {
		visit(t.value)
	}
}
