package format

import (
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"
)

// functions returns what a format may call. Those with the names of text/template's own
// replace them, because those know neither our numbers nor a missing value.
func (r *run) functions() template.FuncMap {
	return template.FuncMap{
		"eq": func(a any, others ...any) bool {
			return slices.ContainsFunc(others, func(b any) bool { return equal(a, b) })
		},
		"ne":       func(a, b any) bool { return !equal(a, b) },
		"lt":       ordering(-1),
		"le":       ordering(-1, 0),
		"gt":       ordering(1),
		"ge":       ordering(1, 0),
		"index":    index,
		"printf":   r.printf,
		"print":    r.printer(fmt.Sprint),
		"println":  r.printer(fmt.Sprintln),
		"html":     r.printer(template.HTMLEscaper),
		"js":       r.printer(template.JSEscaper),
		"urlquery": r.printer(template.URLQueryEscaper),

		"number": func(v any) (any, error) { return withNumber(v, func(n number) (number, error) { return n, nil }) },
		"round":  round,
		"add":    arithmetic((*big.Rat).Add),
		"sub":    arithmetic((*big.Rat).Sub),
		"mul":    arithmetic((*big.Rat).Mul),
		"div":    divide,

		"time": timeOf,
		"date": date,

		"default": orDefault,
		"level":   level,
		"json":    toJSON,
		"tag":     func(v any) string { return tagEscapes.Replace(textOf(v)) },
		"upper":   func(v any) string { return strings.ToUpper(textOf(v)) },
		"lower":   func(v any) string { return strings.ToLower(textOf(v)) },
		"replace": r.replace,
	}
}

// tagEscapes keep a text within one tag of InfluxDB's line protocol, which has no way to write a line break.
var tagEscapes = strings.NewReplacer(`\`, `\\`, ",", `\,`, "=", `\=`, " ", `\ `, "\n", `\ `, "\r", `\ `)

// ordering returns a comparison that holds for those results of compare. None holds for a missing value.
func ordering(holdsFor ...int) func(a, b any) (bool, error) {
	return func(a, b any) (bool, error) {
		if isAbsent(a) || isAbsent(b) {
			return false, nil
		}
		order, err := compare(a, b)
		return slices.Contains(holdsFor, order), err
	}
}

func index(v any, keys ...any) any {
	for _, key := range keys {
		switch container := v.(type) {
		case map[string]any:
			v = container[textOf(key)]
		case []any:
			i, err := strconv.Atoi(textOf(key))
			if err != nil {
				return nil
			}
			v = element(container, i)
		default:
			return nil
		}
	}
	return v
}

// element counts from the end if i is negative.
func element[E any](list []E, i int) any {
	if i < 0 {
		i += len(list)
	}
	if i < 0 || i >= len(list) {
		return nil
	}
	return list[i]
}

func level(i int, topic any) any { return element(strings.Split(textOf(topic), "/"), i) }

func orDefault(fallback, v any) any {
	if isAbsent(v) || v == "" {
		return fallback
	}
	return v
}

func (r *run) replace(old, replacement string, v any) (string, error) {
	text := textOf(v)
	if err := r.spend(int64(strings.Count(text, old)) * int64(len(replacement))); err != nil {
		return "", err
	}
	return strings.ReplaceAll(text, old, replacement), nil
}

// printer pays for the operands of join before they are joined.
func (r *run) printer(join func(...any) string) func(...any) (string, error) {
	return func(operands ...any) (string, error) {
		for i, v := range operands {
			r.printedMissing = r.printedMissing || v == nil
			text := textOf(v)
			if err := r.spend(int64(len(text))); err != nil {
				return "", err
			}
			operands[i] = text
		}
		return join(operands...), nil
	}
}

func (r *run) printf(layout string, operands ...any) string {
	for i, v := range operands {
		operands[i] = operand{r, v}
	}
	return fmt.Sprintf(layout, operands...)
}

// An operand of printf suits itself to its verb, and pays for what it writes.
type operand struct {
	run   *run
	value any
}

func (o operand) Format(state fmt.State, verb rune) {
	o.run.printedMissing = o.run.printedMissing || o.value == nil
	if o.run.work < 0 {
		return
	}
	var v any = textOf(o.value)
	layout := fmt.FormatString(state, verb)
	if n, err := numberOf(o.value); err == nil && !strings.ContainsRune("sqv", verb) {
		v = n.operand(verb)
	} else if !strings.ContainsRune("sqvxX", verb) {
		layout = "%s" // better the value as it is than %!f(string=n/a)
	}
	written, _ := fmt.Fprintf(state, layout, v)
	o.run.work -= int64(written)
}

// withNumber applies f to v. What is missing stays missing, so that default can follow.
func withNumber(v any, f func(number) (number, error)) (any, error) {
	if isAbsent(v) {
		return v, nil
	}
	n, err := numberOf(v)
	if err != nil {
		return nil, err
	}
	return f(n)
}

// exact returns n as a fraction, so that 0.1 + 0.2 is 0.3 and long ids keep their digits.
func (n number) exact() (*big.Rat, error) {
	if whole, ok := n.whole(); ok {
		return new(big.Rat).SetInt(whole), nil
	}
	// By way of a float64, which bounds the exponent.
	if fraction, ok := new(big.Rat).SetString(strconv.FormatFloat(n.real(), 'g', -1, 64)); ok {
		return fraction, nil
	}
	return nil, fmt.Errorf("%.40s is too large", n)
}

func round(places int, v any) (any, error) {
	if places < 0 || places > maxDigits {
		return nil, fmt.Errorf("round takes from 0 to %d places, then the number", maxDigits)
	}
	return withNumber(v, func(n number) (number, error) {
		x, err := n.exact()
		if err != nil {
			return "", err
		}
		digits := x.FloatString(places)
		if places > 0 {
			digits = strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
		}
		return numberFrom(digits), nil
	})
}

func arithmetic(operate func(z, x, y *big.Rat) *big.Rat) func(a, b any) (any, error) {
	return func(a, b any) (any, error) {
		if isAbsent(b) {
			return b, nil
		}
		return withNumber(a, func(first number) (number, error) {
			second, err := numberOf(b)
			if err != nil {
				return "", err
			}
			x, xErr := first.exact()
			y, yErr := second.exact()
			if err := errors.Join(xErr, yErr); err != nil {
				return "", err
			}
			z := operate(x, x, y)
			if z.IsInt() {
				return numberFrom(z.Num().String()), nil
			}
			f, _ := z.Float64()
			return realNumber(f)
		})
	}
}

func divide(a, b any) (any, error) {
	if n, err := numberOf(b); err == nil && n.real() == 0 {
		return nil, errors.New("division by zero")
	}
	return arithmetic((*big.Rat).Quo)(a, b)
}

// timeOf reads RFC 3339, or a Unix time. It tells the unit by the size: a time in seconds reaches 1e11 in the year 5138.
func timeOf(v any) (any, error) {
	if _, ok := v.(time.Time); ok || isAbsent(v) {
		return v, nil
	}
	if t, err := time.Parse(time.RFC3339, textOf(v)); err == nil {
		return t.Local(), nil
	}
	if n, err := numberOf(v); err == nil {
		for _, perSecond := range []int64{1, 1e3, 1e6, 1e9} {
			if math.Abs(n.real()) >= 1e11*float64(perSecond) {
				continue
			}
			if whole, err := strconv.ParseInt(n.String(), 10, 64); err == nil {
				return time.Unix(whole/perSecond, whole%perSecond*(1e9/perSecond)), nil
			}
			return time.UnixMicro(int64(math.Round(n.real() * 1e6 / float64(perSecond)))), nil
		}
	}
	return nil, fmt.Errorf("%.40q is neither a Unix time nor one like 2026-01-31T12:00:00Z", textOf(v))
}

func date(layout string, v any) (any, error) {
	v, err := timeOf(v)
	if t, ok := v.(time.Time); ok {
		return t.Format(layout), nil
	}
	return v, err
}
