// Package scan says which messages a purge takes that has to read through its queue, and how far it has come.
package scan

import (
	"encoding/json"
	"fmt"
	"slices"

	"bridge/core/internal/entrylist"
	"bridge/core/internal/policy"
	"bridge/core/operator"
)

// A Purge goes through a queue oldest first. The consumers go on meanwhile, but get no
// message that it has yet to reach, unless it would leave that. The queue's lock guards what changes.
type Purge struct {
	operator.Scope
	Required entrylist.Flags // It looks only at entries that have all of these.
	Match    policy.Selector // nil takes them all, and reads none

	Reached uint64
	Removed int64
	Cut     *Cut // set once it is known, and stored, which entries are left to remove
}

// Covers reports whether the purge takes an entry if its message matches.
func (p *Purge) Covers(en *entrylist.Entry) bool {
	if p.Cut != nil {
		_, in := p.Cut.Run(en.ID)
		return in
	}
	return en.Flags&p.Required == p.Required && en.ID <= p.UpTo
}

// Done reports whether it has nothing left to look at.
func (p *Purge) Done() bool { return p.Removed == p.Limit || p.Reached >= p.UpTo }

// NeedsCut reports whether it has none, and could tell its messages without reading them.
func (p *Purge) NeedsCut() bool {
	return p.Cut == nil && p.Match == nil && p.Required == 0 && !p.DryRun && !p.Done()
}

// A Cut says which messages a counted purge with no selector takes. Like a fence, it is stored in one small write,
// so later messages need not wait until each of those is removed. Unlike a fence, it spares what has been sent.
type Cut struct {
	Queue string `json:"queue"`
	entrylist.Range
	Key string `json:"-"` // of its record
}

// CutOff makes c the purge's cut: as many of the waiting entries as its limit has left. spared are the ids that are out with consumers.
func (p *Purge) CutOff(c *Cut, waiting entrylist.Lists, spared []uint64) {
	c.Range = entrylist.Range{After: p.Reached, UpTo: p.UpTo}
	waiting.Shorten(&c.Range, p.Limit-p.Removed)
	c.Except = append(c.Except, spared...)
	slices.Sort(c.Except)
	p.Cut, p.UpTo = c, c.UpTo
}

// Record returns the cut as it is stored.
func (c *Cut) Record() []byte {
	value, _ := json.Marshal(c) // It has only text and whole numbers.
	return value
}

// Resume returns the purge that finishes a stored cut.
func Resume(key string, record []byte) (*Purge, error) {
	c := &Cut{Key: key}
	if err := json.Unmarshal(record, c); err != nil {
		return nil, fmt.Errorf("reading the stored purge %.200q: %w", key, err)
	}
	return &Purge{Scope: operator.NewScope(c.UpTo, nil, false), Reached: c.After, Cut: c}, nil
}
