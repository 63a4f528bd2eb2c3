package admin

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"bridge/core"
	"bridge/internal/admin/api"
	"bridge/internal/fleet"
)

// traceInterval is how often a trace's packets are collected from the partitions.
const traceInterval = 100 * time.Millisecond

// listOffline shows an admin every offline client, and other users their own.
func (h *Handler) listOffline(c *call, limit int) error {
	wanted, after := strings.ToLower(c.query.Get("protocol")), c.query.Get("after")
	var err error
	clients := wholeList(h, c, func() (all []fleet.Row) {
		all, err = fleet.Offline(h.broker)
		if c.admin && wanted == "" && c.query.Get("search") == "" {
			return all
		}
		return slices.DeleteFunc(all, func(row fleet.Row) bool {
			s := row.Sighting()
			protocol, name := s.Client()
			return !c.seesClientsOf(s.User) || wanted != "" && wanted != protocol || !c.finds(name, s.User, s.Remote, protocol)
		})
	})
	if err != nil {
		return err
	}
	page, more := pageOf(clients, limit, func(row fleet.Row) bool { return row.Follows(after) })
	answer := api.OfflinePage{Clients: make([]api.OfflineClient, len(page)), Total: len(clients)}
	for i, row := range page {
		answer.Clients[i] = offlineClientOf(row.Sighting())
	}
	if more {
		answer.Next = page[len(page)-1].Sighting().Key
	}
	return c.reply(answer)
}

func offlineClientOf(s fleet.Sighting) api.OfflineClient {
	protocol, name := s.Client()
	return api.OfflineClient{
		Protocol: protocol, Name: name, User: s.User, Remote: s.Remote, LastSeen: s.At.Time().UTC(), Reason: s.Reason,
		Refused: s.Refused, LastRefusal: s.LastRefusal,
	}
}

// trace streams a client's packets. The answer begins once every partition that can be reached is tracing.
func (h *Handler) trace(c *call) error {
	// As a client of the core, the caller is let go when the broker stops, or when its user is removed.
	f, err := h.follow(c, "trace "+c.name, newStream(c.w))
	if err != nil {
		return err
	}
	t := fleet.NewTrace(h.broker, c.name)
	defer t.Close()
	_, _ = t.Collect() // the next one tells of a partition that is away
	c.begin("application/x-ndjson")
	h.audit("begin trace", c, nil)
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		h.relayTrace(c, f, t)
	}()
	f.serve()
	<-relayed
	return nil
}

func (h *Handler) relayTrace(c *call, f follower, t *fleet.Trace) {
	ticker := time.NewTicker(traceInterval)
	defer ticker.Stop()
	for whole := true; ; {
		select {
		case <-f.ctx.Done():
			return
		case <-ticker.C:
		}
		if !h.options.Access.IsAdmin(c.user) {
			f.stop(fmt.Errorf("%w: only an admin may do this", core.ErrDenied))
			return
		}
		packets, err := t.Collect()
		if err != nil && whole {
			packets = append(packets, fleet.Packet{Time: time.Now().UTC(), Direction: core.Note, Text: "packets may be missing: " + err.Error()})
		}
		whole = err == nil
		var lines []byte
		for _, p := range packets {
			line, _ := json.Marshal(api.Packet{ // it holds only texts and a time
				Time: p.Time, Protocol: p.Protocol, Client: p.Client, Remote: p.Remote, Direction: string(p.Direction), Text: p.Text,
			})
			lines = append(append(lines, line...), '\n')
		}
		if len(lines) > 0 {
			f.Send(lines)
			_ = f.AwaitWritten() // it fails only once the stream has ended
		}
	}
}
