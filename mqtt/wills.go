package mqtt

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/mochi-mqtt/server/v2/packets"

	"bridge/core"
	"bridge/mapping"
	"bridge/mqtt/internal/codec"
)

const (
	willTable = "mqtt.wills"
	willRetry = time.Second // while a limit blocks it

	// A blocked will whose client is back waits on under the client id, deferredMark and a number below maxDeferredWills.
	deferredMark     = "\x00" // which no client id holds
	maxDeferredWills = 16
)

var errTooManyWills = fmt.Errorf("%w: %d wills of this client id are blocked already", core.ErrFull, maxDeferredWills)

// wills keeps every will in the store, by client id. So a broker that stops or
// crashes publishes the wills of its connections when it is back.
type wills struct {
	server *Server
	table  *core.Table
	memory willMemory
}

func newWills(s *Server) *wills {
	w := &wills{server: s, table: s.broker.Table(willTable), memory: willMemory{broker: s.broker, byKey: make(map[string]int64)}}
	for key, record := range w.table.All() {
		w.memory.set(key, excessOf(record))
	}
	return w
}

// A will's JSON is part of the store's format.
type will struct {
	core.Identity
	Topic      string       `json:"topic"`
	Payload    []byte       `json:"payload,omitempty"`
	Properties []byte       `json:"properties,omitempty"` // as in CONNECT
	QoS        byte         `json:"qos,omitempty"`
	Retain     bool         `json:"retain,omitempty"`
	Due        core.Instant `json:"due,omitempty"` // unset while its connection lasts
}

func newWill(user core.Identity, p *codec.Will) will {
	return will{Identity: user, Topic: p.Topic, Payload: p.Payload, Properties: p.Properties.Encoded, QoS: p.QoS, Retain: p.Retain}
}

func (kept *will) message(id string, properties codec.Properties) (*core.Message, error) {
	if !codec.Portable(kept.Topic) {
		return nil, notPortable(kept.Topic)
	}
	m := core.NewMessage(mapping.ParsePath(kept.Topic), kept.Payload)
	m.Origin, m.Guarantee, m.Retain = sessionPrefix+id, core.Guarantee(kept.QoS), kept.Retain
	properties.Describe(m)
	return m, nil
}

// checkWill reports why a will could not be published now. Later, nobody would be there to be told.
func (c *conn) checkWill(p *codec.Will) error {
	kept := newWill(c.user(), p)
	m, err := kept.message(c.clientID(), p.Properties)
	if err != nil {
		return err
	}
	return c.client.CheckPublish(m)
}

// register keeps the will of a client that connects.
func (w *wills) register(id string, kept will) error {
	record := kept.record()
	if err := w.memory.reserve(id, excessOf(record)); err != nil {
		return fmt.Errorf("the will is refused: %w", err)
	}
	w.table.Put(id, record)
	return nil
}

func (kept *will) record() []byte {
	record, _ := json.Marshal(kept) // none of its types can fail
	return record
}

func (w *wills) has(id string) bool {
	_, ok := w.table.Get(id)
	return ok
}

func (w *wills) discard(id string) {
	if w.has(id) {
		w.table.Delete(id)
		w.memory.set(id, 0)
	}
}

// overdue reports whether advance has left a will whose time has come.
func (w *wills) overdue(id string, sessionEnded bool) bool {
	record, ok := w.table.Get(id)
	if !ok {
		return false
	}
	kept, _, err := readWill(record)
	return err == nil && (sessionEnded || kept.Due <= core.Now())
}

// copyDeferred copies a will to another key.
func (w *wills) copyDeferred(id, key string) {
	record, _ := w.table.Get(id)
	kept, _, _ := readWill(record) // overdue has read it
	kept.Retain = false            // it must not replace what its client has retained since
	w.table.Put(key, kept.record())
	w.memory.set(key, int64(len(record))+blockedWillBytes)
}

func (w *wills) clients() (ids []string) {
	for id := range w.table.All() {
		ids = append(ids, id)
	}
	return ids
}

// advance publishes the will of a client that has no connection, if its delay has
// passed or its session has ended. It returns when to call it again, if ever.
func (w *wills) advance(id string, sessionEnded bool) core.Instant {
	record, ok := w.table.Get(id)
	if !ok {
		return 0
	}
	kept, properties, err := readWill(record)
	if err != nil {
		w.server.log.Error("a stored will is unreadable", "client", id, "error", err)
		return 0
	}
	now := core.Now()
	if delay := properties.Number(packets.PropWillDelayInterval, 0); kept.Due == 0 && delay > 0 && !sessionEnded {
		kept.Due = now.Add(time.Duration(delay) * time.Second)
		w.table.Put(id, kept.record())
	}
	if kept.Due > now && !sessionEnded {
		return kept.Due
	}
	switch err := w.publish(id, kept, properties); {
	case err == nil:
		w.memory.set(id, 0)
	case errors.Is(err, core.ErrBlocked), errors.Is(err, core.ErrUnavailable):
		err = w.memory.reserve(id, int64(len(record))+blockedWillBytes)
		if err == nil || !w.deadLetter(id, err) {
			return now.Add(willRetry)
		}
	case refusal(err):
		w.server.log.Warn("a will is refused", "client", id, "reason", err)
		w.discard(id)
	}
	return 0
}

// deadLetter moves a blocked will that cannot wait to the dead store. It fails only while the broker stops.
func (w *wills) deadLetter(key string, why error) bool {
	id, _, _ := strings.Cut(key, deferredMark)
	record, _ := w.table.Get(key)
	kept, properties, _ := readWill(record) // It has been tried, so it can be read and makes a message.
	kept.Retain = false                     // A redrive must not replace what its client has retained since.
	m, _ := kept.message(id, properties)
	author, err := w.server.broker.Connect(core.ClientInfo{Protocol: protocol, Name: id, Trusted: true, Hidden: true}, io.Discard, nil)
	if err != nil {
		return false
	}
	defer author.Close(nil)
	w.server.log.Warn("a blocked will goes to the dead store", "client", id, "reason", why)
	author.DeadLetter(m, core.Overflowed, why)
	w.discard(key)
	return true
}

func readWill(record []byte) (kept will, properties codec.Properties, err error) {
	if err = json.Unmarshal(record, &kept); err == nil {
		properties, err = codec.ParseWillProperties(kept.Properties)
	}
	return kept, properties, err
}

// publish sends the will and removes it in one commit, under its user's permissions as they are now.
// A broker that is stopping takes no client, which leaves the will for its next run.
func (w *wills) publish(key string, kept will, properties codec.Properties) error {
	id, _, _ := strings.Cut(key, deferredMark)
	m, err := kept.message(id, properties)
	if err != nil {
		return err
	}
	author, err := w.server.broker.Connect(core.ClientInfo{Protocol: protocol, Name: id, Identity: kept.Identity, Hidden: true}, io.Discard, nil)
	if errors.Is(err, core.ErrFull) {
		return core.ErrBlocked
	} else if err != nil {
		return err
	}
	defer author.Close(nil)
	tx := core.NewTx(m)
	tx.Delete(w.table, key)
	return author.Submit(core.Request{Tx: tx, NoWait: true})
}

func notPortable(topic string) error {
	return fmt.Errorf("%w topic %.80q: it holds a control character or a noncharacter", core.ErrInvalid, topic)
}
