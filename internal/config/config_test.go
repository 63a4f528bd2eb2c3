package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"bridge/core"
	"bridge/internal/auth"
)

func parse(t *testing.T, text string, environ ...string) *Config {
	t.Helper()
	c, err := Parse("bridge.yaml", []byte(text), environ)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func printed(t *testing.T, c *Config) string {
	t.Helper()
	var out strings.Builder
	if err := c.Print(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func readText(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestDefaultsAreThePublishedOnes(t *testing.T) {
	spelledOut := parse(t, `
data_dir: data
mqtt:  {listen: "localhost:1883"}
stomp: {listen: "localhost:61613", nack: requeue}
xmpp:  {listen: "localhost:5222", domain: localhost, pubsub_domain: pubsub.localhost, rooms_domain: rooms.localhost}
http:  {listen: "localhost:8080"}
admin: {listen: "localhost:8161"}
limits: {memory: 512 mb, store: 10 gb, temp: 2 gb, when_full: block, block_timeout: none, message_size: 16 mb}
rooms:
  - {room: "{name}", topic: "{name}/#", post_to: "{name}/chat"}
`)
	equal(t, "the defaults", printed(t, parse(t, "")), printed(t, spelledOut))
	equal(t, "open", spelledOut.Open(), true)
}

func TestExampleFileGivesTheDefaultsAndSwitchesAMQPOn(t *testing.T) {
	equal(t, "the example", printed(t, parse(t, readText(t, "../../bridge.yaml"))), printed(t, parse(t, `amqp: {listen: "localhost:5672"}`)))
}

func TestExampleFileWorksWithEveryExampleSwitchedOn(t *testing.T) {
	dir := t.TempDir()
	if _, err := auth.SelfSigned(dir, []string{"localhost"}); err != nil {
		t.Fatal(err)
	}
	if err := os.Link(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "ca.pem")); err != nil {
		t.Fatal(err)
	}
	text := regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(readText(t, "../../bridge.yaml"), "$1")
	c, err := Parse(filepath.Join(dir, "bridge.yaml"), []byte(text),
		[]string{"XMPP_SECRET=s", "CLOUD_PASSWORD=c", "DEV1_PASSWORD=d", "CLUSTER_SECRET=sixteen-characters", "OPS_HASH=" + auth.HashPassword("o")})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "entries", []int{len(c.Queues), len(c.Topics), len(c.Routes), len(c.Rooms), len(c.Links), len(c.Users)}, []int{2, 1, 1, 2, 1, 2})
	equal(t, "certificates read", c.TLS.Certificate != nil && c.TLS.Authorities != nil, true)
	equal(t, "warnings", c.Warnings, nil)
}

func TestManualListsEveryKey(t *testing.T) {
	manual := readText(t, "../../docs/configuration.md")
	var walk func(path string, of reflect.Type)
	walk = func(path string, of reflect.Type) {
		switch {
		case of.Kind() == reflect.Pointer:
			walk(path, of.Elem())
		case of.Kind() == reflect.Slice && isSection(of.Elem()):
			walk(path+"[]", of.Elem())
		case isSection(of):
			for _, f := range fieldsOf(reflect.New(of).Elem()) {
				walk(join(path, f.key), f.value.Type())
			}
		default:
			// These take the same keys as others, and the manual says so.
			twins := strings.NewReplacer("topics[]", "queues[]", "anonymous", "users[]", "roles[]", "users[]", "everyone", "users[]", ".deny[]", ".allow[]", ".in[]", ".out[]")
			if !strings.Contains(manual, "`"+path+"`") && !strings.Contains(manual, "`"+twins.Replace(path)+"`") {
				t.Errorf("docs/configuration.md does not list `%s`", path)
			}
		}
	}
	walk("", reflect.TypeFor[Config]())
}

const sample = `limits:
  memory: 200 mb
  when_full: reject
queues:
  - match: "Bücher*"
    ttl: 1h
    dead_store: queue:Lost
  - match: b
    ttl: 1h
purge_on_start: true
`

func TestFilesAsPeopleSaveThemReadAlike(t *testing.T) {
	utf16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, bom).NewEncoder().String(strings.ReplaceAll(sample, "\n", "\r\n"))
		if err != nil {
			t.Fatal(err)
		}
		return text
	}
	replaced := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(sample) }
	want := printed(t, parse(t, sample))
	for name, text := range map[string]string{
		"byte-order mark":       "\uFEFF" + sample,
		"CRLF":                  replaced("\n", "\r\n"),
		"UTF-16":                utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16, big-endian":    utf16(unicode.BigEndian, unicode.UseBOM),
		"document markers":      "---\n" + sample + "...\n",
		"other letter case":     replaced("limits", "Limits", "ttl", "TTL", "reject", "REJECT", "queue:", "Queue:", "true", "Yes", "1h", "1H"),
		"size without a space":  replaced("200 mb", "200MB"),
		"size in quotes":        replaced("200 mb", `"200 mb"`),
		"no-break space":        replaced("200 mb", "200\u00a0mb"),
		"size with an i":        replaced("200 mb", "200MiB"),
		"size in bytes":         replaced("200 mb", "209715200"),
		"anchors":               "x-hour: &hour {ttl: 1h}\nx-size: &size 200 mb\n" + replaced("ttl: 1h", "<<: *hour", "200 mb", "*size"),
		"own key over a merged": "x-day: &day {ttl: 1d}\n" + replaced("ttl: 1h", "ttl: 1h\n    <<: [*day]"),
	} {
		t.Run(name, func(t *testing.T) { equal(t, "settings", printed(t, parse(t, text)), want) })
	}
}

func TestStringsStayAsWritten(t *testing.T) {
	for _, password := range []string{"007", "4e2", "no", "null", "~", "0x10", "1_000", "2024-01-01", "1:30", "MiXed", "$HOME", "a${"} {
		c := parse(t, "users:\n  - name: "+password+"\n    password: "+password)
		equal(t, "name and password", []string{c.Users[0].Name, c.Users[0].Password}, []string{password, password})
	}
}

func TestMistakesNameTheirLineKeyAndCure(t *testing.T) {
	for text, want := range map[string]string{
		"limits:\n  memroy: 1 gb":                    "2: limits.memroy: unknown key; did you mean memory?",
		"memory: 1 gb":                               "1: memory: unknown key; did you mean memory, indented under limits?",
		"mqtt.listen: off":                           "1: mqtt.listen: unknown key; did you mean listen, indented under mqtt?",
		"stomp: {colour: red}":                       "1: stomp.colour: unknown key; choose from listen, nack",
		"queues:\n- match: a\n  history: 3":          "3: queues[0].history: unknown key",
		"queues:\n- match: a\n  ttl: 60":             `3: queues[0].ttl: "60" needs a unit, such as 60s`,
		"queues:\n- match: a\n  ttl: -1s":            `3: queues[0].ttl: "-1s" is not a duration`,
		"queues:\n- match: a\n  ttl: 999999d":        `3: queues[0].ttl: "999999d" is not a duration`,
		"queues:\n- match: a\n  max_bytes: 0":        "3: queues[0].max_bytes: 0 is not a limit; write none",
		"queues:\n- match: a\n  ttl:":                "3: queues[0].ttl: has no value",
		"queues:\n- ttl: 1s":                         "2: queues[0].match: is missing",
		"queues:\n  match: a":                        "1: queues: takes a list",
		"queues: [{match: a, retry: {max: 1s}}]":     "1: queues[0].retry.delay: is missing",
		"queues:\n- match: a\n  dead_store: lost":    "3: queues[0].dead_store: invalid address \"lost\": write queue:NAME",
		"queues:\n- match: a\n  dead_store: queue:a": "3: queues[0].dead_store: invalid rule: queue:a is its own dead store",
		"topics:\n- match: a/#/b":                    "2: topics[0].match: invalid filter",
		"limits: {when_full: blok}":                  `1: limits.when_full: "blok" is not a choice; did you mean block?`,
		"limits: {memory: lots}":                     `1: limits.memory: "lots" is not a size`,
		"limits: {memory: [1]}":                      "1: limits.memory: takes one value",
		"limits: {memory: 512}":                      "1: limits.memory: 512 is too small; the smallest that works is 256 kb",
		"limits: {store: 100 kb}":                    "1: limits.store: 100 kb is too small; the smallest that works is 1 mb",
		"limits: {temp: 100 kb}":                     "1: limits.temp: 100 kb is too small; the smallest that works is 1 mb",
		"limits: {memory: 1mb, message_size: 1mb}":   "1: limits.message_size: 1 mb does not fit twice into limits.memory; the largest that works is 512 kb",
		"purge_on_start: maybe":                      `1: purge_on_start: "maybe" is neither true nor false`,
		"mqtt: off":                                  "1: mqtt: takes keys with values, such as {listen: ...}",
		"mqtt: {listen: 'localhost:70000'}":          "1: mqtt.listen: \"localhost:70000\" needs a port from 0 to 65535",
		"mqtt: {listen: 'ssl://localhost:1'}":        "1: mqtt.listen: \"ssl://localhost:1\" has an unknown scheme",
		"mqtt: {listen: [off, 'localhost:1']}":       "1: mqtt.listen: off cannot stand in a list",
		"stomp: {listen: '127.0.0.1:1883'}":          "1: stomp.listen: 127.0.0.1:1883 is the address of mqtt.listen too",
		"mqtt: {listen: ':1883'}":                    "1: mqtt.listen: :1883 is not on loopback, and with neither users nor anonymous",
		"anonymous: {}\nadmin: {listen: ':8161'}":    "2: admin.listen: :8161 is not on loopback; add a user with admin: true",
		"mqtt: {receive_maximum: 70000}":             "1: mqtt.receive_maximum: MQTT takes a number from 1 to 65535",
		"http: {allowed_origins: [example.org]}":     `1: http.allowed_origins[0]: "example.org" is not an origin`,
		"xmpp: {domain: a@b}":                        `1: xmpp.domain: "a@b" is not a domain`,
		"xmpp: {component: {server: 'h:1'}}":         "1: xmpp.component.secret: is missing",
		"rooms: [{room: a@b.org, topic: a}]":         "1: rooms[0].room: a room on another server is joined through xmpp.component",
		"queues: [{match: 'a/#'}]":                   `1: queues[0].match: "a/#" matches no queue`,
		"rooms:\n- room: a\n  topic: a/{x}":          "3: rooms[0].topic: {x} is not in the room's name",
		"tls: {cert: config.go}":                     "1: tls.key: is missing",
		"tls: {client_ca: config.go}":                "1: tls.client_ca: config.go holds no certificate",
		"data_dir: ${NOWHERE}":                       "1: data_dir: the environment variable NOWHERE is not set",
		"limits:\n\tmemory: 1 gb":                    "2: this line is indented with a tab",
		"limits:\n  temp: 1 gb\n  Temp: 2 gb":        `3: the key "Temp" is repeated; it is on line 2 too`,
		"data_dir:\u00a0a\nlog: {}":                  "1: this line holds a no-break space",
		"data_dir: a\n---\ndata_dir: b":              "2: a second document starts here",
		"data_dir: a\n# caf\xe9":                     " it holds a control character or is not UTF-8",
		"a\x00:\x00 \x00b\x00":                       " it holds a control character or is not UTF-8",
		"x-a: &a [*a]":                               " it is nested too deeply",

		"links:\n- {name: a, url: 'mqtt://h', client_id: x, out: [{local: a}]}\n- {name: b, url: 'mqtt://h:1883', client_id: x, out: [{local: a}]}": "3: links[1].client_id: is the same as",
		"links:\n- name: a\n  url: ftp://h\n  out: [{local: a}]":                                                                                    "3: links[0].url: the scheme",
		"routes:\n- from: queue:a\n  to: queue:b\n  selector: x = = 1":                                                                              "4: routes[0].selector: ",
		"routes:\n- {from: 'queue:a', to: 'topic:b/#'}":                                                                                             "2: routes[0].to[0]: invalid route",
		"routes:\n- {from: 'queue:a', to: 'topic:b'}\n- {from: 'topic:#', to: 'queue:a'}":                                                           "2: routes[0]: invalid routes: they form a cycle: topic:b -> queue:a -> topic:b",
		"users:\n- {name: a, password: x}\n- {name: A, password: y}":                                                                                "3: users[1].name: is the same as users[0].name",
		"users: [{name: a, password: ''}]":                                                                                                          "1: users[0].password: is empty",
		"users: [{name: a, jids: [a@b/c]}]":                                                                                                         `1: users[0].jids[0]: "a@b/c" is neither a bare JID`,
		"users: [{name: a, allow: [{actions: [publsh], topic: a}]}]":                                                                                "1: users[0].allow[0].actions[0]: \"publsh\" is not a choice; did you mean publish?",
		"users: [{name: a, deny: [{actions: publish}]}]":                                                                                            "1: users[0].deny[0]: names nothing",
		"users: [{name: a, deny: [{actions: publish, topic: '{username}'}]}]":                                                                       "1: users[0].deny[0].topic: {username} is no variable",
		"anonymous: {allow: [{actions: publish, topic: 'a/{user}'}]}":                                                                               "1: anonymous.allow[0]: {user} stands for nobody",
	} {
		_, err := Parse("bridge.yaml", []byte(text), nil)
		if err == nil || !strings.HasPrefix(err.Error(), "bridge.yaml:"+want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%q:\n got %v\nwant bridge.yaml:%s", text, err, want)
		}
	}
}

func TestAllMistakesComeAtOnceInTheOrderOfTheFile(t *testing.T) {
	_, err := Parse("f", []byte("users: [{password: x}]\nlimits: {memory: 1}\nnonsense: 1\nlog: {level: loud}\n"), nil)
	if err == nil {
		t.Fatal("the file was taken")
	}
	equal(t, "lines and keys", regexp.MustCompile(`(?m)^f:\d: [^:]+`).FindAllString(err.Error(), -1),
		[]string{"f:1: users[0].name", "f:2: limits.memory", "f:3: nonsense", "f:4: log.level"})
}

func TestMistakesNeverRepeatASecret(t *testing.T) {
	for _, text := range []string{
		"users: [{name: a, password: *hunter2}]",
		"users: [{name: a, password: !hunter2 x}]",
		"users: [{name: a, password: x,hunter2}]",
		"users: [{name: a, password:hunter2}]",
		"users: [{name: a, password: [hunter2]}]",
		"users: [{name: a, pasword: hunter2}]",
		"users: [{name: a, password_hash: hunter2}]",
		"users: ['a:hunter2']",
		"links: [{name: a, url: 'mqtt://a:hunter2@', out: [{local: a}]}]",
	} {
		if _, err := Parse("f", []byte(text), nil); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestPrintMasksSecrets(t *testing.T) {
	hash := auth.HashPassword("x")
	out := printed(t, parse(t, `
xmpp: {component: {server: "h:1", secret: hunter2}}
users: [{name: a, password: hunter2}, {name: b, password_hash: `+hash+`}]
links:
  - {name: a, url: "wss://u:hunter2@h/mqtt?token=hunter2", out: [{local: a}]}
  - {name: b, url: "mqtt://h", username: u, password: hunter2, out: [{local: a}]}`))
	if strings.Contains(out, "hunter2") || strings.Contains(out, hash) || strings.Count(out, mask) != 5 {
		t.Errorf("printed:\n%s", out)
	}
}

func TestEnvironmentOverridesTheFile(t *testing.T) {
	c := parse(t, "limits: {memory: 1 gb, store: '${SIZE} gb', temp: '${UNSET:-3 gb}'}\nusers: [{name: '$${a}', password: '${BRIDGE_P}'}]",
		"BRIDGE_LIMITS_MEMORY=2gb", "SIZE=5", "BRIDGE_P=a: #${b}", "BRIDGE_MQTT_LISTEN=127.0.0.1:1, tls://[::1]:2", "BRIDGE_HTTP_LISTEN=off")
	equal(t, "limits", []int64{c.Limits.Memory, c.Limits.Store, c.Limits.Temp}, []int64{2 << 30, 5 << 30, 3 << 30})
	equal(t, "user", []string{c.Users[0].Name, c.Users[0].Password}, []string{"${a}", "a: #${b}"})
	equal(t, "mqtt", c.MQTT.Listen, []Endpoint{{"127.0.0.1:1", false}, {"[::1]:2", true}})
	equal(t, "http", c.HTTP.Listen, []Endpoint{})
}

func TestNoVariableIsIgnoredInSilence(t *testing.T) {
	_, err := Parse("", nil, []string{"BRIDGE_MQTT_LISTN=off", "BRIDGE_LIMITS_TEMP=big"})
	for _, want := range []string{"BRIDGE_MQTT_LISTN: this variable sets no key; did you mean BRIDGE_MQTT_LISTEN?", "BRIDGE_LIMITS_TEMP: limits.temp: "} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
	equal(t, "warnings", parse(t, "", "BRIDGE_PORT=1", "BRIDGE_PASSWORD=x").Warnings,
		[]string{"BRIDGE_PORT: this variable sets no key and has no effect"})
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]string{"": "data", "data_dir: a/b": "a/b", "data_dir: " + filepath.Join(dir, "c"): "c"} {
		c, err := Parse(filepath.Join(dir, "f.yaml"), []byte(text), nil)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, text, c.DataDir, filepath.Join(dir, want))
	}
}

func TestDefaultMessageSizeShrinksToFitSmallLimits(t *testing.T) {
	for limits, want := range map[string]int64{
		"memory: 400 kb, store: 10 mb, temp: 64 mb": 100 << 10,
		"store: 1 mb":                           128 << 10,
		"temp: 8 mb":                            1 << 20,
		"memory: none, store: none, temp: none": 16 << 20,
		"store: 8 mb, message_size: 3 mb":       3 << 20,
	} {
		equal(t, limits, parse(t, "limits: {"+limits+"}").Limits.MessageSize, want)
	}
	equal(t, "stanza size", parse(t, "limits: {message_size: 100 mb}").Limits.StanzaSize, 150<<20)
}

func TestPatternInAnotherSpellingGetsAWarning(t *testing.T) {
	c := parse(t, `queues: [{match: "queue:a"}]
users: [{name: a, password: x, admin: true, deny: [{actions: publish, topic: "secret/*"}]}]`)
	equal(t, "warnings", c.Warnings, []string{
		"bridge.yaml:1: queues[0].match: queue: is taken as part of the name; leave it out",
		"bridge.yaml:2: users[0].deny[0].topic: * and > are taken as they stand; a filter's wildcards are + and #, between slashes",
	})
}

func TestKeyWithNothingToDoGetsAWarning(t *testing.T) {
	dir := t.TempDir()
	if _, err := auth.SelfSigned(dir, []string{"localhost"}); err != nil {
		t.Fatal(err)
	}
	authority := "tls: {client_ca: '" + filepath.Join(dir, "cert.pem") + "'}\n"
	for text, want := range map[string]string{
		authority + "xmpp: {listen: off}":                       "tls.client_ca: has no effect, because no listen address starts with tls://",
		"xmpp: {component: {stanza_size: 1 mb}}":                "xmpp.component.stanza_size: has no effect",
		"topics: [{match: a, retry: {delay: none, factor: 2}}]": "topics[0].retry: has no effect",
		"users: [{name: a, admin: true, jids: a@example.org}]":  "users[0].jids: has no effect",
		"users: [{name: 'a:b', admin: true, password: x}]":      "users[0].name: cannot log in to the admin listener",
	} {
		if got := parse(t, text).Warnings; len(got) != 1 || !strings.HasPrefix(got[0], "bridge.yaml:1: "+want) {
			t.Errorf("%s: got %q, want %s", text, got, want)
		}
	}
	equal(t, "warnings when STARTTLS uses it", len(parse(t, authority).Warnings), 0)
}

func TestEmptyListOfUsersDoesNotOpenTheBroker(t *testing.T) {
	for _, text := range []string{"users: []", "users:", "anonymous:"} {
		if c := parse(t, text); c.Open() || len(c.Warnings) != 1 {
			t.Errorf("%s: open is %v, with warnings %q", text, c.Open(), c.Warnings)
		}
	}
}

func TestRulesReachTheCoreWithTheirLines(t *testing.T) {
	s := parse(t, `queues:
  - {match: "a*", ttl: 1d12h, max_messages: none, retry: {delay: 500ms}}
topics:
  - {match: "t/#", history: 1_000, dead_store: none}
routes:
  - {from: "queue:a", to: "topic:t", keep: false}`).Settings()
	equal(t, "queues", s.Queues, []core.Rule{{
		Match: "a*", Source: "bridge.yaml:2", TTL: new(36 * time.Hour), MaxMessages: new(int64(0)),
		Retry: &core.Retry{Delay: 500 * time.Millisecond, Factor: 1},
	}})
	equal(t, "topics", s.Topics, []core.Rule{{Match: "t/#", Source: "bridge.yaml:4", History: new(int64(1000)), DeadStore: &core.Address{}}})
	equal(t, "routes", s.Routes, []core.Route{{
		From: core.QueueAddress("a"), To: []core.Address{core.TopicAddress("t")}, Move: true, Source: "bridge.yaml:6",
	}})
}

func TestRuleFromTheAPICannotReadTheEnvironment(t *testing.T) {
	rule, err := ParseRule([]byte(`{"dead_store": "queue:${PATH}", "max_bytes": 1024}`), core.QueueAddress("q"))
	equal(t, "error", err, nil)
	equal(t, "rule", rule, core.Rule{Match: "q", DeadStore: new(core.QueueAddress("${PATH}")), MaxBytes: new(int64(1024))})

	_, err = ParseRule([]byte(`{"history": 1}`), core.QueueAddress("q"))
	if err == nil || !strings.HasPrefix(err.Error(), "history: unknown key") {
		t.Errorf("a queue's history: got %v", err)
	}
}

func TestSuccessorNamesChangesAndKeepsWhatNeedsARestart(t *testing.T) {
	running := parse(t, "users: [{name: a, password: x}]\nqueues: [{match: a, ttl: 60s}]")
	next := parse(t, "\nqueues: [{match: a, ttl: 1m}]\nusers: [{name: a, password: y}]\nlimits: {store: 1 gb}\nmqtt: {listen: off}\ndata_dir: b")
	changed, needsRestart, err := next.Succeed(running)
	equal(t, "error", err, nil)
	equal(t, "changed", changed, []string{"limits.store", "users"})
	equal(t, "needs a restart", needsRestart, []string{"data_dir", "mqtt.listen"})
	equal(t, "mqtt", next.MQTT.Listen, running.MQTT.Listen)
}

func TestSuccessorCannotOpenAnAddressThatStaysBound(t *testing.T) {
	running := parse(t, "mqtt: {listen: ':1883'}\nusers: [{name: a, password: x}]")
	if _, _, err := parse(t, "").Succeed(running); err == nil || !strings.Contains(err.Error(), ":1883 is not on loopback") {
		t.Errorf("got %v", err)
	}
}

// FuzzParse holds that any text is either refused in a readable way, or prints as a file that means the same.
func FuzzParse(f *testing.F) {
	example := readText(f, "../../bridge.yaml")
	f.Add(sample)
	f.Add("cluster: {name: n1, listen: 'a:1', peers: ['b:1', 'c:1'], secret: longer than its mask}")
	for section := range strings.SplitSeq(example, "\n\n") {
		f.Add(regexp.MustCompile(`(?m)^#(\w|  )`).ReplaceAllString(section, "$1"))
	}
	namesFile := regexp.MustCompile(`(?i)\b(cert|key|ca|client_ca|credentials|include|jwks)\W*:`)
	f.Fuzz(func(t *testing.T, text string) {
		if namesFile.MatchString(strings.ReplaceAll(text, "\x00", "")) {
			return // the fuzzer must not open files of its own choosing
		}
		c, err := Parse("f", []byte(text), nil)
		if err != nil {
			if _, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(err.Error(), "f") {
				t.Fatalf("the refusal names no file: %v", err)
			}
			return
		}
		if _, err := c.Policy(); err != nil {
			t.Fatalf("taken, but: %v", err)
		}
		if len(c.Links) > 0 || c.Clustered() || slices.ContainsFunc(c.Users, func(u User) bool { return u.PasswordHash != "" }) {
			return // their masks are no values
		}
		first := printed(t, c)
		equal(t, "printed again", printed(t, parse(t, first)), first)
	})
}
