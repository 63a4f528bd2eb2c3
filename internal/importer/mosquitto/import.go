// Package mosquitto translates the files of Mosquitto 2.0 into a configuration and a data folder.
//
// It owns the grammars of mosquitto.conf, of password and ACL files and of mosquitto.db. The
// result never lets a client do what Mosquitto would have refused: where a restriction has no
// equivalent, what it restricts is left out. Each line that does not carry over gets a Note.
package mosquitto

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"bridge/internal/config"
)

// A Note says what did not carry over as it was.
type Note struct {
	File string
	Line int // zero if it is about the whole file
	Text string
}

func (n Note) String() string {
	if n.Line == 0 {
		return n.File + ": " + n.Text
	}
	return fmt.Sprintf("%s:%d: %s", n.File, n.Line, n.Text)
}

// An Import is one Mosquitto installation, translated.
type Import struct {
	conf      *conf
	listeners []*listener // those that carry over
	links     []*linkEntry
	users     map[string]*userEntry
	document  document
	notes     []Note
}

// Read translates mosquitto.conf and the files that it names. It fails on what Mosquitto would not start with.
func Read(file string) (*Import, error) {
	c, err := readConf(file)
	if err != nil {
		return nil, err
	}
	im := &Import{conf: c}
	for _, step := range []func() error{im.translateListeners, im.translateAccess, im.translateBridges, im.translateLimits} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return im, nil
}

// Check returns the configuration as the broker would read it, or its mistakes, such as a certificate that is missing.
func (im *Import) Check() (*config.Config, error) {
	return config.Parse(config.DefaultFile, im.YAML(), nil)
}

// Notes returns what has not carried over so far, in the order of the files and their lines.
func (im *Import) Notes() []Note {
	notes := slices.Clone(im.notes)
	for _, s := range im.conf.settings {
		if k := keys[s.key]; !s.used && s.value != k.harmless {
			notes = append(notes, s.note("%s is left out: %s", s.key, cmp.Or(k.why, "it has no effect here")))
		}
	}
	slices.SortStableFunc(notes, func(a, b Note) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line)) })
	return slices.Compact(notes)
}

func (im *Import) note(at place, format string, args ...any) {
	im.notes = append(im.notes, at.note(format, args...))
}

// absolute returns a path that holds wherever the configuration is saved.
func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path
}
