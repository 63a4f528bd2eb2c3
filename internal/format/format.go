// Package format reshapes a message by a Go template, for rooms, routes, links and feeds.
// It adds what a template lacks for that: JSON values that behave as their users expect,
// a few functions, and a bound on what one message may cost.
package format

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"text/template"

	"bridge/core"
)

const (
	maxTextBytes = 16 << 10

	// A format may write baseOutput bytes, and outputPerByte more for each byte of the body.
	baseOutput    = 256 << 10
	outputPerByte = 4

	// workPerByte is what it may spend, in loops and in the results of functions, for each byte that it may write.
	workPerByte = 4
)

var (
	errTooCostly  = errors.New("the format loops too long, or builds too much text, for a message of this size")
	errAllMissing = errors.New("the message lacks each value that the format prints")
)

// A Format is a compiled template. Several goroutines may use it at once.
type Format struct {
	text  string
	reads reads
	runs  sync.Pool // of *run
}

// Parse compiles text, which must not be empty.
func Parse(text string) (*Format, error) {
	if len(text) > maxTextBytes {
		return nil, fmt.Errorf("a format may have %d bytes, and this one has %d", maxTextBytes, len(text))
	}
	parsed, err := template.New("format").Funcs(new(run).functions()).Parse(text)
	if err != nil {
		return nil, plain(err)
	}
	f := &Format{text: text}
	if f.reads, err = rewrite(parsed); err != nil {
		return nil, err
	}
	f.runs.New = func() any {
		r := new(run)
		r.template = template.Must(parsed.Clone()).Funcs(r.functions()).Funcs(r.hooks())
		return r
	}
	return f, nil
}

// String returns what Parse was given.
func (f *Format) String() string { return f.text }

// Apply returns what f makes of m, or nil if that is only white space. After an error the
// caller must keep the message, and tell Broker.FormatFailed.
func (f *Format) Apply(m *core.Message) ([]byte, error) {
	return f.ApplyText(m, func(m *core.Message) string { return string(m.Body) })
}

// ApplyText is Apply with the caller's own idea of .Text.
func (f *Format) ApplyText(m *core.Message, text func(*core.Message) string) ([]byte, error) {
	r := f.runs.Get().(*run)
	defer f.release(r)
	r.input = input{message: m, text: text, reads: &f.reads}
	r.limit = baseOutput + outputPerByte*int64(len(m.Body))
	r.work = workPerByte * r.limit

	err := r.template.Execute(r, &r.input)
	switch {
	case r.work < 0:
		return nil, errTooCostly
	case err != nil:
		return nil, plain(err)
	case r.printedMissing && r.input.lacksAllKeys():
		return nil, fmt.Errorf("the body has none of the keys that the format reads: %s", strings.Join(f.reads.keys, ", "))
	case len(bytes.TrimSpace(r.output)) > 0:
		return r.output, nil
	case r.printedMissing:
		return nil, errAllMissing
	}
	return nil, nil
}

func (f *Format) release(r *run) {
	*r = run{template: r.template}
	f.runs.Put(r)
}

// A run is one application of a format. It has its own copy of the template, whose functions are bound to it.
type run struct {
	template       *template.Template
	input          input
	output         []byte
	limit          int64 // of output
	work           int64 // what is left to spend
	printedMissing bool
}

func (r *run) Write(p []byte) (int, error) {
	if int64(len(r.output)+len(p)) > r.limit {
		return 0, fmt.Errorf("the format writes more than %d bytes, the most for a message of this size", r.limit)
	}
	if r.output == nil {
		r.output = make([]byte, 0, max(len(p), 64))
	}
	r.output = append(r.output, p...)
	return len(p), nil
}

func (r *run) spend(work int64) error {
	r.work -= work
	if r.work < 0 {
		return errTooCostly
	}
	return nil
}

// templateJargon is what text/template says around the cause of an error.
var templateJargon = regexp.MustCompile(`^template: format:[\d:]+ |executing "format" |error calling \w+: `)

func plain(err error) error {
	return fmt.Errorf("%.300s", templateJargon.ReplaceAllString(err.Error(), ""))
}
