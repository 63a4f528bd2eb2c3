package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxProblems keeps the answer to a file that is no configuration at all short.
const maxProblems = 100

type problem struct {
	at         place
	path, text string
}

func (p problem) String() string {
	parts := slices.DeleteFunc([]string{p.at.String(), p.path, p.text}, func(s string) bool { return s == "" })
	return strings.Join(parts, ": ")
}

// An Error lists all that is wrong with a configuration, one line for each mistake.
type Error struct{ problems []problem }

func (e *Error) Error() string {
	lines := make([]string, len(e.problems))
	for i, p := range e.problems {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

func (d *decoder) report(at place, path, format string, args ...any) {
	p := problem{at, path, fmt.Sprintf(format, args...)}
	if len(d.problems) < maxProblems && !slices.Contains(d.problems, p) {
		d.problems = append(d.problems, p)
	}
}

// refuse reports a problem with a key that was read, unless it follows from an earlier one.
func (d *decoder) refuse(path, format string, args ...any) {
	if !d.refused(path) {
		d.report(d.placeOf(path), path, format, args...)
	}
}

func (d *decoder) refuseIf(path string, err error) {
	if err != nil {
		d.refuse(path, "%v", err)
	}
}

// refused reports whether path or one of its parents has a problem.
func (d *decoder) refused(path string) bool {
	return slices.ContainsFunc(d.problems, func(p problem) bool { return within(path, p.path) })
}

// refusedWithin reports whether path or one of its keys has a problem.
func (d *decoder) refusedWithin(path string) bool {
	return slices.ContainsFunc(d.problems, func(p problem) bool { return within(p.path, path) })
}

func within(path, parent string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return ok && parent != "" && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func (d *decoder) warn(at place, path, format string, args ...any) {
	d.warnings = append(d.warnings, problem{at, path, fmt.Sprintf(format, args...)}.String())
}

// placeOf returns where a key was written, or else its nearest parent.
func (d *decoder) placeOf(path string) place {
	for !d.given(path) && path != "" {
		path = path[:max(0, strings.LastIndexAny(path, ".["))]
	}
	return d.places[path]
}

func (d *decoder) given(path string) bool {
	_, ok := d.places[path]
	return ok
}

func (d *decoder) err() error {
	if len(d.problems) == 0 {
		return nil
	}
	slices.SortStableFunc(d.problems, func(a, b problem) int {
		return cmp.Or(cmp.Compare(d.fileOrder(a.at), d.fileOrder(b.at)), cmp.Compare(a.at.Line, b.at.Line))
	})
	return &Error{d.problems}
}

// fileOrder puts the main file and the environment before the included files.
func (d *decoder) fileOrder(at place) string {
	if at.Line == 0 || at.Name == d.places[""].Name {
		return ""
	}
	return at.Name
}

// suggest names the choice that word is a slip of, or else all the choices.
func suggest(word string, choices []string) string {
	if near, ok := nearest(word, choices); ok {
		return "did you mean " + near + "?"
	}
	return "choose from " + strings.Join(choices, ", ")
}

func nearest(word string, choices []string) (near string, ok bool) {
	least := min(len(word)/3+1, 3) + 1
	for _, choice := range choices {
		if len(word) < len(choice)+least {
			if d := editDistance(word, choice); d < least {
				near, least = choice, d
			}
		}
	}
	return near, near != ""
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
