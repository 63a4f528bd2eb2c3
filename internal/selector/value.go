package selector

import (
	"cmp"
	"math"
	"strconv"
	"strings"
)

// A kind is the type of a value, or what is known of an expression's.
type kind uint8

const (
	null kind = iota
	boolean
	number
	text
	header    // text that turns into whichever kind it meets
	composite // a JSON object or array, which is like nothing else
)

func (k kind) String() string {
	return [...]string{"NULL", "a condition", "a number", "a string", "a header", "an object or an array"}[k]
}

type value struct {
	kind  kind
	exact bool  // a number is in whole, not only in real
	whole int64 // also a boolean's truth
	real  float64
	text  string
}

func wholeValue(n int64) value { return value{kind: number, exact: true, whole: n, real: float64(n)} }

func realValue(f float64) value {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return value{}
	}
	return value{kind: number, real: f}
}

// parseNumber reads a decimal number, and returns NULL for anything else.
func parseNumber(s string) value {
	if s == "" || strings.Trim(s, "0123456789+-.eE") != "" || strings.ContainsAny(s, "xX_") {
		return value{}
	}
	if !strings.ContainsAny(s, ".eE") {
		if n, err := strconv.ParseInt(s, 10, 64); err == nil {
			return wholeValue(n)
		}
	}
	f, err := strconv.ParseFloat(s, 64)
	if err != nil {
		return value{}
	}
	return realValue(f)
}

// as returns v as a value of kind k, or NULL if it is none.
func (v value) as(k kind) value {
	switch {
	case v.kind == k:
		return v
	case v.kind != header:
		return value{}
	case k == number:
		return parseNumber(v.text)
	case k == text:
		return value{kind: text, text: v.text}
	case strings.EqualFold(v.text, "true"):
		return yes.value()
	case strings.EqualFold(v.text, "false"):
		return no.value()
	}
	return value{}
}

// A truth is ordered so that AND is the minimum, OR the maximum and NOT the negative.
type truth int8

const (
	no truth = iota - 1
	unknown
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) value() value {
	if t == unknown {
		return value{}
	}
	return value{kind: boolean, whole: int64(t)}
}

func (v value) truth() truth { return truth(v.as(boolean).whole) }

// An ordering says which results of a comparison satisfy an operator.
type ordering struct{ less, equal, greater bool }

var orderings = map[string]ordering{
	"=": {equal: true}, "<>": {less: true, greater: true}, "!=": {less: true, greater: true},
	"<": {less: true}, "<=": {less: true, equal: true},
	">": {greater: true}, ">=": {greater: true, equal: true},
}

// holds is unknown if either side is NULL, and false for unlike kinds, as JMS has it.
func (o ordering) holds(a, b value) truth {
	if a.kind == null || b.kind == null {
		return unknown
	}
	k := min(a.kind, b.kind)
	if k == header {
		if k = text; a.as(number).kind == number && b.as(number).kind == number {
			k = number
		}
	}
	a, b = a.as(k), b.as(k)
	var order int
	switch {
	case a.kind == null || b.kind == null || k == composite:
		return no
	case k == text:
		order = strings.Compare(a.text, b.text)
	case k == boolean || a.exact && b.exact:
		order = cmp.Compare(a.whole, b.whole)
	default:
		order = cmp.Compare(a.real, b.real)
	}
	return truthOf(order < 0 && o.less || order == 0 && o.equal || order > 0 && o.greater)
}

// calculate keeps whole numbers exact for as long as the result is one that fits.
func calculate(operator byte, a, b value) value {
	a, b = a.as(number), b.as(number)
	if a.kind == null || b.kind == null {
		return value{}
	}
	exact := a.exact && b.exact
	var whole int64
	var approximate float64
	switch operator {
	case '+':
		whole, approximate = a.whole+b.whole, a.real+b.real
	case '-':
		whole, approximate = a.whole-b.whole, a.real-b.real
	case '*':
		whole, approximate = a.whole*b.whole, a.real*b.real
	case '/':
		approximate = a.real / b.real
		if exact = exact && b.whole != 0 && a.whole%b.whole == 0; exact {
			whole = a.whole / b.whole
		}
	case '%':
		approximate = math.Mod(a.real, b.real)
		if exact = exact && b.whole != 0; exact {
			whole = a.whole % b.whole
		}
	}
	if overflowed := math.Abs(float64(whole)-approximate) > 1<<62; exact && !overflowed {
		return wholeValue(whole)
	}
	return realValue(approximate)
}
