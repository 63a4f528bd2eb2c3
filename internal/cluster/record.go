package cluster

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"bridge/store"
)

func partsOf(length int) int { return (length + partBytes - 1) / partBytes }

// appendParts cuts a value into messages, with tombstones for the parts that it no longer has.
func appendParts(messages []message, name string, value []byte, oldParts int) []message {
	parts := partsOf(len(value))
	for n := range max(parts, oldParts) {
		m := message{Subject: name + "." + strconv.Itoa(n)}
		if n < parts {
			part := value[n*partBytes : min((n+1)*partBytes, len(value))]
			m.Data = append(binary.AppendUvarint(make([]byte, 0, len(part)+2), uint64(parts)), part...)
		}
		messages = append(messages, m)
	}
	return messages
}

func messagesOf(records []store.Record) (messages []message) {
	for _, r := range records {
		messages = appendParts(messages, recordSubject+hex.EncodeToString(r.Key), r.Value, partsOf(r.Replaces))
	}
	return messages
}

// An assembly puts a value together from its parts. If one is missing, it was
// replaced while the value was being read, and the new value follows.
type assembly struct {
	name  string // empty between values
	parts int    // so far
	value []byte
}

// add returns the value that m completes, which is nil for a deletion.
func (a *assembly) add(name string, part int, m message) (value []byte, whole bool) {
	parts, n := binary.Uvarint(m.Data)
	switch {
	case n <= 0:
		*a = assembly{}
		return nil, part == 0
	case part == 0:
		*a = assembly{name: name, parts: 1, value: m.Data[n:]}
	case a.name == name && a.parts == part:
		a.parts, a.value = part+1, append(a.value, m.Data[n:]...)
	default:
		*a = assembly{}
		return nil, false
	}
	if uint64(a.parts) < parts {
		return nil, false
	}
	value, *a = a.value, assembly{}
	return value, true
}

func splitSubject(subject string) (name string, part int, err error) {
	dot := strings.LastIndexByte(subject, '.')
	part, err = strconv.Atoi(subject[dot+1:])
	if err != nil || dot < 0 {
		return "", 0, fmt.Errorf("the stream holds the foreign subject %.100q", subject)
	}
	return subject[:dot], part, nil
}

// An intent is a commit of records. One that is too large for one batch is first written
// whole, as one value, so that the next owner can finish what this one could not.
type intent struct {
	Messages []message
	Count    uint64
	Log      logState
}

// head returns the one that follows the commit.
func (i intent) head() head { return head{Count: i.Count, logState: i.Log} }

func (i intent) encode() ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(i)
	return b.Bytes(), err
}

func parseIntent(value []byte) (i intent, err error) {
	if err := gob.NewDecoder(bytes.NewReader(value)).Decode(&i); err != nil {
		return i, fmt.Errorf("reading an unfinished commit: %w", err)
	}
	return i, nil
}
