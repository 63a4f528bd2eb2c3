package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
)

// Most commits are small, and most of their messages are acked soon. As records, each such commit would cost several
// messages in the stream and as many tombstones, and JetStream keeps every subject in memory. So, as on a single
// node, a small commit is one entry of a log. Now and then the owner folds the log: it writes what is left of it as records.

// logEntries is the most between two folds. Each has a subject, which the entry of that number after the next fold takes over.
const logEntries = 256

// A logState is what a head says of the log.
type logState struct {
	Folded   uint64 `json:"folded,omitempty"`       // the records hold all entries up to this sequence number
	Subjects int    `json:"log_subjects,omitempty"` // how many of those entries are still in the stream
}

func entrySubject(number int) string { return logSubject + strconv.Itoa(number) }

// appendEntry returns once a majority has synced the entry, or reports that the log must be folded first.
func (w *writer) appendEntry(ctx context.Context, entry []byte) (fits bool, err error) {
	if w.entries == logEntries || len(entry) > partBytes {
		return false, nil
	}
	if err := w.write(ctx, []message{{entrySubject(w.entries), entry}}, w.at.Head); err != nil {
		return true, err
	}
	w.entries++
	return true, nil
}

// fold is commit for messages that hold all that is in the log.
func (w *writer) fold(ctx context.Context, messages []message, count uint64) error {
	for number := w.entries; number < w.at.Head.Subjects; number++ {
		messages = append(messages, message{Subject: entrySubject(number)})
	}
	if err := w.commit(ctx, intent{messages, count, logState{w.at.Sequence, w.entries}}); err != nil {
		return err
	}
	w.entries = 0
	return nil
}

// An unfolded is the entries that a follower has read, and that its copy lacks.
type unfolded []stored

func (u *unfolded) add(m stored) {
	if len(m.Data) == 0 {
		return
	}
	if m.Subject == entrySubject(0) { // there has been a fold, whose head a later one may have replaced
		*u = nil
	}
	*u = append(*u, m)
}

func (u *unfolded) dropFolded(s logState) {
	*u = slices.DeleteFunc(*u, func(m stored) bool { return m.sequence <= s.Folded })
}

// entries fails if one is missing.
func (u *unfolded) entries() ([][]byte, error) {
	entries := make([][]byte, len(*u))
	for number, m := range *u {
		if m.Subject != entrySubject(number) {
			return nil, fmt.Errorf("the stream has %s in the place of %s", m.Subject, entrySubject(number))
		}
		entries[number] = m.Data
	}
	return entries, nil
}
