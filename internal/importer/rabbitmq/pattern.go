package rabbitmq

import (
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"bridge/core"
)

// maxGlobs bounds what one regular expression may turn into.
const maxGlobs = 100

// A pattern is one of RabbitMQ's regular expressions, which match anywhere in a name.
type pattern struct {
	compiled *regexp.Regexp // nil if it matches nothing, or cannot be read
	globs    []string       // together they match the same names, if exact is set
	exact    bool
}

// These mark the anchors in a glob that is being made.
const (
	beginning = "\x00"
	end       = "\x01"
)

func parsePattern(text string) pattern {
	if text == "" {
		return pattern{exact: true}
	}
	compiled, err := regexp.Compile(text)
	if err != nil {
		return pattern{}
	}
	tree, _ := syntax.Parse(text, syntax.Perl) // Compile has just done the same.
	p := pattern{compiled: compiled}
	for _, glob := range expand(tree) {
		glob = strings.TrimPrefix(strings.TrimSuffix("*"+glob+"*", end+"*"), "*"+beginning)
		if strings.ContainsAny(glob, beginning+end) {
			return pattern{compiled: compiled}
		}
		for strings.Contains(glob, "**") {
			glob = strings.ReplaceAll(glob, "**", "*")
		}
		p.exact = true
		if glob != "" && !slices.Contains(p.globs, glob) {
			p.globs = append(p.globs, glob)
		}
	}
	return p
}

// expand returns the globs that stand for a part of an expression, or nil if none do.
func expand(re *syntax.Regexp) []string {
	anyCharacter := len(re.Sub) == 1 && (re.Sub[0].Op == syntax.OpAnyCharNotNL || re.Sub[0].Op == syntax.OpAnyChar)
	switch {
	case re.Op == syntax.OpEmptyMatch:
		return []string{""}
	case re.Op == syntax.OpBeginText:
		return []string{beginning}
	case re.Op == syntax.OpEndText:
		return []string{end}
	case re.Op == syntax.OpAnyCharNotNL || re.Op == syntax.OpAnyChar:
		return []string{"?"}
	case re.Op == syntax.OpLiteral && re.Flags&syntax.FoldCase == 0 && isPlain(string(re.Rune)):
		return []string{string(re.Rune)}
	case re.Op == syntax.OpCharClass:
		return expandClass(re.Rune)
	case re.Op == syntax.OpStar && anyCharacter:
		return []string{"*"}
	case re.Op == syntax.OpPlus && anyCharacter:
		return []string{"?*"}
	case re.Op == syntax.OpQuest:
		return either([]*syntax.Regexp{{Op: syntax.OpEmptyMatch}, re.Sub[0]})
	case re.Op == syntax.OpAlternate:
		return either(re.Sub)
	case re.Op == syntax.OpConcat || re.Op == syntax.OpCapture:
		return inTurn(re.Sub)
	}
	return nil
}

// isPlain reports whether a text means itself in a glob of a rule or a permission.
func isPlain(text string) bool { return !strings.ContainsAny(text, "*?{+#"+beginning+end) }

// expandClass takes pairs of a first and a last character.
func expandClass(ranges []rune) (globs []string) {
	for pair := range slices.Chunk(ranges, 2) {
		for r := pair[0]; r <= pair[1]; r++ {
			if len(globs) == maxGlobs || !isPlain(string(r)) {
				return nil
			}
			globs = append(globs, string(r))
		}
	}
	return globs
}

func either(parts []*syntax.Regexp) (globs []string) {
	for _, part := range parts {
		more := expand(part)
		if more == nil || len(globs)+len(more) > maxGlobs {
			return nil
		}
		globs = append(globs, more...)
	}
	return globs
}

func inTurn(parts []*syntax.Regexp) []string {
	globs := []string{""}
	for _, part := range parts {
		var longer []string
		for _, tail := range expand(part) {
			for _, head := range globs {
				longer = append(longer, head+tail)
			}
		}
		if longer == nil || len(longer) > maxGlobs {
			return nil
		}
		globs = longer
	}
	return globs
}

func (p pattern) matches(name string) bool { return p.compiled != nil && p.compiled.MatchString(name) }

func (p pattern) matchesAll() bool { return slices.Contains(p.globs, "*") }

// queueGlobs returns the globs for the queues of a virtual host that p matches. If p
// is not exact, they are the names of those that exist, and a note says so of what.
func (im *Import) queueGlobs(p pattern, host, what string) (globs []string) {
	namespace := namespaceOf(host)
	for _, glob := range p.globs {
		globs = append(globs, namespace.Queue(glob).Name)
	}
	if p.exact {
		return globs
	}
	im.note("%s has no equal among globs, and holds only for the queues that it matches now", what)
	for _, q := range im.Queues {
		if name := namespace.Queue(q.Name).Name; namespaceOf(q.VHost) == namespace && p.matches(q.Name) && isPlain(name) && name != deadStore {
			globs = append(globs, name)
		}
	}
	return globs
}

// deadStore is the queue that takes all virtual hosts' dead letters.
var deadStore = core.Settings{}.Explain(core.QueueAddress("any")).Policy.DeadStore.Name
