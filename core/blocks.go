package core

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"bridge/core/internal/fault"
	"bridge/core/internal/loglimit"
)

// A Blockage is one cause for which publishers wait.
type Blockage = fault.Blockage

// blockedClients are the publishers that wait for room, including those that have no connection.
type blockedClients struct {
	logged loglimit.Causes

	mu      sync.Mutex // no other lock is taken under it
	clients map[*Client]struct{}
}

// update enters or removes a client whose flag has changed.
func (all *blockedClients) update(c *Client) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if !c.blocked.Load() {
		delete(all.clients, c)
		return
	}
	if all.clients == nil {
		all.clients = make(map[*Client]struct{})
	}
	all.clients[c] = struct{}{}
}

// summary returns how many are blocked, and the commonest causes.
func (all *blockedClients) summary() (publishers int64, causes []Blockage) {
	all.mu.Lock()
	clients := slices.Collect(maps.Keys(all.clients))
	all.mu.Unlock()
	for _, c := range clients {
		if cause := describeRefusal(c.blockedBy.Load()); cause != "" {
			causes = append(causes, Blockage{Cause: cause, Publishers: 1})
		}
	}
	return int64(len(clients)), fault.MergeBlockages(causes)
}

func (c *Client) logBlock(refusal error) {
	if cause := describeRefusal(&refusal); c.broker.blocked.logged.IsNews(cause, fault.MostBlockages) {
		c.broker.log.Warn("a publisher is blocked", "cause", cause, "protocol", c.info.Protocol, "client", c.info.Name, "user", c.info.Identity.Name)
	}
}

// describeRefusal returns "" for nil.
func describeRefusal(refusal *error) string {
	if refusal == nil {
		return ""
	}
	return strings.TrimPrefix((*refusal).Error(), ErrFull.Error()+": ")
}

// limitReached is the refusal for a message that the volume has no room for.
func (v *volume) limitReached(limit int64) error {
	return fault.LimitReached(v.broker.shareOf("limits."+v.key), limit)
}
