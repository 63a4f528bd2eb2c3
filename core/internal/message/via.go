package message

import (
	"slices"
	"strings"

	"bridge/internal/binenc"
)

// NamespacePrefix begins the names of the exchanges, queues and topics of a virtual host.
const NamespacePrefix = "$vhost/"

// SplitNamespace cuts a name after its virtual host's prefix, which is empty for the default host.
func SplitNamespace(name string) (prefix, local string) {
	rest, ok := strings.CutPrefix(name, NamespacePrefix)
	if !ok {
		return "", name
	}
	_, local, _ = strings.Cut(rest, "/")
	return name[:len(name)-len(local)], local
}

// A Via says how a message came through an exchange. Messages share one, so it never changes.
type Via struct {
	Exchange string
	Key      string
	CC       []string // further keys that it was routed by
	Priority uint8    // as its sender gave it, from 0 up. Each queue makes its own Message.Priority of it.

	// Properties are the sender's own encoding of the message's fields and headers, so that
	// receivers of the same protocol get them with their types. The core does not read them.
	Properties string

	// Deaths has one entry for each queue and reason that the message has died of, the latest first.
	Deaths []PastDeath
}

// A PastDeath counts the deaths of a message in one queue, for one reason. The other fields are of the first.
type PastDeath struct {
	Queue    string
	Reason   Reason
	Count    int64
	At       Instant
	Exchange string
	Keys     []string
}

// maxDeaths bounds Via.Deaths. Past it the one that is longest ago is forgotten.
const maxDeaths = 100

// Keys returns Key and CC.
func (v *Via) Keys() []string { return append([]string{v.Key}, v.CC...) }

// AfterDeath returns v with one more death.
func (v *Via) AfterDeath(queue string, why Reason, at Instant) *Via {
	death := PastDeath{Queue: queue, Reason: why, At: at, Exchange: v.Exchange, Keys: v.Keys()}
	others := slices.Clone(v.Deaths)
	if i := slices.IndexFunc(others, func(d PastDeath) bool { return d.Queue == queue && d.Reason == why }); i >= 0 {
		death = others[i]
		others = slices.Delete(others, i, i+1)
	}
	death.Count++
	next := *v
	next.Deaths = append([]PastDeath{death}, others[:min(len(others), maxDeaths-1)]...)
	return &next
}

func (v *Via) size() int {
	if v == nil {
		return 0
	}
	n := len(v.Exchange) + len(v.Key) + sizeOfTexts(v.CC) + len(v.Properties)
	for _, d := range v.Deaths {
		n += len(d.Queue) + len(d.Reason) + len(d.Exchange) + sizeOfTexts(d.Keys)
	}
	return n
}

func sizeOfTexts(texts []string) (n int) {
	for _, text := range texts {
		n += len(text)
	}
	return n
}

func writeVia(w *binenc.Writer, v *Via) {
	w.Text(v.Exchange)
	w.Text(v.Key)
	writeTexts(w, v.CC)
	w.Byte(v.Priority)
	w.Text(v.Properties)
	w.Count(len(v.Deaths))
	for _, d := range v.Deaths {
		w.Text(d.Queue)
		w.Text(string(d.Reason))
		w.Int(d.Count)
		w.Int(int64(d.At))
		w.Text(d.Exchange)
		writeTexts(w, d.Keys)
	}
}

func readVia(r *binenc.Reader) *Via {
	v := &Via{Exchange: r.Text(), Key: r.Text(), CC: readTexts(r), Priority: r.Byte(), Properties: r.Text()}
	for range r.Count() {
		v.Deaths = append(v.Deaths, PastDeath{
			Queue: r.Text(), Reason: Reason(r.Text()), Count: r.Int(), At: Instant(r.Int()), Exchange: r.Text(), Keys: readTexts(r),
		})
	}
	return v
}

func writeTexts(w *binenc.Writer, texts []string) {
	w.Count(len(texts))
	for _, text := range texts {
		w.Text(text)
	}
}

func readTexts(r *binenc.Reader) (texts []string) {
	for range r.Count() {
		texts = append(texts, r.Text())
	}
	return texts
}

// MarkRouted says that an exchange has chosen m's queue. Its sender then needs no
// permission on that queue, and the queue is not made again if it has ended meanwhile.
func MarkRouted(m *Message) { m.routed = true }

// IsRouted reports whether MarkRouted was called. A Copy starts without the mark.
func IsRouted(m *Message) bool { return m.routed }

// MarkTurnedAway says that a full queue has made a dead letter of m as it was published.
func MarkTurnedAway(m *Message) { m.turnedAway = true }

// IsTurnedAway reports whether MarkTurnedAway was called. Only m's publisher may ask.
func IsTurnedAway(m *Message) bool { return m.turnedAway }
