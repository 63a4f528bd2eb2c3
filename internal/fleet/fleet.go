// Package fleet tells operators what the clients are doing. It owns the record of who is
// offline, the traces of single clients, and the events about limits.
//
// Each partition has a Monitor for its own clients. Offline and Trace ask all of them.
package fleet

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"bridge/core"
)

// checkInterval is how often a Monitor looks at the limits and tidies its records.
const checkInterval = time.Second

// A Monitor is the operator.Observer of one partition.
type Monitor struct {
	*registry
	*limits
	traces *traces

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start returns a monitor of b, which must have no clients yet. The labels,
// pairs of name and value, are added to its events about limits.
func Start(b *core.Broker, labels ...string) *Monitor {
	ctx, stop := context.WithCancel(context.Background())
	m := &Monitor{registry: openRegistry(b), limits: newLimits(b, labels), traces: &traces{broker: b}, stop: stop}
	b.Operator().Observe(m)
	m.running.Go(func() { m.run(ctx) })
	return m
}

func (m *Monitor) run(ctx context.Context) {
	// Looking at a million queues takes a while, and should take no more than this share of a core.
	const share = 50
	for pause := checkInterval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		m.check(began)
		m.tidy(began)
		m.traces.expire(began)
		pause = max(checkInterval, share*time.Since(began))
	}
}

// Close stops the monitor. Call it once the clients have ended, and before the broker is closed.
func (m *Monitor) Close() error {
	m.stop()
	m.running.Wait()
	return nil
}

// A question is what one partition asks the monitors of all. With no Trace, it asks for the sightings.
type question struct {
	Trace *traceRequest `json:"trace,omitempty"`
	Name  string        `json:"name,omitempty"` // of the only sightings that it wants
}

// Answer answers Offline, Departures and Trace.
func (m *Monitor) Answer(encoded []byte) ([]byte, error) {
	var q question
	if err := json.Unmarshal(encoded, &q); err != nil {
		return nil, err
	}
	if q.Trace != nil {
		return json.Marshal(m.traces.collect(*q.Trace))
	}
	if q.Name != "" {
		return m.encodeNamed(q.Name), nil
	}
	return m.encodeAll(), nil
}

// ask returns the answers of the monitors. That of one which cannot be reached is empty, and the error names it.
func ask(b *core.Broker, q question) ([][]byte, error) {
	encoded, _ := json.Marshal(q) // it holds only texts
	return b.Operator().AskObservers(encoded)
}
