package fleet

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"bridge/core"
)

const (
	// mostWaitingBytes bounds what one trace holds in one partition between two collections.
	mostWaitingBytes = 1 << 20
	packetOverhead   = 200
	mostTextRunes    = 8 << 10

	// traceLease ends a trace that nobody collects, as after the failover of its reader.
	traceLease = 30 * time.Second
)

// A Packet is one line of a trace.
type Packet struct {
	Time      time.Time      `json:"time"`
	Protocol  string         `json:"protocol"`
	Client    string         `json:"client"`
	Remote    string         `json:"remote"`
	Direction core.Direction `json:"direction"`
	Text      string         `json:"text"`
}

// A Trace follows the connections with one client id or user name, in every partition.
type Trace struct {
	broker  *core.Broker
	request traceRequest
}

// A traceRequest starts a trace in a partition that does not have it, and collects its packets.
type traceRequest struct {
	ID     string `json:"id"`
	Client string `json:"client"`
	End    bool   `json:"end,omitempty"`
}

// NewTrace returns a trace, which begins with the first Collect.
func NewTrace(b *core.Broker, client string) *Trace {
	return &Trace{b, traceRequest{ID: rand.Text(), Client: client}}
}

// Collect returns the packets since the last call, oldest first. Call it several times a second. The error names
// the partitions that cannot be reached; the trace goes on in each once it has an owner again.
func (t *Trace) Collect() ([]Packet, error) {
	answers, err := ask(t.broker, question{Trace: &t.request})
	var packets []Packet
	for _, answer := range answers {
		var some []Packet
		if len(answer) > 0 {
			err = errors.Join(err, json.Unmarshal(answer, &some))
		}
		packets = append(packets, some...)
	}
	slices.SortStableFunc(packets, func(a, b Packet) int { return a.Time.Compare(b.Time) })
	return packets, err
}

// Close ends the trace.
func (t *Trace) Close() {
	t.request.End = true
	_, _ = t.Collect() // a partition that misses this ends it with its lease
}

// traces are those that run in one partition. They are the core's tracer while there is any.
type traces struct {
	broker *core.Broker

	changeMu sync.Mutex                              // held to replace running
	running  atomic.Pointer[map[string]*traceBuffer] // by id; every connection reads it for every packet
}

type traceBuffer struct {
	client string

	mu          sync.Mutex
	packets     []Packet
	bytes       int
	skipped     int
	collectedAt time.Time
}

func (t *traces) current() map[string]*traceBuffer {
	if running := t.running.Load(); running != nil {
		return *running
	}
	return nil
}

func (t *traces) change(edit func(running map[string]*traceBuffer)) {
	t.changeMu.Lock()
	defer t.changeMu.Unlock()
	running := map[string]*traceBuffer{}
	maps.Copy(running, t.current())
	edit(running)
	t.running.Store(&running)
	if len(running) == 0 {
		t.broker.Operator().SetTracer(nil)
	} else {
		t.broker.Operator().SetTracer(t)
	}
}

func (t *traces) collect(r traceRequest) []Packet {
	buffer := t.current()[r.ID]
	switch {
	case r.End:
		t.change(func(running map[string]*traceBuffer) { delete(running, r.ID) })
	case buffer == nil:
		t.change(func(running map[string]*traceBuffer) {
			running[r.ID] = &traceBuffer{client: r.Client, collectedAt: time.Now()}
		})
	default:
		return buffer.take()
	}
	return nil
}

func (t *traces) expire(now time.Time) {
	for id, buffer := range t.current() {
		buffer.mu.Lock()
		expired := now.Sub(buffer.collectedAt) > traceLease
		buffer.mu.Unlock()
		if expired {
			t.collect(traceRequest{ID: id, End: true})
		}
	}
}

// Wants reports whether any trace follows a client.
func (t *traces) Wants(info core.ClientInfo) bool {
	for _, buffer := range t.current() {
		if buffer.follows(&info) {
			return true
		}
	}
	return false
}

// Record gives a packet to the traces that follow its client.
func (t *traces) Record(info core.ClientInfo, d core.Direction, text string) {
	for _, buffer := range t.current() {
		if buffer.follows(&info) {
			buffer.add(Packet{
				Time: time.Now().UTC(), Protocol: info.Protocol, Client: fmt.Sprintf("%.200s", info.Name), Remote: info.Remote,
				Direction: d, Text: fmt.Sprintf("%.*s", mostTextRunes, text),
			})
		}
	}
}

func (b *traceBuffer) follows(info *core.ClientInfo) bool {
	return b.client == info.Name || b.client == info.StableName || b.client == info.Identity.Name
}

// add skips a packet rather than slow its client.
func (b *traceBuffer) add(p Packet) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes >= mostWaitingBytes {
		b.skipped++
		return
	}
	b.packets, b.bytes = append(b.packets, p), b.bytes+len(p.Text)+packetOverhead
}

func (b *traceBuffer) take() []Packet {
	b.mu.Lock()
	defer b.mu.Unlock()
	packets := b.packets
	if b.skipped > 0 {
		packets = append(packets, Packet{Time: time.Now().UTC(), Direction: core.Note, Text: fmt.Sprintf("packets that came too fast to be shown: %d", b.skipped)})
	}
	b.packets, b.bytes, b.skipped, b.collectedAt = nil, 0, 0, time.Now()
	return packets
}
