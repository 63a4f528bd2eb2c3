package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// loadFiles writes some files into a folder, and loads the one named bridge.yaml.
func loadFiles(t *testing.T, files map[string]string) (*Config, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load("bridge.yaml", nil)
}

func TestIncludedListsAreAppendedInTheOrderOfTheNames(t *testing.T) {
	c, err := loadFiles(t, map[string]string{
		"bridge.yaml":   "include: [conf.d/*.yaml, '*.yaml', conf.d/a.yaml]\nqueues: [{match: main}]",
		"conf.d/b.yaml": "queues: [{match: b}]\ndata_dir: here",
		"conf.d/a.yaml": "\uFEFFqueues:\r\n- match: a\r\n",
		"conf.d/c.yaml": "# nothing yet", "conf.d/.#a.yaml": "an editor's lock", "conf.d/a.yaml~": "a backup",
	})
	if err != nil {
		t.Fatal(err)
	}
	var sources []string
	for _, rule := range c.Settings().Queues {
		sources = append(sources, rule.Match+" "+filepath.ToSlash(rule.Source))
	}
	equal(t, "rules", sources, []string{"main bridge.yaml:2", "a conf.d/a.yaml:2", "b conf.d/b.yaml:1"})
	equal(t, "a relative path", c.DataDir, filepath.Join("conf.d", "here"))
}

func TestMistakesAmongIncludedFilesNameTheirPlaces(t *testing.T) {
	for _, c := range []struct{ main, included, want string }{
		{"include: a.yaml\nlog: {level: info}", "log: {level: warn}", "a.yaml:1: log.level: is set at bridge.yaml:2 too"},
		{"include: a.yaml\nusers: [{name: u}]", "users: [{name: U}]", "a.yaml:1: users[1].name: is the same as users[0].name at bridge.yaml:2"},
		{"include: a.yaml\nusers: []", "users: {name: u}", "a.yaml:1: users: takes a list"},
		{"include: a.yaml", "include: b.yaml", "a.yaml:1: include: only the main file"},
		{"include: a.yaml", "\nuser: []", "a.yaml:2: user: unknown key"},
		{"include: b.yaml", "", "b.yaml: cannot be read"},
		{"include: conf.d/*.yaml", "", "bridge.yaml:1: include: open conf.d"},
		{"include: '*/a.yaml'", "", "bridge.yaml:1: include: only the file's name"},
	} {
		if _, err := loadFiles(t, map[string]string{"bridge.yaml": c.main, "a.yaml": c.included}); err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("got %v, want %s", err, c.want)
		}
	}
}

func TestAccessThatCannotWorkIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"roles: [{name: device}]\nusers: [{name: a, roles: devise}]":      "did you mean device?",
		"anonymous: {listeners: '127.0.0.1:1884'}":                        "no listener has the address",
		"roles: [{name: r, admin: true}]\nanonymous: {roles: r}":          "has admin: true",
		"everyone: {allow: [{actions: publish, topic: a, override: on}]}": "is only for the allow of a user",
		"users: [{name: a, password_hash: '$7$101$c2FsdA==$c2hvcnQ='}]":   "is cut short",
		"auth: {certificates: {}}":                                        "needs tls.client_ca",
		"auth: {any_password: {}}":                                        "name the listeners",
		"auth: {jwt: {jwks: missing.json}}":                               "missing.json",
		"auth: {http: {url: 'ftp://host'}}":                               "starts with http",
		"tls: {require_client_cert: true}":                                "needs tls.client_ca",
		"tls: {record_size: 100}":                                         "too small",
		"trusted_proxies: proxy.example.org":                              "neither an IP address nor a network",
	} {
		if _, err := Parse("f", []byte(text), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestPlaceholderThatStaysTextGetsAWarning(t *testing.T) {
	const user = "users: [{name: a, password: x, allow: [{actions: publish, "
	for text, want := range map[string]string{
		user + "topic: 'cmd/%u/#'}]}]":                       "%u is taken as text; write {user}",
		user + "topic: [a, 'd/%c']}]}]":                      "%c is taken as text; write {client}",
		user + "topic: 'cmd/%u/{x}', placeholders: none}]}]": "",
		user + "topic: 'caf%c3%a9'}]}]":                      "",
		"topics: [{match: 'd/{client}/#', ttl: 1h}]":         "topics[0].match: {client} is taken as text",
		"routes: [{from: 'topic:a', to: 'topic:b/%u'}]":      "routes[0].to[0]: %u is taken as text",
		"rooms: [{room: '{user}', topic: 'u/{user}'}]":       "",
	} {
		if got := strings.Join(parse(t, text).Warnings, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestDurationsMayBeSpelledOut(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30 min": 30 * time.Minute, "1 hour": time.Hour, "2w": 14 * day, "1 Day 12 hours": 36 * time.Hour, "1.1s": 1100 * time.Millisecond,
		"1 month": 0, "1h30": 0, "min": 0,
	} {
		if got, err := ParseDuration(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}
