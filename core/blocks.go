package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"bridge/core/internal/fault"
)

const (
	// mostListedBlocks bounds the causes in one partition's Stats, and those that it logs in one blockLogSpacing.
	mostListedBlocks = 10
	blockLogSpacing  = time.Minute
)

// A Blockage is one cause for which publishers wait.
type Blockage struct {
	Cause      string // names the limit, as a refusal would
	Publishers int64
}

// Queue returns the queue that the cause names, or "". A cause crosses partitions only as
// text, in which the queue is the first thing that is quoted.
func (b Blockage) Queue() string {
	at := strings.IndexByte(b.Cause, '"')
	if at < 0 {
		return ""
	}
	quoted, _ := strconv.QuotedPrefix(b.Cause[at:]) // what is not quoted names no queue
	name, _ := strconv.Unquote(quoted)
	return name
}

// blockedClients are the publishers that wait for room, including those that have no connection.
type blockedClients struct {
	mu       sync.Mutex // no other lock is taken under it
	clients  map[*Client]struct{}
	logged   []string // the causes that the log has named since loggedAt
	loggedAt time.Time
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
			causes = append(causes, Blockage{cause, 1})
		}
	}
	return int64(len(clients)), mergeBlockages(causes)
}

// mergeBlockages adds up those with one cause, and returns the commonest first.
func mergeBlockages(all []Blockage) (merged []Blockage) {
	counts := make(map[string]int64)
	for _, b := range all {
		counts[b.Cause] += b.Publishers
	}
	for cause, n := range counts {
		merged = append(merged, Blockage{cause, n})
	}
	slices.SortFunc(merged, func(a, b Blockage) int {
		return cmp.Or(cmp.Compare(b.Publishers, a.Publishers), cmp.Compare(a.Cause, b.Cause))
	})
	return merged[:min(len(merged), mostListedBlocks)]
}

// isNews reports whether the log should name a cause, and takes it that it will.
func (all *blockedClients) isNews(cause string) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if time.Since(all.loggedAt) >= blockLogSpacing {
		all.logged, all.loggedAt = nil, time.Now()
	}
	if len(all.logged) == mostListedBlocks || slices.Contains(all.logged, cause) {
		return false
	}
	all.logged = append(all.logged, cause)
	return true
}

func (c *Client) logBlock(refusal error) {
	if cause := describeRefusal(&refusal); c.broker.blocked.isNews(cause) {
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

// shareOf names a limit that a cluster divides among its partitions. The totals may show room while one share is full.
func (b *Broker) shareOf(key string) string {
	if b.partitions <= 1 {
		return key
	}
	return fmt.Sprintf("partition %d's share of %s", b.partition, key)
}

// limitReached is the refusal for a message that the volume has no room for.
func (v *volume) limitReached(limit int64) error {
	return fault.LimitReached(v.broker.shareOf("limits."+v.key), limit)
}
