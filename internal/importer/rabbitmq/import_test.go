package rabbitmq

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"bridge/core"
	"bridge/internal/auth"
)

func TestGlobsMatchTheNamesThatTheirExpressionDoes(t *testing.T) {
	parts := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", `\.`, ".", ".*", ".+", "^", "$", "|", "(a|ab)", "[ab]", "b?", "a*"}), 1, 5)
	names := rapid.StringMatching(`[ab.]{1,4}`)
	rapid.Check(t, func(t *rapid.T) {
		p, name := parsePattern(strings.Join(parts.Draw(t, "parts"), "")), names.Draw(t, "name")
		got := slices.ContainsFunc(p.globs, func(glob string) bool { return core.MatchQueue(glob, name) })
		if got != (p.exact && p.matches(name)) {
			t.Fatalf("%q say %t", p.globs, got)
		}
	})
	if p := parsePattern(`^(orders\..*|amq\.gen.*)$`); !slices.Equal(p.globs, []string{"orders.*", "amq.gen*"}) {
		t.Errorf("got %q", p.globs)
	}
}

const narrow = `{
"users": [{"name": "u", "password": "p", "tags": ""}, {"name": "t", "password": "p", "tags": "a, b"}],
"permissions": [
  {"user": "u", "vhost": "/", "configure": "", "write": "^(in|jobs)$", "read": "^job\\d+$|^amq.topic$"},
  {"user": "t", "vhost": "/", "configure": "", "write": ".*", "read": ""}],
"topic_permissions": [{"user": "t", "vhost": "/", "exchange": "amq.topic", "write": "^own"}],
"queues": [{"name": "job1", "vhost": "/", "durable": true, "arguments": []}, {"name": "jobs", "vhost": "/", "durable": true}],
"exchanges": [{"name": "in", "vhost": "/", "type": "direct", "durable": true}, {"name": "other", "vhost": "/", "type": "x-odd", "durable": true}]}`

func TestNobodyMayDoMoreThanBefore(t *testing.T) {
	d, err := parseDefinitions([]byte(narrow))
	if err != nil {
		t.Fatal(err)
	}
	im := translate(d)
	c, err := im.Check()
	if err != nil {
		t.Fatal(err)
	}
	policy, err := c.Policy()
	if err != nil {
		t.Fatal(err)
	}
	users := auth.New(policy, nil).NewDirectory()
	for question, want := range map[string]bool{
		"u publish topic:exchange/in/key": true, "u publish topic:exchange/other/key": false, "u publish queue:jobs": false,
		"u subscribe queue:job1": true, "u subscribe queue:jobs": false, "u manage queue:job1": false,
		"u subscribe topic:sensors/a": true, "u subscribe topic:exchange/in/key": false,
		"t publish topic:exchange/in": true, "t publish topic:sensors/a": false, "t publish queue:jobs": true, "t publish queue:$vhost/b/jobs": false,
	} {
		words := strings.Fields(question)
		var on core.Address
		if err := on.UnmarshalText([]byte(words[2])); err != nil || users.Allows(core.Identity{Name: words[0]}, core.Action(words[1]), on) != want {
			t.Errorf("%s: want %t (%v)", question, want, err)
		}
	}
	for _, want := range []string{"no equal among globs", "topic permission", "x-odd", "amq.default", "a, b"} {
		if !strings.Contains(strings.Join(im.Notes(), "\n"), want) {
			t.Errorf("no note says %q: %q", want, im.Notes())
		}
	}
}

func FuzzDefinitions(f *testing.F) {
	f.Add([]byte(narrow))
	f.Add([]byte(`{"rabbit_version": "4", "policies": [{"pattern": "^a", "definition": {"max-length": 1, "dead-letter-exchange": "x"}}], "queues": [{"name": "a", "durable": true}]}`))
	f.Fuzz(func(_ *testing.T, data []byte) {
		if d, err := parseDefinitions(data); err == nil {
			_, _ = translate(d).Check()
		}
	})
}
