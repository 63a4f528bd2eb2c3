package mosquitto

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A setting is one line of mosquitto.conf.
type setting struct {
	place
	key, value string
	used       bool // it is translated, or has a note of its own
}

// The methods of a setting take nil for one that is not given.

func (s *setting) text() string {
	if s == nil {
		return ""
	}
	return s.value
}

func (s *setting) on() bool { return s.text() == "true" }

func (s *setting) number() int64 {
	n, _ := strconv.ParseInt(s.text(), 10, 64) // parseValue has checked it
	return n
}

// A section holds the settings of the broker, of a listener or of a bridge, by key.
type section map[string][]*setting

// peek returns the setting that holds for a key, which is the last, or nil.
func (s section) peek(key string) *setting {
	if len(s[key]) == 0 {
		return nil
	}
	return s[key][len(s[key])-1]
}

// take is peek for a key that is being translated, and so needs no note.
func (s section) take(key string) *setting {
	for _, each := range s[key] {
		each.used = true
	}
	return s.peek(key)
}

// A conf is mosquitto.conf with the files that it includes.
type conf struct {
	file            string
	settings        []*setting
	broker          section
	defaultListener section // what port and bind_address describe
	listeners       []section
	bridges         []section
	secured         bool // a key of ofSecurity has been read
}

func readConf(file string) (*conf, error) {
	content, err := readText(file)
	if err != nil {
		return nil, err
	}
	c := &conf{file: file, broker: section{}, defaultListener: section{}}
	return c, c.parse(file, content, false)
}

// parse reads one file. As in Mosquitto, no listener or bridge reaches from one file into another.
func (c *conf) parse(file, content string, included bool) error {
	listener, bridge := c.defaultListener, section(nil)
	for at, line := range lines(file, content) {
		s, err := parseSetting(at, line)
		if err != nil {
			return err
		}
		c.settings = append(c.settings, s)
		switch s.key {
		case "listener":
			listener = section{}
			c.listeners = append(c.listeners, listener)
		case "connection":
			bridge = section{}
			c.bridges = append(c.bridges, bridge)
		case "per_listener_settings":
			if s.on() && c.secured {
				return at.errorf("per_listener_settings must come before every other security setting")
			}
		}
		owner := c.sectionOf(s.key, listener, bridge)
		if owner == nil {
			return at.errorf("%s needs a connection line before it, in the same file", s.key)
		}
		if len(owner[s.key]) > 0 && (s.key == "password_file" || s.key == "acl_file") {
			return at.errorf("%s is given twice; Mosquitto takes one, or under per_listener_settings one for each listener", s.key)
		}
		owner[s.key] = append(owner[s.key], s)
		if s.key == "include_dir" && !included {
			if err := c.include(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *conf) sectionOf(key string, listener, bridge section) section {
	switch scope := keys[key].scope; {
	case key == "port", key == "bind_address":
		return c.defaultListener
	case scope == ofListener:
		return listener
	case scope == ofBridge:
		return bridge
	case scope == ofSecurity:
		c.secured = true
		return c.securityOf(listener)
	}
	return c.broker
}

// securityOf returns the section that holds a listener's password file and the like.
func (c *conf) securityOf(listener section) section {
	if c.broker.take("per_listener_settings").on() {
		return listener
	}
	return c.broker
}

func parseSetting(at place, line string) (*setting, error) {
	name, value := cutWord(line)
	s := &setting{place: at, key: cmp.Or(aliases[name], name), value: value}
	if strings.HasPrefix(name, "plugin_opt_") || strings.HasPrefix(name, "auth_opt_") {
		s.key = pluginOption
	}
	k, known := keys[s.key]
	switch {
	case !known:
		// It may be a restriction from a later Mosquitto, so passing over it could let more clients in.
		return nil, at.errorf("%.40q is no key of Mosquitto 2.0; remove the line, once you know that it keeps nobody out", name)
	case value == "":
		return nil, at.errorf("%s has no value", s.key)
	case !utf8.ValidString(value):
		return nil, at.errorf("the value of %s is not UTF-8", s.key)
	}
	return s, s.parseValue(k.form)
}

// parseValue leaves the value in its one usual spelling.
func (s *setting) parseValue(f form) error {
	if f != text {
		s.value, _ = cutWord(s.value)
	}
	switch f {
	case boolean:
		if !slices.Contains([]string{"true", "1", "false", "0"}, s.value) {
			return s.errorf("%s must be true or false", s.key)
		}
		s.value = strconv.FormatBool(s.value == "true" || s.value == "1")
	case number:
		if _, err := strconv.ParseInt(s.value, 10, 48); err != nil {
			return s.errorf("%s must be a whole number", s.key)
		}
	case text, word:
	}
	return nil
}

func (c *conf) include(s *setting) error {
	s.used = true
	dir := c.locate(s.value)
	entries, err := os.ReadDir(dir)
	if err != nil {
		return s.errorf("%v", err)
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return compareNames(a.Name(), b.Name()) })
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".conf" || entry.Name() == ".conf" {
			continue
		}
		file := filepath.Join(dir, entry.Name())
		content, err := readText(file)
		if err != nil {
			return s.errorf("%v", err)
		}
		if err := c.parse(file, content, true); err != nil {
			return err
		}
	}
	return nil
}

// compareNames is Mosquitto's order of included files: letter by letter, and a capital just before its small letter.
func compareNames(a, b string) int {
	return slices.CompareFunc([]rune(a), []rune(b), func(x, y rune) int {
		return cmp.Or(cmp.Compare(unicode.ToUpper(x), unicode.ToUpper(y)), cmp.Compare(x, y))
	})
}

// locate returns the path of a file that the configuration names. Mosquitto takes a relative one
// from the folder that it was started in, which is mostly this one or else that of mosquitto.conf.
func (c *conf) locate(path string) string {
	if _, err := os.Stat(path); err == nil || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(c.file), path)
}

// path returns the absolute path that a setting names, or "" if it is not given.
func (c *conf) path(s *setting) string {
	if s == nil {
		return ""
	}
	return absolute(c.locate(s.value))
}

// arguments splits a value at its blanks, and ends it at a comment. The first argument may itself start with #.
func arguments(value string) []string {
	all := strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(blanks, r) })
	if comment := slices.IndexFunc(all[1:], func(a string) bool { return a[0] == '#' }); comment >= 0 {
		return all[:comment+1]
	}
	return all
}
