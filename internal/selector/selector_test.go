package selector_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/selector"
)

var sample = &core.Message{
	To: core.QueueAddress("orders"), ID: 7, Time: 1700000000000, Priority: 3, Guarantee: core.AtLeastOnce,
	ContentType: "text/plain", CorrelationID: "c1", Group: "g", ReplyTo: core.TopicAddress("a/b"),
	Body: []byte(` {"temp": 31.5, "n": 10, "id": 9007199254740993, "on": true, "none": null, "name": "caf\u00e9", "quoted": "21",
		"a": {"b": [5, {"c": "x"}], "0": 1}, "odd key": 1, "a.b": 2, "*": 3, "#": 4, "@this": 5, "": 6, "rx-rate": 7, "1st": 8, "n": 11} `),
	Headers: []core.Header{
		{Name: "color", Value: "red"}, {Name: "color", Value: "blue"}, {Name: "n", Value: "10"}, {Name: "m", Value: "9"},
		{Name: "price", Value: "2.50"}, {Name: "zip", Value: "010"}, {Name: "urgent", Value: "true"},
		{Name: "dead-reason", Value: "expired"}, {Name: "two words", Value: "it's"}, {Name: "code", Value: "50%_é"},
		{Name: "big", Value: "9007199254740993"}, {Name: "type", Value: "car"}, {Name: "empty", Value: ""},
		{Name: "long", Value: strings.Repeat("a", 2000)}, {Name: "odd", Value: "NaN"},
	},
}

var conditions = map[string][]string{
	"true": {
		"color = 'red'", "color <> 'blue'", "color != 'Red'", "color > 'green'", "empty = ''", "TRUE", "urgent", "urgent = TRUE",
		"n = 10", "n = 10.0", "n = 1e1", "n = 0xA", "n = 012", "n = 10L", "price = 2.5f", "price > .5", "zip = 10", "zip = '010'",
		"n > m", "n = zip", "n > 9", "n < '9'", "big > 9007199254740992", "big - 1 = 9007199254740992",
		"n + 2 * 3 = 16", "(n + 2) * 3 = 36", "n-1 = m", "n - m = 1", "n - 4 - 3 = 3", "-n = -10", "- -n = +10", "n / 4 = 2.5", "n % 3 = 1",
		"9223372036854775807 + 1 > 0", "big * big > big", "9223372036854775807 - 1 = 9223372036854775806",
		"n BETWEEN 10 AND 11", "n NOT BETWEEN 1 AND 9", "n between m and 20 and urgent", "color BETWEEN 'a' AND 's'",
		"color IN ('green', 'red')", "color NOT IN ('green')", "n IN (-1, 10)",
		"color LIKE 'r_d'", "color LIKE '%'", "color LIKE '%e%'", "color NOT LIKE 'r'", "empty LIKE '%%'",
		`code LIKE '50\%\__' ESCAPE '\'`, "code LIKE '%!%%' ESCAPE '!'",
		"missing IS NULL", "color IS NOT NULL", "Color IS NULL", "missing = 1 OR TRUE", "NOT (missing = 1 AND FALSE)",
		"TRUE OR FALSE AND FALSE", "NOT n = 9",
		"dead-reason = 'expired'", `"two words" = 'it''s'`,
		"JMSPriority = 7", "priority = 7", "JMSDeliveryMode = 'PERSISTENT'", "persistent", "JMSCorrelationID = 'c1'",
		"JMSMessageID = '7'", "JMSTimestamp = 1700000000000", "JMSType = 'car'", "JMSExpiration = 0", "JMSXGroupID = 'g'",
		"content-type = 'text/plain'", "JMSDestination = '/queue/orders'", "reply-to = '/topic/a.b'",
		"$.temp > 30", "$.temp-1 = 30.5", "$.n = n", "$.n / 4 = 2.5", "$.id > 9007199254740992", "$.on", "$.on = TRUE", "$.name = 'café'",
		"$.name LIKE 'caf_'", "$.quoted > 9", "$.quoted = '21'", "$.n IN (9, 10)", "$.a.b[0] = 5", "$.a.b[1].c = 'x'", "$.a.0 = 1",
		`$["odd key"] = 1`, "$['a.b'] = 2", "$['*'] = 3", "$['#'] = 4", "$['@this'] = 5", "$[''] = 6", "$.rx-rate = 7", "$.1st = 8",
		"$.none IS NULL", "$.gone.x IS NULL", "$.a[0] IS NULL", "$.a.b.0 IS NULL", "$.a.b[2] IS NULL", "$.a.b['#'] IS NULL",
		"$.a IS NOT NULL", "$ IS NOT NULL", "$x IS NULL", `"$.temp" IS NULL`, "$['t*'] IS NULL",
	},
	"false": {
		"$.temp > 40", "$.n = '10'", "$.n LIKE '%'", "$.a = $.a", "$.a = 1", "$.on = 1", "$.name > 0",
		"color = 'blue'", "color = 1", "color <> 1", "color = TRUE", "odd > 0", "n = '10.0'", "FALSE", "n NOT BETWEEN 1 AND 10",
		"color IN ('a')", "color LIKE 'R%'", "color LIKE 'red_'", "empty LIKE '_'", "color IS NULL", "missing = 1 AND FALSE",
		"long LIKE '" + strings.Repeat("%a", 100) + "%b'", "n BETWEEN missing AND 5",
	},
	"unknown": {
		"$.gone > 1", "$.none = 1", "$.temp", "$.a + 1 = 1", "$.temp.x = 1",
		"missing = 1", "missing <> 1", "missing", "color", "missing + 1 = 2", "color + 1 = 2", "n / 0 = 1", "n % 0 = 1",
		"missing IN ('a')", "missing NOT IN ('a')", "missing LIKE '%'", "missing NOT LIKE 'a'", "missing BETWEEN 1 AND 2",
		"missing NOT BETWEEN 1 AND 2", "missing = 1 AND TRUE", "missing = 1 OR FALSE", "NOT missing = 1",
	},
}

func selects(t *testing.T, text string) bool {
	t.Helper()
	wants, err := selector.Parse(text)
	if err != nil {
		t.Fatalf("%.80s: %v", text, err)
	}
	return wants(sample)
}

func TestConditionsHaveThreeValues(t *testing.T) {
	for want, texts := range conditions {
		for _, text := range texts {
			got := "unknown"
			if selects(t, text) {
				got = "true"
			} else if selects(t, "NOT ("+text+")") {
				got = "false"
			}
			if got != want {
				t.Errorf("%.80s is %s, want %s", text, got, want)
			}
		}
	}
}

func TestBlankSelectorWantsEverything(t *testing.T) {
	if !selects(t, " ") {
		t.Error("the message was not selected")
	}
}

func TestLongChainsDoNotCountAsNesting(t *testing.T) {
	if !selects(t, strings.Repeat("n = 1 OR ", 2000)+strings.Repeat("1 + ", 2000)+"n = 2010") {
		t.Error("the message was not selected")
	}
}

func TestABodyThatIsNotJSONIsNull(t *testing.T) {
	hot, _ := selector.Parse("$ > 30 OR $.temp > 30")
	unread, _ := selector.Parse("$ IS NULL")
	for body, isJSON := range map[string]bool{
		"31.5": true, " 31\n": true, `"31"`: true, `{"temp": 31}`: true, `{"temp": 31, "x": [` + strings.Repeat("{},", 5000) + `1]}`: true,
		"": false, "31.5 C": false, `{"temp": 31`: false, `x {"temp": 31}`: false, "\xff": false, strings.Repeat("[", 16<<20): false,
	} {
		if m := (&core.Message{Body: []byte(body)}); hot(m) != isJSON || unread(m) == isJSON {
			t.Errorf("%.40q: hot %v, NULL %v", body, hot(m), unread(m))
		}
	}
}

// FuzzKey checks that no key means anything special to the library that finds it.
func FuzzKey(f *testing.F) {
	for _, key := range []string{"a", "a.b", "*", "?", "#", "@this", "|", `\`, "", "..", "!true", "[a]", "{a}", "'", "\n", "é", "<"} {
		f.Add(key, "other")
	}
	f.Fuzz(func(t *testing.T, key, other string) {
		if key == other || !utf8.ValidString(key) || !utf8.ValidString(other) {
			return
		}
		wants, err := selector.Parse("$['" + strings.ReplaceAll(key, "'", "''") + "'] = 1")
		if err != nil {
			t.Fatal(err)
		}
		with, _ := json.Marshal(map[string]int{key: 1, other: 2})
		without, _ := json.Marshal(map[string]int{other: 1})
		if !wants(&core.Message{Body: with}) || wants(&core.Message{Body: without}) {
			t.Errorf("%q is not found in %s alone, but in %s", key, with, without)
		}
	})
}

var mistakes = map[string]string{
	"$. > 1":                    "column 3: expected a key after the dot",
	"$.a[-1] > 1":               "column 4: expected an index or a key in quotes",
	"$[1 > 1":                   "column 2: expected an index or a key in quotes",
	"$['a > 1":                  "column 3: this ' is never closed",
	"color =":                   "column 8: expected a header's name or a value, found the end",
	"color = 'red":              "column 9: this ' is never closed",
	"é == 1":                    `column 4: expected a header's name or a value, found "="`,
	"a = 1 b":                   `column 7: expected an operator or the end, found "b"`,
	"a = 1 && b":                "column 7: '&' has no meaning here",
	"(a = 1":                    "column 7: expected ), found the end",
	"a = 1x":                    `column 5: "1x" is not a number`,
	"a + 1":                     "column 1: expected a condition, found a number",
	"a + 'b' = 1":               "column 5: expected a number, found a string",
	"1 = 'b'":                   "column 5: expected a number, found a string",
	"a AND 'b'":                 "column 7: expected a condition, found a string",
	"a > TRUE":                  "column 1: conditions can only be compared with = and <>",
	"a = NULL":                  "column 5: write IS NULL",
	"a IS 1":                    "column 6: expected NULL",
	"a NOT = 1":                 "column 7: expected BETWEEN, IN or LIKE",
	"a IN ()":                   "column 7: expected a header's name or a value",
	"a BETWEEN 1 OR 2":          "column 13: expected AND",
	"a LIKE b":                  "column 8: expected a string in single quotes",
	"a LIKE 'x' ESCAPE 'ab'":    "column 19: ESCAPE takes a single character",
	"a LIKE 'x!' ESCAPE '!'":    "column 8: the pattern ends in its escape character",
	strings.Repeat("(", 500):    "column 102: this is nested more than 100 deep",
	strings.Repeat("-", 500):    "column 102: this is nested more than 100 deep",
	strings.Repeat("NOT ", 500): "column 405: this is nested more than 100 deep",
}

func TestErrorsPointAtTheColumn(t *testing.T) {
	for text, want := range mistakes {
		if _, err := selector.Parse(text); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", text, err, want)
		}
	}
}

func TestSelectingAllocatesNothing(t *testing.T) {
	wants, err := selector.Parse("color LIKE 'r%' AND price * 2 BETWEEN 1 AND n AND JMSPriority > 4 AND type IN ('bus', 'car') AND $.a.b[1].c = 'x' AND $.temp > 30")
	if err != nil {
		t.Fatal(err)
	}
	if n := testing.AllocsPerRun(100, func() { wants(sample) }); n != 0 || !wants(sample) {
		t.Errorf("%v allocations, selected: %v", n, wants(sample))
	}
}

func FuzzParse(f *testing.F) {
	for _, texts := range conditions {
		for _, text := range texts {
			f.Add(text)
		}
	}
	for text := range mistakes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		wants, err := selector.Parse(text)
		if err != nil {
			if !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "column ") {
				t.Fatalf("%q: %v", text, err)
			}
			return
		}
		if opposite, err := selector.Parse("NOT (" + text + ")"); err == nil && wants(sample) && opposite(sample) {
			t.Fatalf("%q and its negation both hold", text)
		}
	})
}
