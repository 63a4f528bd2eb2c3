// Package selector compiles message selectors: the subset of SQL-92 conditions
// that JMS defines, over a message's headers and the values of its JSON body.
package selector

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/jsonbody"
)

// Parse compiles text. The selector wants a message only if the condition is
// true; unknown counts as false. A blank text wants every message.
// An error wraps core.ErrInvalid and gives the column.
func Parse(text string) (core.Selector, error) {
	if strings.TrimSpace(text) == "" {
		return func(*core.Message) bool { return true }, nil
	}
	p := parser{scanner: scanner{text: text}}
	p.advance()
	condition := p.require(p.disjunction(), boolean)
	if p.token.class != endToken {
		p.unexpected("an operator or the end")
	}
	if p.err != nil {
		return nil, p.err
	}
	if !p.readsBody {
		return func(m *core.Message) bool { return condition(candidate{message: m}).truth() == yes }, nil
	}
	return func(m *core.Message) bool {
		c := candidate{message: m}
		if body := jsonbody.Text(m.Body); jsonbody.Valid(body) {
			c.json = body
		}
		return condition(c).truth() == yes
	}, nil
}

// fail records the first error and skips the rest of the text, so that the parser unwinds by itself.
func (s *scanner) fail(offset int, format string, args ...any) {
	if s.err == nil {
		column := utf8.RuneCountInString(s.text[:offset]) + 1
		s.err = fmt.Errorf("%w selector: column %d: %s", core.ErrInvalid, column, fmt.Sprintf(format, args...))
	}
	s.offset = len(s.text)
	s.token = token{class: endToken, offset: s.offset}
}
