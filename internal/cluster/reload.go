package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// reloadSubject is followed by the run of the node that is asked.
const reloadSubject = "bridge.nodes.reload."

// ErrPartlyReloaded is wrapped by the error of a reload that some nodes have taken and others may not have.
var ErrPartlyReloaded = errors.New("the other nodes have reloaded")

type reloadRequest struct {
	By string `json:"by"`
}

type reloadOutcome struct {
	Changed      []string `json:"changed,omitempty"`
	NeedsRestart []string `json:"needs_restart,omitempty"`
	Fault        string   `json:"fault,omitempty"` // follows the node's name
}

func (n *Node) subscribeReloads() error {
	_, err := n.nc.Subscribe(reloadSubject+n.run, func(m *nats.Msg) {
		var r reloadRequest
		var o reloadOutcome
		err := json.Unmarshal(m.Data, &r)
		if err == nil {
			o.Changed, o.NeedsRestart, err = n.host.Reload(r.By)
		}
		if err != nil {
			o.Fault = "refuses: " + err.Error()
		}
		answer, _ := json.Marshal(o) // it has nothing that could fail
		_ = m.Respond(answer)        // or else whoever asked reports the silence
	})
	return err
}

// Reload has each node apply its own file, this one first. It returns the keys that changed on any.
func (n *Node) Reload(by string) (changed, needsRestart []string, err error) {
	if changed, needsRestart, err = n.host.Reload(by); err != nil {
		return nil, nil, err
	}
	// One that has stopped will read its file when it starts.
	others := slices.DeleteFunc(n.withReplicas(n.heartbeats(), n.Status(n.stopping).Partitions), func(p heartbeat) bool { return p.Run == n.run || p.Leaving })
	outcomes := make([]reloadOutcome, len(others))
	var asking sync.WaitGroup
	for i, p := range others {
		asking.Go(func() { outcomes[i] = n.askToReload(p, by) })
	}
	asking.Wait()

	var faults []string
	for i, o := range outcomes {
		changed, needsRestart = union(changed, o.Changed), union(needsRestart, o.NeedsRestart)
		if o.Fault != "" {
			faults = append(faults, others[i].Name+" "+o.Fault)
		}
	}
	if faults != nil {
		return nil, nil, fmt.Errorf("%s; %w (changed: %v, needs a restart: %v)", strings.Join(faults, "; "), ErrPartlyReloaded, changed, needsRestart)
	}
	return changed, needsRestart, nil
}

func (n *Node) askToReload(p heartbeat, by string) (o reloadOutcome) {
	timeout := requestTimeout
	if p.up() {
		timeout += failoverWait // which a reload may have to sit out
	}
	request, _ := json.Marshal(reloadRequest{by}) // it has nothing that could fail
	ctx, cancel := context.WithTimeout(n.stopping, timeout)
	defer cancel()
	answer, err := n.nc.RequestWithContext(ctx, reloadSubject+cmp.Or(p.Run, "unknown"), request)
	if err != nil || json.Unmarshal(answer.Data, &o) != nil {
		return reloadOutcome{Fault: "has not answered"}
	}
	return o
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
