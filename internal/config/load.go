package config

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/knadh/koanf/maps"
	"github.com/knadh/koanf/v2"

	"bridge/core"
)

// DefaultFile is read if no file is named and it exists.
const DefaultFile = "bridge.yaml"

const maxFileBytes = 64 << 20

// Find returns the file to read: the one named, or DefaultFile if it is there, or "".
func Find(named string) string {
	if _, err := os.Lstat(DefaultFile); named == "" && !errors.Is(err, fs.ErrNotExist) {
		return DefaultFile
	}
	return named
}

// Load reads a file, or only the defaults for "", and applies the environment,
// given as NAME=VALUE. Any error is an *Error.
func Load(file string, environ []string) (*Config, error) {
	if file == "" {
		return Parse("", nil, environ)
	}
	data, err := readFile(file)
	if err != nil {
		return nil, &Error{[]problem{unreadable(file, err)}}
	}
	return Parse(file, data, environ)
}

func unreadable(file string, err error) problem {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return problem{at: place{Name: file}, text: "cannot be read: " + err.Error()}
}

func readFile(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errors.New("it is larger than " + FormatSize(maxFileBytes))
	}
	return data, err
}

// Parse is Load for the content of a file.
func Parse(file string, data []byte, environ []string) (*Config, error) {
	c, d := defaults(), newDecoder(newEnvironment(environ))
	settings := c.settings()
	d.places[""], d.dir = place{Name: file}, filepath.Dir(file)
	c.DataDir = d.locate(place{}, c.DataDir)

	written := layer{}
	if root := d.parse(file, data); root != nil {
		d.collect(root, "", reflect.ValueOf(c).Elem(), written)
	} else if err := d.err(); err != nil {
		return nil, err
	}
	overrides := d.overrides(settings)
	d.include(c, written, overrides)
	merged := koanf.New(".")
	if err := errors.Join(merged.Load(written, nil), merged.Load(overrides, nil)); err != nil {
		return nil, err
	}
	for _, f := range settings {
		if n, ok := merged.Get(f.key).(*node); ok {
			d.decode(n, f.key, f)
		}
	}
	d.checkUnusedVariables(settings)
	d.complete(c)
	d.check(c)
	if err := d.err(); err != nil {
		return nil, err
	}
	c.Warnings = d.warnings
	return c, nil
}

// ParseRule reads the keys of one rule, without match, from YAML or JSON. It does not read the environment.
func ParseRule(text []byte, on core.Address) (core.Rule, error) {
	d, rule := newDecoder(nil), TopicRule{Match: on.Name}
	fields := fieldsOf(reflect.ValueOf(&rule.QueueKeys).Elem())
	if !on.Queue {
		fields = append(fields, fieldsOf(reflect.ValueOf(&rule.TopicKeys).Elem())...)
	}
	if root := d.parse("", text); root != nil {
		d.decodeSection(root, "", fields)
		d.checkQueueKeys("", rule.QueueKeys)
	}
	return rule.rule(""), d.err()
}

// A layer is what one source sets, by keys such as mqtt.listen. It is a koanf.Provider.
type layer map[string]any

func (l layer) Read() (map[string]any, error) { return maps.Unflatten(l, "."), nil }

func (layer) ReadBytes() ([]byte, error) { return nil, errors.ErrUnsupported }

// collect puts the settings of a section, and of those inside it, into a layer.
func (d *decoder) collect(n *node, path string, section reflect.Value, into layer) {
	for f, entry := range d.entries(n, path, fieldsOf(section)) {
		if key := join(path, f.key); isSection(f.value.Type()) {
			d.places[key] = entry.At
			d.collect(entry, key, f.value, into)
		} else {
			into[key] = entry
		}
	}
}
