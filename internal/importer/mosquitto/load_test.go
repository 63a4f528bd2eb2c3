package mosquitto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"bridge/core"
	"bridge/integration/coretest"
	"bridge/internal/config"
	"bridge/internal/fleet"
)

// A host writes a database as Mosquitto does on one kind of processor.
type host struct {
	version uint32
	order   binary.ByteOrder
	padding int // behind a client's struct
}

var usualHost = host{6, binary.LittleEndian, 4}

func (h host) chunk(kind uint32, fields ...any) string {
	var body []byte
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			body = append(body, field...)
		case int64:
			body, _ = binary.Append(body, h.order, field)
		default:
			body, _ = binary.Append(body, binary.BigEndian, field)
		}
	}
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, kind), uint32(len(body)))) + string(body)
}

func length(text string) uint16 { return uint16(len(text)) }

func (h host) message(id, expires int64, topic string) string {
	const contentType = "\x04\x03\x00\x01c"
	return h.chunk(chunkMessage, id, expires, uint32(1), uint16(0), length("src"), uint16(0), length(topic), uint16(0), byte(1), byte(0), "src", topic, "x", contentType)
}

func (h host) client(id string, ends int64) string {
	if h.version == 5 {
		return h.chunk(chunkClient, ends, uint32(60), uint16(0), length(id), id)
	}
	return h.chunk(chunkClient, ends, uint32(60), uint16(0), length(id), uint16(1), length("ann"), strings.Repeat("\x00", h.padding), id, "ann")
}

func (h host) held(client string, message int64, qos, state byte) string {
	return h.chunk(chunkClientMessage, message, uint16(message), length(client), qos, state, byte(0), byte(directionOut), client)
}

func (h host) database() string {
	const queued = 11
	soon, past := time.Now().Add(time.Hour).Unix(), time.Now().Add(-time.Hour).Unix()
	return dbMagic + "\x00\x00\x00\x00" + string(binary.BigEndian.AppendUint32(nil, h.version)) +
		h.chunk(chunkConfig, int64(4), byte(1), byte(8), "\x00\x00\x00\x00\x00\x00") +
		h.message(1, 0, "a/kept") + h.message(2, soon, "a/soon") + h.message(3, past, "a/past") + h.message(4, 0, "$queue/q") +
		h.client("ann", soon) + h.held("ann", 1, 2, awaitsPubcomp) +
		h.held("ann", 2, 1, queued) + h.held("ann", 3, 1, queued) + h.held("ann", 4, 1, queued) +
		h.client("gone", past) + h.chunk(99, "of a later version") +
		h.chunk(chunkSubscription, uint32(5), length("ann"), length("a/#"), byte(1), byte(0), "\x00\x00", "ann", "a/#") +
		h.chunk(chunkRetained, int64(1))
}

func withDatabase(db string) files {
	return files{"conf": "persistence true\nlistener 1\npassword_file passwd\n", "passwd": "ann:" + hashOf("a"), "mosquitto.db": db}
}

func TestDatabasesOfEachVersionAndProcessorLoad(t *testing.T) {
	for _, h := range []host{usualHost, {6, binary.LittleEndian, 0}, {6, binary.BigEndian, 4}, {5, binary.LittleEndian, 0}} {
		im, dir := withDatabase(h.database()).translate(t), t.TempDir()
		loaded, err := im.Load(t.Context(), dir)
		check(t, err)
		if want := (Loaded{Retained: 1, Sessions: 1, Subscriptions: 1, Messages: 2, Expired: 2}); loaded != want {
			t.Errorf("%v: got %+v, want %+v", h, loaded, want)
		}
		notes := []string{`mosquitto.db: a message on "$queue/q" is left out`}
		if h.version == 5 {
			notes = append(notes, "mosquitto.db: sessions that keep their messages")
		}
		expectNotes(t, im, notes...)
		b, _ := coretest.Open(t, config.StoreDir(dir))
		q := b.Queue("mqtt:ann")
		got := fmt.Sprint(q.Owner().Name, q.Pins(), q.Subscriptions()[0].Tag)
		for m, err := range b.Operator().Browse(t.Context(), q.Name(), 0) {
			check(t, err)
			got += fmt.Sprint(" ", m.To.Name, " ", m.ContentType, " ", time.Until(m.Deadline.Time()).Round(time.Hour))
		}
		if want := "ann[1] 5 a/soon c 1h0m0s"; got != want {
			t.Errorf("%v: got %q, want %q", h, got, want)
		}
		monitor := fleet.Start(b)
		offline, err := fleet.Offline(b)
		check(t, errors.Join(err, monitor.Close()))
		if len(offline) != 1 || offline[0].Sighting().Key != "mqtt:ann" || offline[0].Sighting().User != "ann" {
			t.Errorf("%v: the offline clients are %+v", h, offline)
		}
	}
}

func TestAFolderWithDataIsRefusedAndADamagedFileLeavesNone(t *testing.T) {
	whole, used := usualHost.database(), files{"store/bridge.db": "mine"}.write(t)
	if _, err := withDatabase(whole).translate(t).Load(t.Context(), used); err == nil || !strings.Contains(err.Error(), "already holds store") {
		t.Error(err)
	}
	for want, db := range map[string]string{
		"cut short": whole[:len(whole)-3], "not a database": "SQLite format 3", "version 4": dbMagic + "\x00\x00\x00\x00\x00\x00\x00\x04",
	} {
		dir := filepath.Join(t.TempDir(), "data")
		if _, err := withDatabase(db).translate(t).Load(t.Context(), dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
		if entries, _ := os.ReadDir(dir); len(entries) > 0 {
			t.Errorf("%s: %v is left", want, entries)
		}
	}
}

func FuzzDatabase(f *testing.F) {
	f.Add(usualHost.database())
	f.Add(host{5, binary.BigEndian, 0}.database())
	f.Fuzz(func(t *testing.T, content string) {
		db, err := parseDatabase([]byte(content))
		if err != nil {
			return
		}
		l := &loader{im: new(Import), db: db}
		for id := range db.messages {
			if m := l.message(id); m != nil && (m.Guarantee > core.ExactlyOnce || len(m.Body) > len(content)) {
				t.Fatalf("%+v", m)
			}
		}
	})
}
