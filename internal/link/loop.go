package link

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"bridge/core"
	"bridge/mapping"
)

const (
	// viaHeader lists the stamps of the links that a message has crossed.
	viaHeader   = "bridge-via"
	stampLength = 12
	maxHops     = 16

	echoTime  = time.Minute
	maxEchoes = 100_000
)

var errLoop = fmt.Errorf("%w route: the message has crossed this link before, or %d others", core.ErrInvalid, maxHops)

// stamp notes in m that it crosses the link under the remote name there, and
// returns errLoop if it has done so before. The name is part of the stamp, so
// that a reply which copies its request's headers is not taken for it.
func (l *link) stamp(m *core.Message, there core.Address) error {
	own := digest(l.clientID, []byte(there.String()))[:stampLength]
	via, _ := m.Header(viaHeader)
	if strings.Contains(via, own) || strings.Count(via, ",") >= maxHops-1 {
		return errLoop
	}
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), isVia)
	m.Headers = append(m.Headers, core.Header{Name: viaHeader, Value: strings.TrimPrefix(via+","+own, ",")})
	return nil
}

func isVia(h core.Header) bool { return h.Name == viaHeader }

func digest(name string, body []byte) string {
	sum := sha256.New()
	sum.Write(append([]byte(name), 0))
	sum.Write(body)
	return hex.EncodeToString(sum.Sum(nil)[:12])
}

func messageDigest(m *core.Message) string { return digest(mapping.Path(m.To), m.Body) }

// echoes are the messages that the remote is about to send back with nothing to
// mark them as ours. Each cancels one arrival with the same name and body. If
// that was somebody else's, the echo then stands in for it, so the count is right.
type echoes struct {
	due   map[string]echo
	swept time.Time
}

type echo struct {
	count int
	until time.Time
}

// expect takes the messageDigest of what was sent.
func (es *echoes) expect(key string) {
	now := time.Now()
	if es.due == nil {
		es.due = map[string]echo{}
	}
	if now.Sub(es.swept) > echoTime/4 {
		maps.DeleteFunc(es.due, func(_ string, e echo) bool { return now.After(e.until) })
		es.swept = now
	}
	if e, ok := es.due[key]; ok || len(es.due) < maxEchoes {
		es.due[key] = echo{e.count + 1, now.Add(echoTime)}
	}
}

// take reports whether m, under its remote name, was expected.
func (es *echoes) take(m *core.Message) bool {
	if len(es.due) == 0 {
		return false
	}
	key := messageDigest(m)
	e := es.due[key]
	expected := time.Now().Before(e.until)
	e.count--
	if expected && e.count > 0 {
		es.due[key] = e
	} else {
		delete(es.due, key)
	}
	return expected
}
