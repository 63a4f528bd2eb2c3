package format_test

import (
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"bridge/core"
	"bridge/internal/format"
)

const reading = `{"temp": 31, "volts": 3.30, "zero": 0, "id": 12345678901234567891, "big": 1000000, "name": "a \"b\"", "none": null,
	"text": "21.5", "on": true, "at": 1700000000, "ms": 1700000000123, "when": "2026-01-31T12:00:00Z", "odd key": 1,
	"list": [1, 2.5, null], "deep": {"n": 7, "none": null},
	"alerts": [{"labels": {"host": "a"}, "annotations": {"summary": "full"}}, {"labels": {"host": "b"}}]}`

func apply(t testing.TB, text, body string) (string, error) {
	t.Helper()
	f, err := format.Parse(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	out, err := f.Apply(&core.Message{
		To: core.TopicAddress("site/hall a/temp"), Body: []byte(body), Time: 1700000000000,
		Headers: []core.Header{{Name: "unit", Value: "C"}, {Name: "unit", Value: "F"}},
	})
	return string(out), err
}

var results = map[string]string{
	`{{.Topic}} {{.Headers.unit}} {{.Time.UnixMilli}}`:                             "site/hall a/temp C 1700000000000",
	`{{.JSON.volts}} {{.JSON.id}} {{.JSON.big}} {{.JSON.zero}} {{.JSON.on}}`:       "3.30 12345678901234567891 1000000 0 true",
	`{{gt .JSON.temp 30.0}} {{gt .JSON.temp 31}} {{le .JSON.volts 4}}`:             "true false true",
	`{{eq .JSON.volts 3.3}} {{eq .JSON.temp "31"}} {{eq .JSON.on true}}`:           "true true true",
	`{{eq .JSON.id "12345678901234567890"}} {{eq .JSON.name 1 "a \"b\""}}`:         "false true",
	`{{gt .JSON.text 9}} {{lt "10" "9"}} {{ne .JSON.deep.n 7}}`:                    "true true false",
	`{{gt .JSON.gone 1}} {{lt .JSON.none 1}} {{eq .JSON.gone ""}}`:                 "false false false",
	`{{if .JSON.zero}}a{{end}}{{if .JSON.none}}b{{end}}{{if .JSON.temp}}c{{end}}`:  "c",
	`{{printf "%.1f %d %d %03d" .JSON.temp .JSON.id .JSON.volts 7}}`:               "31.0 12345678901234567891 3 007",
	`{{printf "%5s|%v|%q|%.1f|%x" .JSON.temp .JSON.volts "a" .JSON.name 255}}`:     `   31|3.30|"a"|a "b"|ff`,
	`{{.JSON.temp}}[{{.JSON.gone.x}}{{.JSON.none.x}}{{.JSON.none}}{{.Headers.x}}]`: "31[]",
	`{{.JSON.temp}}[{{printf "%.1f" .JSON.gone}}{{index .JSON.gone 3}}]`:           "31[]",
	`{{range .JSON.alerts}}{{.labels.host}}:{{.annotations.summary}};{{end}}`:      "a:full;b:;",
	`{{index .JSON "odd key"}} {{index .JSON.list 1}} {{len .JSON.list}}`:          "1 2.5 3",
	`{{.JSON.gone | default "n/a"}} {{default 5 .JSON.zero}}`:                      "n/a 0",
	`{{.JSON.gone | round 1 | default "?"}} {{round 1 2.25}} {{round 0 100.2}}`:    "? 2.3 100",
	`{{add 0.1 0.2}} {{sub .JSON.id 1}} {{mul .JSON.text 2}} {{div 1 4}}`:          "0.3 12345678901234567890 43 0.25",
	`{{json (number "007")}} {{json .JSON.name}} {{json .JSON.gone}}`:              `7 "a \"b\"" null`,
	`{{json .JSON.list}} {{.JSON.deep}} {{json .JSON.zero}}`:                       `[1,2.5,null] {"n":7,"none":null} 0`,
	`{{level 1 .Topic}} {{.Topic | level -1}} {{level 9 .Topic | default "-"}}`:    "hall a temp -",
	`{{tag .Topic}} {{.Topic | replace "/" "." | upper}} {{urlquery .Topic}}`:      `site/hall\ a/temp SITE.HALL A.TEMP site%2Fhall+a%2Ftemp`,
	`{{(time .JSON.at).Unix}} {{(time .JSON.ms).UnixMilli}}`:                       "1700000000 1700000000123",
	`{{(time .JSON.when).UTC | date "15:04"}} {{date "2006" .JSON.at}}`:            "12:00 2023",
	`{{define "n"}}<{{.n}}>{{end}}{{template "n" .JSON.deep}}`:                     "<7>",
	`{{$t := .JSON.temp}}{{with .JSON.deep}}{{.n}} {{$t}} {{$.JSON.big}}{{end}}`:   "7 31 1000000",
	"{{if lt .JSON.temp 0}}frost{{end}} \n":                                        "",
}

func TestFormatsGiveWhatTheirAuthorsExpect(t *testing.T) {
	for text, want := range results {
		if got, err := apply(t, text, reading); err != nil || got != want {
			t.Errorf("%s gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestABodyMayBeOneValueOrAnyBytes(t *testing.T) {
	if got, err := apply(t, `{{if gt .JSON 30}}{{.JSON}}{{end}}`, "31.5\n"); got != "31.5" {
		t.Errorf("got %q, %v", got, err)
	}
	large := strings.Repeat("\x00\xff", 1<<20)
	if got, err := apply(t, `{{.Text}}`, large); got != large {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestFailuresSayWhy(t *testing.T) {
	for _, c := range []struct{ text, body, want string }{
		{`{{.JSON.temp}}`, "off", "the body is not JSON"},
		{`{{.JSON.temp}}`, strings.Repeat("[", 1<<24), "the body is not JSON"},
		{`{{.JSON.temp}} C`, `{"other": 1}`, "none of the keys that the format reads: temp"},
		{`{{.JSON.deep.gone}}`, reading, "lacks each value"},
		{`{{gt .JSON.name 1}}`, reading, "is not a number"},
		{`{{div 1 .JSON.zero}}`, reading, "division by zero"},
		{`{{add .JSON 1}}`, "1e999999999", "too large"},
		{`{{time .JSON.name}}`, reading, "neither a Unix time"},
		{`{{.JSON.a}}`, `{"a": [` + strings.Repeat("0,", 1<<19) + `0]}`, "more than 1048576 bytes"},
		{`{{range 9}}{{printf "%99999d" 1}}{{end}}`, "", "writes more than 262144 bytes"},
		{`{{range 1000000000}}{{end}}`, "", "loops too long"},
		{`{{template "format"}}`, "", "loops too long"},
		{`{{$x := "a"}}{{range 99}}{{$x = print $x $x}}{{end}}`, "", "builds too much"},
		{`{{$x := "1"}}{{range 99}}{{$x = $.Time.Format $x}}{{end}}`, "", "builds too much"},
		{`{{replace "" .Text .Text}}`, strings.Repeat("a", 1<<20), "builds too much"},
	} {
		if got, err := apply(t, c.text, c.body); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %.40q, %v; want the error %q", c.text, got, err, c.want)
		}
	}
}

func TestMistakesAreRefusedAtOnce(t *testing.T) {
	for text, want := range map[string]string{
		`{{.Text`:                             "unclosed action",
		`{{if .JSON.a}}{{.Txt}}{{end}}`:       "no .Txt",
		`{{range .JSON.a}}{{$.topic}}{{end}}`: "no .topic",
		`{{rnd 1 2}}`:                         `function "rnd" not defined`,
		`{{_repeat -9}}`:                      "not defined",
		strings.Repeat("a", 1<<15):            "may have 16384 bytes",
	} {
		if _, err := format.Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %s", text, err, want)
		}
	}
}

func TestOneFormatServesManyGoroutines(t *testing.T) {
	f, _ := format.Parse(`{{printf "%d" .JSON}}`)
	var group sync.WaitGroup
	for _, body := range []string{"1", "22", "333"} {
		group.Go(func() {
			for range 500 {
				if got, err := f.Apply(&core.Message{Body: []byte(body)}); string(got) != body {
					t.Errorf("%s gives %q, %v", body, got, err)
				}
			}
		})
	}
	group.Wait()
}

func FuzzFormat(f *testing.F) {
	for text := range results {
		f.Add(text, reading)
	}
	f.Fuzz(func(t *testing.T, text, body string) {
		parsed, err := format.Parse(text)
		if err != nil {
			return
		}
		out, err := parsed.Apply(&core.Message{Body: []byte(body)})
		if len(out) > 256<<10+4*len(body) || err != nil && strings.Contains(err.Error(), "runtime error") {
			t.Fatalf("%d bytes, %v", len(out), err)
		}
	})
}

func BenchmarkLineProtocol(b *testing.B) {
	f, _ := format.Parse("reading,topic={{tag .Topic}} temp={{.JSON.temp}}")
	m := &core.Message{To: core.TopicAddress("sensors/a"), Body: []byte(reading)}
	for b.Loop() {
		if _, err := f.Apply(m); err != nil {
			b.Fatal(err)
		}
	}
}

func TestTheManualsExamplesGiveWhatItSays(t *testing.T) {
	manual, err := os.ReadFile("../../docs/formats.md")
	if err != nil {
		t.Fatal(err)
	}
	rows := regexp.MustCompile("(?m)^\\| (`\\{\\{.*?) \\| (.*?) \\|").FindAllStringSubmatch(string(manual), -1)
	if len(rows) < 10 {
		t.Fatalf("the manual has %d rows of examples", len(rows))
	}
	for _, row := range rows {
		f, err := format.Parse(row[1])
		if err != nil {
			t.Fatalf("%s: %v", row[1], err)
		}
		if got, err := f.Apply(new(core.Message)); string(got) != row[2] {
			t.Errorf("%s gives %s, %v; want %s", row[1], got, err, row[2])
		}
	}
}
