package fleet

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/binenc"
)

// The table's keys and values are part of the store's format.
const (
	registryTable = "fleet/clients"
	aliveKey      = "alive" // when the partition was last known to run. Every other key is a Sighting's.
)

const (
	// mostRegistryBytes bounds the records of offline clients, and again those of online ones. It is about 100,000 clients.
	mostRegistryBytes = 8 << 20

	// aliveInterval is how far off the time of a crash may be.
	aliveInterval = time.Minute
	// briefStay is the length of a single connection below which a name is taken for a made-up one, as that of a script.
	briefStay = time.Minute

	reasonCrash = "the broker failed while the client was connected"
)

// A registry remembers the clients of one partition that have a stable name. It stores each
// connect too, or a crash would leave no trace of those that were connected.
type registry struct {
	broker  *core.Broker
	table   *core.Table
	aliveAt time.Time // belongs to tidy

	mu           sync.Mutex          // held while the table is changed, so that it sees a client's connects and ends in order
	open         map[string]int      // connections by key
	protocols    map[string]struct{} // of all keys that there have been
	onlineBytes  int
	offlineBytes int
}

func openRegistry(b *core.Broker) *registry {
	r := &registry{broker: b, table: b.Table(registryTable), open: map[string]int{}, protocols: map[string]struct{}{}}
	alive, _ := r.table.Get(aliveKey) // without it, each client was last seen when it came
	crashed := core.Instant(binenc.NewReader(alive).Int())
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, value := range r.table.All() {
		s, ok := decode(key, value)
		if !ok {
			continue
		}
		r.countLocked(s, value)
		if s.online() {
			s.At, s.Reason, s.regular = max(s.At, crashed), reasonCrash, true
			s.left = nil
			r.storeLocked(s)
		}
	}
	return r
}

func sightingOf(info core.ClientInfo) Sighting {
	return Sighting{Key: info.Protocol + ":" + info.StableName, User: info.Identity.Name, Remote: info.Remote, At: core.Now()}
}

// Connected notes that a client is online.
func (r *registry) Connected(info core.ClientInfo) {
	if info.StableName == "" {
		return
	}
	s := sightingOf(info)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[s.Key]++
	value, _ := r.table.Get(s.Key)
	if before, ok := decode(s.Key, value); ok {
		s.regular, s.left = true, value
		if before.online() {
			s.left = before.left
		}
	}
	if r.onlineBytes > r.budget()/2 {
		s.left = nil // it matters more that each client has a record
	}
	if r.onlineBytes < r.budget() {
		r.storeLocked(s)
	} else {
		r.forgetLocked(s.Key)
	}
}

// Disconnected notes when and why a client's last connection has ended.
func (r *registry) Disconnected(last operator.ClientStatus, reason string) {
	if last.StableName == "" {
		return
	}
	s := sightingOf(last.Info)
	s.Refused, s.LastRefusal = last.Refused, fmt.Sprintf("%.200s", last.LastRefusal)
	s.Reason = fmt.Sprintf("%.200s", cmp.Or(reason, "unknown"))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[s.Key]--
	if r.open[s.Key] > 0 {
		return
	}
	delete(r.open, s.Key)
	value, _ := r.table.Get(s.Key)
	came, recorded := decode(s.Key, value)
	s.regular = !recorded || came.regular || came.At.Add(briefStay) <= s.At
	r.storeLocked(s)
}

// budget leaves a small store, and a small memory, to the messages.
func (r *registry) budget() int {
	most, limits := int64(mostRegistryBytes), r.broker.Limits()
	if limits.Store > 0 {
		most = min(most, limits.Store/64)
	}
	if limits.Memory > 0 {
		most = min(most, limits.Memory/16)
	}
	return int(most)
}

func (r *registry) bytesLocked(s Sighting) *int {
	if s.online() {
		return &r.onlineBytes
	}
	return &r.offlineBytes
}

func (r *registry) storeLocked(s Sighting) {
	value := s.encode()
	r.uncountLocked(s.Key)
	r.countLocked(s, value)
	r.table.Put(s.Key, value)
}

func (r *registry) forgetLocked(key string) {
	r.uncountLocked(key)
	r.table.Delete(key)
}

func (r *registry) countLocked(s Sighting, value []byte) {
	*r.bytesLocked(s) += len(s.Key) + len(value)
	protocol, _ := s.Client()
	r.protocols[protocol] = struct{}{}
}

func (r *registry) uncountLocked(key string) {
	value, _ := r.table.Get(key)
	if old, ok := decode(key, value); ok {
		*r.bytesLocked(old) -= len(key) + len(value)
	}
}

// encodeAll returns the key and the value of each client.
func (r *registry) encodeAll() []byte {
	r.mu.Lock()
	bytes := r.onlineBytes + r.offlineBytes
	r.mu.Unlock()
	w := binenc.Writer{B: make([]byte, 0, bytes+bytes/8)}
	for key, value := range r.table.All() {
		w.Text(key)
		w.Bytes(value)
	}
	return w.B
}

// encodeNamed is encodeAll for each protocol's client with one name.
func (r *registry) encodeNamed(name string) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	var w binenc.Writer
	for protocol := range r.protocols {
		key := protocol + ":" + name
		if value, ok := r.table.Get(key); ok {
			w.Text(key)
			w.Bytes(value)
		}
	}
	return w.B
}

// tidy notes that the partition still runs, and keeps the records within their budget.
func (r *registry) tidy(now time.Time) {
	r.mu.Lock()
	anybody, over := len(r.open) > 0, r.offlineBytes > r.budget()
	r.mu.Unlock()
	if !anybody {
		r.aliveAt = now // a connect has a time of its own
	} else if now.Sub(r.aliveAt) >= aliveInterval {
		r.aliveAt = now
		var w binenc.Writer
		w.Int(now.UnixMilli())
		r.table.Put(aliveKey, w.B)
	}
	if over {
		r.trim()
	}
}

// trim forgets first the names that came only once and briefly, so that a
// script with a new name for each run does not push the devices out. Then the oldest go.
func (r *registry) trim() {
	var brief, regular []Sighting
	for key, value := range r.table.All() {
		switch s, ok := decode(key, value); {
		case !ok || s.online():
		case s.regular:
			regular = append(regular, s)
		default:
			brief = append(brief, s)
		}
	}
	byAge := func(a, b Sighting) int { return cmp.Compare(a.At, b.At) }
	slices.SortFunc(brief, byAge)
	slices.SortFunc(regular, byAge)
	for _, s := range slices.Concat(brief, regular) {
		if !r.forgetIfCrowded(s.Key) {
			return
		}
	}
}

// forgetIfCrowded stops an eighth short of the budget, so that the next trim is not soon.
func (r *registry) forgetIfCrowded(key string) (crowded bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	crowded = r.offlineBytes > r.budget()/8*7
	if crowded && r.open[key] == 0 {
		r.forgetLocked(key)
	}
	return crowded
}
