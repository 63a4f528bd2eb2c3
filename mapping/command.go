package mapping

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"bridge/core"
)

// A Command turns a line that is typed in a room into a publish.
// Say may hold variables such as {device}, which To and Body repeat.
type Command struct {
	Say  string
	To   string // a topic, or $queue/NAME
	Body string // the default is the typed line
}

type command struct {
	Command
	pattern   *regexp.Regexp // its groups are the variables
	variables []string       // with their braces
	json      bool           // Body is a JSON object or array
}

func compileCommand(c Command, roomVariables []string) (command, error) {
	compiled := command{Command: c, variables: roomVariable.FindAllString(c.Say, -1)}
	words := strings.Fields(c.Say)
	if len(words) == 0 {
		return compiled, errors.New("say: write what people type, such as reboot {device}")
	}
	known := slices.Clone(roomVariables)
	for _, variable := range compiled.variables {
		if slices.Contains(known, variable) {
			return compiled, fmt.Errorf("say: %s has a value already; choose another name", variable)
		}
		known = append(known, variable)
	}
	for _, key := range []struct{ name, text string }{{"to", c.To}, {"body", c.Body}} {
		for _, variable := range roomVariable.FindAllString(key.text, -1) {
			if !slices.Contains(known, variable) {
				return compiled, fmt.Errorf("%s: %s is neither in say nor in the room's name", key.name, variable)
			}
		}
	}
	if err := ParsePath(c.To).Check(); err != nil {
		return compiled, fmt.Errorf("to: %w", err)
	}
	compiled.pattern = commandPattern(words, c.To)
	sample := strings.TrimSpace(roomVariable.ReplaceAllString(c.Body, "1"))
	compiled.json = json.Valid([]byte(sample)) && (sample[0] == '{' || sample[0] == '[')
	return compiled, nil
}

// commandPattern ignores letter case, since phones begin each line with a capital.
// A variable takes one word. If it is the last word and names no address, it takes the rest of the line.
func commandPattern(words []string, to string) *regexp.Regexp {
	patterns := make([]string, len(words))
	for i, word := range words {
		literals := roomVariable.Split(word, -1)
		for j := range literals {
			literals[j] = regexp.QuoteMeta(literals[j])
		}
		patterns[i] = strings.Join(literals, `(\S+?)`)
		if i == len(words)-1 && roomVariable.FindString(word) == word && !strings.Contains(to, word) {
			patterns[i] = `(\S.*)`
		}
	}
	return regexp.MustCompile(`(?is)^` + strings.Join(patterns, `\s+`) + `$`)
}

// HasCommands reports whether any line typed in r can be a command.
func (r Room) HasCommands() bool { return len(r.commands) > 0 }

// Command returns the message for the first of r's commands that a typed line fits, or nil if it fits none.
// It fails if a value would change the shape of the address.
func (r Room) Command(line string) (*core.Message, error) {
	line = strings.TrimSpace(line)
	for _, c := range r.commands {
		if match := c.pattern.FindStringSubmatch(line); match != nil {
			return c.message(line, r.values, match[1:])
		}
	}
	return nil, nil //nolint:nilnil // most lines are no command, and no error
}

func (c command) message(line string, roomValues map[string]string, typed []string) (*core.Message, error) {
	values := maps.Clone(roomValues)
	for i, variable := range c.variables {
		if strings.Contains(c.To, variable) && !isOneLevel(typed[i]) {
			return nil, fmt.Errorf("%w value %.80q for %s: it cannot start with $, or hold /, +, # or an invisible character",
				core.ErrInvalid, typed[i], variable)
		}
		values[variable] = typed[i]
	}
	body, contentType := cmp.Or(expand(c.Body, values), line), "text/plain"
	if c.json {
		body, contentType = expandJSON(c.Body, values), "application/json"
	}
	to := ParsePath(c.To)
	to.Name = expand(to.Name, values)
	m := core.NewMessage(to, []byte(body))
	m.ContentType = contentType
	return m, to.Check()
}

func isOneLevel(value string) bool {
	hidden := func(r rune) bool { return !unicode.IsPrint(r) }
	return !strings.HasPrefix(value, "$") && !strings.ContainsAny(value, "/+#") && !strings.ContainsFunc(value, hidden)
}

var (
	// jsonPart matches a whole string of a JSON template, or a variable outside of any.
	jsonPart   = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|` + roomVariable.String())
	jsonScalar = regexp.MustCompile(`^(?:true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?)$`)
)

// expandJSON is expand for a template in JSON, to which no value can add a key or an element.
func expandJSON(template string, values map[string]string) string {
	escaped := make(map[string]string, len(values))
	for variable, value := range values {
		quoted, _ := json.Marshal(value) // a string cannot fail
		escaped[variable] = string(quoted[1 : len(quoted)-1])
	}
	return jsonPart.ReplaceAllStringFunc(template, func(part string) string {
		if part[0] == '"' || jsonScalar.MatchString(values[part]) {
			return expand(part, escaped)
		}
		return `"` + escaped[part] + `"`
	})
}

// Help returns the answer to a line that asks for r's commands, or "" for any other line.
func (r Room) Help(line string) string {
	if !r.HasCommands() || !strings.EqualFold(strings.TrimSpace(line), "help") {
		return ""
	}
	lines := []string{"The commands of this room:"}
	for _, c := range r.commands {
		to := roomVariable.ReplaceAllStringFunc(c.To, func(variable string) string { return cmp.Or(r.values[variable], variable) })
		lines = append(lines, c.Say+" – publishes to "+to)
	}
	return strings.Join(lines, "\n")
}
