package format

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
)

// null is JSON's null. As an empty map it is false, has no members and has nothing to range over.
// A value that is missing altogether is nil.
type null map[string]any

func isAbsent(v any) bool {
	_, isNull := v.(null)
	return v == nil || isNull
}

func isTree(v any) bool {
	_, isObject := v.(map[string]any)
	_, isArray := v.([]any)
	return isObject || isArray
}

// A number keeps the digits that it was written with. Zero is kept as the empty string, so that if takes it as false.
type number string

// maxDigits bounds the whole numbers that are compared and printed exactly.
const maxDigits = 100

func numberFrom(digits string) number {
	if strings.Trim(digits, "-0.") == "" {
		return ""
	}
	return number(digits)
}

func realNumber(f float64) (number, error) {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return "", fmt.Errorf("the result is %v, not a number", f)
	}
	return numberFrom(strconv.FormatFloat(f, 'f', -1, 64)), nil
}

// numberOf takes a number, or text that is one.
func numberOf(v any) (number, error) {
	if n, ok := v.(number); ok {
		return n, nil
	}
	text := strings.TrimSpace(textOf(v))
	f, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil || strings.Trim(text, "0123456789+-.eE") != "":
		return "", fmt.Errorf("%.40q is not a number", text)
	case json.Valid([]byte(text)):
		return numberFrom(text), nil
	}
	return realNumber(f) // such as +5 or 007
}

func (n number) String() string               { return cmp.Or(string(n), "0") }
func (n number) MarshalJSON() ([]byte, error) { return []byte(n.String()), nil }

func (n number) real() float64 {
	f, _ := strconv.ParseFloat(n.String(), 64) // one that is out of range is infinite
	return f
}

// whole returns n if it is written without a fraction.
func (n number) whole() (*big.Int, bool) {
	if len(n) > maxDigits {
		return nil, false
	}
	return new(big.Int).SetString(n.String(), 10)
}

func (n number) compare(other number) int {
	if order := cmp.Compare(n.real(), other.real()); order != 0 {
		return order
	}
	a, aWhole := n.whole()
	b, bWhole := other.whole()
	if aWhole && bWhole { // long ids may differ in digits that a float64 lacks
		return a.Cmp(b)
	}
	return 0
}

// operand returns n as the Go type that a verb of printf takes.
func (n number) operand(verb rune) any {
	switch {
	case strings.ContainsRune("eEfFgG", verb):
		return n.real()
	case !strings.ContainsRune("bdoxX", verb):
		return n.String()
	}
	if whole, ok := n.whole(); ok {
		return whole
	}
	rounded, _ := big.NewFloat(math.Round(n.real())).Int(nil)
	return rounded
}

// textOf returns what v prints as.
func textOf(v any) string {
	switch v := v.(type) {
	case nil, null:
		return ""
	case string:
		return v
	case number:
		return v.String()
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	case map[string]any, []any:
		text, _ := toJSON(v) // it came from JSON
		return text
	}
	return fmt.Sprint(v)
}

func toJSON(v any) (string, error) {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return strings.TrimSuffix(text.String(), "\n"), err
}

// compare orders two values. Text that meets a number is read as one.
func compare(a, b any) (int, error) {
	switch x := a.(type) {
	case string:
		if y, ok := b.(string); ok {
			return strings.Compare(x, y), nil
		}
	case time.Time:
		if y, ok := b.(time.Time); ok {
			return x.Compare(y), nil
		}
	}
	x, err := numberOf(a)
	if err != nil {
		return 0, err
	}
	y, err := numberOf(b)
	return x.compare(y), err
}

func equal(a, b any) bool {
	if isAbsent(a) || isAbsent(b) {
		return isAbsent(a) && isAbsent(b)
	}
	if isTree(a) || isTree(b) {
		return false
	}
	if order, err := compare(a, b); err == nil {
		return order == 0
	}
	return textOf(a) == textOf(b)
}
