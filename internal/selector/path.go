package selector

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// A path leads from the whole of a JSON body to one value in it.
type path []pathStep

type pathStep struct {
	opens byte   // { for a key and [ for an index, which gjson would not tell apart
	query string // as gjson writes it
}

// startsPath tells $, $.a and $[0] from a header's name such as $a.
func startsPath(rest string) bool {
	next, _ := utf8.DecodeRuneInString(rest[1:])
	return rest[0] == '$' && !continuesName(next)
}

// path reads a $ and the steps that follow it.
func (s *scanner) path() {
	s.token.class = pathToken
	s.offset++
	for s.err == nil && s.offset < len(s.text) {
		var step pathStep
		switch s.text[s.offset] {
		case '.':
			step = s.dottedStep()
		case '[':
			step = s.bracketedStep()
		default:
			return
		}
		s.token.path = append(s.token.path, step)
	}
}

func (s *scanner) dottedStep() pathStep {
	s.offset++
	key := leadingName(s.text[s.offset:], "-")
	s.offset += len(key)
	if key == "" {
		s.fail(s.offset, `expected a key after the dot; write an unusual one as $["odd key"]`)
	}
	return pathStep{'{', gjson.Escape(key)}
}

func (s *scanner) bracketedStep() (step pathStep) {
	start := s.offset
	s.offset++
	rest := s.text[s.offset:]
	if strings.HasPrefix(rest, `"`) || strings.HasPrefix(rest, "'") {
		step = pathStep{'{', gjson.Escape(s.quoted(rest))}
	} else {
		digits := rest[:len(rest)-len(strings.TrimLeftFunc(rest, unicode.IsDigit))]
		if index, err := strconv.ParseUint(digits, 10, 31); err == nil {
			step = pathStep{'[', strconv.FormatUint(index, 10)}
			s.offset += len(digits)
		}
	}
	if step.opens == 0 || !strings.HasPrefix(s.text[s.offset:], "]") {
		s.fail(start, `expected an index or a key in quotes, such as [0] or ["odd key"]`)
		return step
	}
	s.offset++
	return step
}

// evaluate gives a JSON string the kind of a header, because many devices put their numbers in quotes.
func (p path) evaluate(c candidate) value {
	found := gjson.Parse(c.json)
	for _, step := range p {
		if found.Type != gjson.JSON || found.Raw[0] != step.opens {
			return value{}
		}
		found = gjson.Get(found.Raw, step.query)
	}
	switch found.Type {
	case gjson.Number:
		if found.Num > -1<<53 && found.Num < 1<<53 && found.Num == float64(int64(found.Num)) {
			return wholeValue(int64(found.Num))
		}
		return parseNumber(found.Raw)
	case gjson.String:
		return value{kind: header, text: found.Str}
	case gjson.True, gjson.False:
		return truthOf(found.Type == gjson.True).value()
	case gjson.JSON:
		return value{kind: composite}
	}
	return value{}
}
