package mqtt

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"

	"bridge/core"
	"bridge/mqtt/internal/codec"
)

const (
	sessionPrefix = "mqtt:"
	groupPrefix   = "share:"

	forever = math.MaxUint32 // as a session expiry
)

// The keys in a stored session's table. They and their values are part of the store's format.
const (
	leaseKey       = "lease"     // the expiry in 4 bytes, the end in 8
	receivedPrefix = "received/" // and a packet id: a QoS 2 message is accepted, and its PUBREL is to come
	releasedPrefix = "released/" // and a packet id: PUBREL has gone out, and PUBCOMP is to come
	movedPrefix    = "moved/"    // and a packet id: the id of the QoS 1 message that went out under it, in 8 bytes
	sharePrefix    = "share/"    // and a shared or a queue's filter: the options in 1 byte, the identifier in 4
)

var present = []byte{1}

func packetKey(prefix string, id uint16) string { return prefix + strconv.Itoa(int(id)) }

// A lease says how long a session lives.
type lease struct {
	Expiry uint32       // in seconds, as the client asked
	Ends   core.Instant // unset while it has a connection, and if it never ends
}

// endless is the lease of most sessions, and takes no record.
var endless = lease{Expiry: forever}

func readLease(backlog *core.Queue) lease {
	b, _ := backlog.Table().Get(leaseKey)
	if len(b) < 12 {
		return endless
	}
	return lease{binary.BigEndian.Uint32(b), core.Instant(binary.BigEndian.Uint64(b[4:]))}
}

func (l lease) save(backlog *core.Queue) {
	switch l {
	case readLease(backlog):
	case endless:
		backlog.Table().Delete(leaseKey)
	default:
		backlog.Table().Put(leaseKey, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, l.Expiry), uint64(l.Ends)))
	}
}

func saveShare(backlog *core.Queue, f codec.Filter) {
	backlog.Table().Put(sharePrefix+f.Text, binary.BigEndian.AppendUint32([]byte{byte(f.Options)}, f.ID))
}

func saveMoved(backlog *core.Queue, id uint16, message uint64) {
	backlog.Table().Put(packetKey(movedPrefix, id), binary.BigEndian.AppendUint64(nil, message))
}

// A state is what a stored session holds besides its lease, its backlog and that backlog's subscriptions.
type state struct {
	received, released []uint16
	moved              map[uint64]uint16
	shares             []codec.Filter
}

func readState(backlog *core.Queue) (s state) {
	for key, value := range backlog.Table().All() {
		if filter, ok := strings.CutPrefix(key, sharePrefix); ok && len(value) >= 5 {
			s.shares = append(s.shares, codec.Filter{Text: filter, Options: codec.Options(value[0]), ID: binary.BigEndian.Uint32(value[1:])})
		} else if id, ok := cutPacketID(key, receivedPrefix); ok {
			s.received = append(s.received, id)
		} else if id, ok := cutPacketID(key, releasedPrefix); ok {
			s.released = append(s.released, id)
		} else if id, ok := cutPacketID(key, movedPrefix); ok && len(value) >= 8 {
			if s.moved == nil {
				s.moved = make(map[uint64]uint16)
			}
			s.moved[binary.BigEndian.Uint64(value)] = id
		}
	}
	return s
}

func cutPacketID(key, prefix string) (uint16, bool) {
	digits, ok := strings.CutPrefix(key, prefix)
	if !ok {
		return 0, false
	}
	id, err := strconv.ParseUint(digits, 10, 16)
	return uint16(id), err == nil
}

func init() {
	core.RegisterBacklogKind(core.BacklogKind{Prefix: sessionPrefix})
	core.RegisterBacklogKind(core.BacklogKind{Prefix: groupPrefix})
}
