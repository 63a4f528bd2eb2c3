package link

import (
	"cmp"
	"crypto/rand"
	"iter"
	"strings"
	"sync"

	"bridge/core"
)

// Keys of a link's table, and prefixes of keys. They are stored, so they never change.
const (
	keyOwnID     = "own-id"    // the client id that we made up
	keyRemote    = "remote"    // whom the keys below are about
	keySession   = "session"   // the remote should have a session for us
	keyAnnounced = "declared"  // the topic of the link's announcement
	keySource    = "source/"   // the remote holds a subscription to this
	keyReverse   = "twin/"     // this origin is a reverse link
	keyRetained  = "retained/" // the digest of the last retained message that crossed on this remote topic

	clientIDPrefix = "bridge-"

	// maxTopics bounds each of the link's records of retained topics.
	maxTopics = 200_000
)

// A table is what a link knows of its remote, kept across restarts.
type table struct {
	stored *core.Table

	mu       sync.Mutex // a publish that had to wait records its digest from another goroutine
	retained int        // keys under keyRetained
}

func openTable(b *core.Broker, name string) *table {
	t := &table{stored: b.Table(backlogPrefix + name)}
	for range t.under(keyRetained) {
		t.retained++
	}
	return t
}

// clientID returns the id for s, and forgets what was known of another remote or under another id.
func (t *table) clientID(s *settings) string {
	if t.get(keyOwnID) == "" {
		// Sites often share one file, so the name alone would not tell them apart.
		t.put(keyOwnID, clientIDPrefix+s.Name+"-"+strings.ToLower(rand.Text()[:12]))
	}
	id := cmp.Or(s.ClientID, t.get(keyOwnID))
	if remote := s.endpoints[0].publicURL() + " " + id; t.get(keyRemote) != remote {
		t.forgetRemote()
		t.put(keyRemote, remote)
	}
	return id
}

// forgetRemote keeps the sources, which the remote may still hold and must be told to drop.
func (t *table) forgetRemote() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deleteUnder(keyReverse)
	t.deleteUnder(keyRetained)
	t.retained = 0
	t.delete(keySession)
	t.delete(keyRemote)
}

// setRetained records the digest for a remote topic, or "" for none.
func (t *table) setRetained(topic, digest string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.setRetainedLocked(topic, digest)
}

// swapRetained is setRetained, unless the topic's digest is no longer old.
func (t *table) swapRetained(topic, old, digest string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.get(keyRetained+topic) == old {
		t.setRetainedLocked(topic, digest)
	}
}

func (t *table) setRetainedLocked(topic, digest string) {
	switch known := t.get(keyRetained + topic); {
	case digest == known:
	case digest == "":
		t.delete(keyRetained + topic)
		t.retained--
	case known != "":
		t.put(keyRetained+topic, digest)
	case t.retained < maxTopics:
		t.put(keyRetained+topic, digest)
		t.retained++
	}
}

func (t *table) get(key string) string {
	value, _ := t.stored.Get(key)
	return string(value)
}

func (t *table) put(key, value string) { t.stored.Put(key, []byte(value)) }

func (t *table) delete(key string) { t.stored.Delete(key) }

// under yields the keys that start with prefix, without it.
func (t *table) under(prefix string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for key, value := range t.stored.All() {
			if rest, ok := strings.CutPrefix(key, prefix); ok && !yield(rest, string(value)) {
				return
			}
		}
	}
}

func (t *table) deleteUnder(prefix string) {
	for key := range t.under(prefix) {
		t.delete(prefix + key)
	}
}
