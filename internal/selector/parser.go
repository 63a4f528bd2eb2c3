package selector

import (
	"slices"

	"bridge/core"
	"bridge/mapping"
)

// maxDepth bounds nesting, and so the stack. Chains such as a OR b OR c are loops and do not count.
const maxDepth = 100

// jmsNames maps the names that JMS gives to a message's fields to STOMP's.
var jmsNames = map[string]string{
	"JMSCorrelationID": "correlation-id",
	"JMSDestination":   "destination",
	"JMSExpiration":    "expires",
	"JMSMessageID":     "message-id",
	"JMSPriority":      "priority",
	"JMSReplyTo":       "reply-to",
	"JMSTimestamp":     "timestamp",
	"JMSType":          "type",
}

// A candidate is a message that is being tested.
type candidate struct {
	message *core.Message
	json    string // its body, if that is JSON and the selector names it
}

type evaluator func(candidate) value

type expression struct {
	evaluate evaluator
	kind     kind
	offset   int
}

// A parser has one method for each level of precedence, loosest first.
type parser struct {
	scanner
	depth     int
	readsBody bool
}

func (p *parser) disjunction() expression { return p.junction("OR", yes, p.conjunction) }

func (p *parser) conjunction() expression { return p.junction("AND", no, p.negation) }

// junction reads operands joined by keyword, of which a single decisive one settles the result.
func (p *parser) junction(keyword string, decisive truth, operand func() expression) expression {
	first := operand()
	if !p.at(keyword) {
		return first
	}
	operands := []evaluator{p.require(first, boolean)}
	for p.accept(keyword) {
		operands = append(operands, p.require(operand(), boolean))
	}
	return condition(first.offset, func(c candidate) truth {
		result := -decisive
		for _, evaluate := range operands {
			switch evaluate(c).truth() {
			case decisive:
				return decisive
			case unknown:
				result = unknown
			}
		}
		return result
	})
}

func (p *parser) negation() expression {
	offset := p.token.offset
	if !p.accept("NOT") {
		return p.predicate()
	}
	return negate(offset, p.require(p.nested(p.negation), boolean))
}

func (p *parser) sum() expression { return p.arithmetic(p.product, "+", "-") }

func (p *parser) product() expression { return p.arithmetic(p.signed, "*", "/", "%") }

func (p *parser) arithmetic(operand func() expression, operators ...string) expression {
	first := operand()
	if !p.at(operators...) {
		return first
	}
	type step struct {
		operator byte
		operand  evaluator
	}
	start := p.require(first, number)
	var steps []step
	for p.at(operators...) {
		operator := p.token.text[0]
		p.advance()
		steps = append(steps, step{operator, p.require(operand(), number)})
	}
	return expression{kind: number, offset: first.offset, evaluate: func(c candidate) value {
		result := start(c)
		for _, s := range steps {
			result = calculate(s.operator, result, s.operand(c))
		}
		return result
	}}
}

func (p *parser) signed() expression {
	sign := p.token
	if !p.accept("+") && !p.accept("-") {
		return p.primary()
	}
	operand := p.require(p.nested(p.signed), number)
	return expression{kind: number, offset: sign.offset, evaluate: func(c candidate) value {
		return calculate(sign.text[0], wholeValue(0), operand(c))
	}}
}

func (p *parser) primary() expression {
	t := p.token
	switch {
	case t.class == literalToken:
		p.advance()
		return expression{kind: t.value.kind, offset: t.offset, evaluate: func(candidate) value { return t.value }}
	case t.class == nameToken:
		p.advance()
		return expression{kind: header, offset: t.offset, evaluate: lookUp(t.text)}
	case t.class == pathToken:
		p.advance()
		p.readsBody = true
		return expression{kind: header, offset: t.offset, evaluate: t.path.evaluate}
	case p.accept("("):
		inner := p.nested(p.disjunction)
		p.expect(")")
		inner.offset = t.offset
		return inner
	case p.at("NULL"):
		p.fail(t.offset, "write IS NULL or IS NOT NULL to ask whether a header is missing")
	default:
		p.unexpected("a header's name or a value")
	}
	return expression{}
}

func lookUp(name string) evaluator {
	if name == "JMSDeliveryMode" {
		return deliveryMode
	}
	if stomp, ok := jmsNames[name]; ok {
		name = stomp
	}
	return func(c candidate) value {
		if s, ok := mapping.StompHeader(c.message, name); ok {
			return value{kind: header, text: s}
		}
		return value{}
	}
}

func deliveryMode(c candidate) value {
	if c.message.Guarantee == core.AtMostOnce {
		return value{kind: header, text: "NON_PERSISTENT"}
	}
	return value{kind: header, text: "PERSISTENT"}
}

func (p *parser) nested(parse func() expression) expression {
	if p.depth == maxDepth {
		p.fail(p.token.offset, "this is nested more than %d deep", maxDepth)
		return expression{}
	}
	p.depth++
	defer func() { p.depth-- }()
	return parse()
}

// require fails unless e can have a value of kind k.
func (p *parser) require(e expression, k kind) evaluator {
	if e.kind != k && e.kind != header && k != header {
		p.fail(e.offset, "expected %v, found %v", k, e.kind)
	}
	return e.evaluate
}

func (p *parser) at(symbols ...string) bool {
	return p.token.class == symbolToken && slices.Contains(symbols, p.token.text)
}

func (p *parser) accept(symbol string) bool {
	if !p.at(symbol) {
		return false
	}
	p.advance()
	return true
}

func (p *parser) expect(symbol string) {
	if !p.accept(symbol) {
		p.unexpected(symbol)
	}
}

func (p *parser) unexpected(want string) {
	if p.token.class == endToken {
		p.fail(p.token.offset, "expected %s, found the end", want)
		return
	}
	p.fail(p.token.offset, "expected %s, found %.40q", want, p.text[p.token.offset:p.offset])
}

func condition(offset int, test func(candidate) truth) expression {
	return expression{kind: boolean, offset: offset, evaluate: func(c candidate) value { return test(c).value() }}
}

func negate(offset int, operand evaluator) expression {
	return condition(offset, func(c candidate) truth { return -operand(c).truth() })
}
