package topictree

import (
	"slices"
	"strings"
)

// Wildcards returns the wildcards of a filter, in their order.
func Wildcards(filter string) string {
	return strings.Map(func(r rune) rune {
		if r == '+' || r == '#' {
			return r
		}
		return -1
	}, filter)
}

// Rename fills the wildcards of to with what those of from stand for in topic.
// The topic must match from, and to must have the same wildcards as from, or none.
func Rename(from, to, topic string) string {
	if !strings.ContainsAny(to, "+#") {
		return to
	}
	var values, renamed []string
	levels := strings.Split(topic, "/")
	for i, want := range strings.Split(from, "/") {
		switch want {
		case "+":
			values = append(values, levels[i])
		case "#":
			values = append(values, levels[i:]...)
		}
	}
	for level := range strings.SplitSeq(to, "/") {
		switch level {
		case "+":
			renamed, values = append(renamed, values[0]), values[1:]
		case "#":
			renamed = append(renamed, values...)
		default:
			renamed = append(renamed, level)
		}
	}
	return strings.Join(renamed, "/")
}

// Overlap reports whether some topic matches both filters.
func Overlap(a, b string) bool {
	if strings.HasPrefix(a, "$") != strings.HasPrefix(b, "$") {
		return false
	}
	x, y := strings.Split(a, "/"), strings.Split(b, "/")
	for ; len(x) > 0 && len(y) > 0; x, y = x[1:], y[1:] {
		if x[0] == "#" || y[0] == "#" {
			return true
		}
		if x[0] != y[0] && x[0] != "+" && y[0] != "+" {
			return false
		}
	}
	rest := slices.Concat(x, y)
	return len(rest) == 0 || rest[0] == "#"
}
