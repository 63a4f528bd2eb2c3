package selector

import (
	"unicode/utf8"
)

// predicate reads a sum and the one test, if any, that is applied to it.
func (p *parser) predicate() expression {
	subject := p.sum()
	if o, ok := orderings[p.token.text]; ok && p.token.class == symbolToken {
		p.advance()
		return p.comparison(subject, o)
	}
	if p.accept("IS") {
		return p.isNull(subject)
	}
	negated := p.accept("NOT")
	var test expression
	switch {
	case p.accept("BETWEEN"):
		return p.between(subject, negated)
	case p.accept("IN"):
		test = p.in(subject)
	case p.accept("LIKE"):
		test = p.like(subject)
	case negated:
		p.unexpected("BETWEEN, IN or LIKE")
	default:
		return subject
	}
	if negated {
		return negate(subject.offset, test.evaluate)
	}
	return test
}

func (p *parser) comparison(subject expression, o ordering) expression {
	other := p.sum()
	if o.less != o.greater && (subject.kind == boolean || other.kind == boolean) {
		p.fail(subject.offset, "conditions can only be compared with = and <>")
	}
	left, right := subject.evaluate, p.require(other, subject.kind)
	return condition(subject.offset, func(c candidate) truth { return o.holds(left(c), right(c)) })
}

func (p *parser) isNull(subject expression) expression {
	negated := p.accept("NOT")
	p.expect("NULL")
	return condition(subject.offset, func(c candidate) truth {
		return truthOf((subject.evaluate(c).kind == null) != negated)
	})
}

// between evaluates its subject once: twice would double the cost with each level of nesting.
func (p *parser) between(subject expression, negated bool) expression {
	low := p.require(p.sum(), subject.kind)
	p.expect("AND")
	high := p.require(p.sum(), subject.kind)
	return condition(subject.offset, func(c candidate) truth {
		v := subject.evaluate(c)
		if negated {
			return max(ordering{less: true}.holds(v, low(c)), ordering{greater: true}.holds(v, high(c)))
		}
		return min(ordering{greater: true, equal: true}.holds(v, low(c)), ordering{less: true, equal: true}.holds(v, high(c)))
	})
}

func (p *parser) in(subject expression) expression {
	p.expect("(")
	var members []evaluator
	for more := true; more; more = p.accept(",") {
		members = append(members, p.require(p.signed(), subject.kind))
	}
	p.expect(")")
	return condition(subject.offset, func(c candidate) truth {
		v, result := subject.evaluate(c), no
		for _, member := range members {
			if result = max(result, ordering{equal: true}.holds(v, member(c))); result == yes {
				break
			}
		}
		return result
	})
}

func (p *parser) like(subject expression) expression {
	evaluate := p.require(subject, text)
	source, sourceOffset := p.stringLiteral()
	escape := noEscape
	if p.accept("ESCAPE") {
		s, offset := p.stringLiteral()
		if utf8.RuneCountInString(s) != 1 {
			p.fail(offset, "ESCAPE takes a single character")
		}
		escape, _ = utf8.DecodeRuneInString(s)
	}
	pattern, ok := compilePattern(source, escape)
	if !ok {
		p.fail(sourceOffset, "the pattern ends in its escape character")
	}
	return condition(subject.offset, func(c candidate) truth {
		v := evaluate(c)
		if v.kind == null {
			return unknown
		}
		return truthOf(v.as(text).kind == text && pattern.matches(v.text))
	})
}

func (p *parser) stringLiteral() (s string, offset int) {
	t := p.token
	if t.class != literalToken || t.value.kind != text {
		p.unexpected("a string in single quotes")
	}
	p.advance()
	return t.value.text, t.offset
}
