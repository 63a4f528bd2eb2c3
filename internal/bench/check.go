package bench

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"sync"
	"time"
)

// A payload starts with its run's mark, and then in hex its publisher (2 bytes),
// its number (5) and when it was written (6). All protocols carry that as it is.
const (
	markBytes  = 6
	stampBytes = markBytes + 2*13
)

// A stamp says which message a payload is.
type stamp struct {
	publisher int
	number    int64         // from 0
	written   time.Duration // since the run began
}

// write puts s after the mark in payload.
func (s stamp) write(payload []byte) {
	var raw [16]byte
	binary.BigEndian.PutUint64(raw[:], uint64(s.publisher)<<48|uint64(s.number)<<8)
	binary.BigEndian.PutUint64(raw[7:], uint64(s.written)<<16)
	hex.Encode(payload[markBytes:], raw[:13])
}

func readStamp(payload []byte) (s stamp, ok bool) {
	var raw [16]byte
	if _, err := hex.Decode(raw[:], payload[markBytes:stampBytes]); err != nil {
		return s, false
	}
	first := binary.BigEndian.Uint64(raw[:])
	return stamp{int(first >> 48), int64(first >> 8 & (1<<40 - 1)), time.Duration(binary.BigEndian.Uint64(raw[7:]) >> 16)}, true
}

// A deliveryCheck records the deliveries of one subscriber, or of all that compete.
type deliveryCheck struct {
	blank []byte                    // a payload of this run before it is stamped
	sent  func(publisher int) int64 // how many messages it has sent

	mu        sync.Mutex // held for all that one read brought
	seen      [][]uint64 // for each publisher, a bit for each message
	latencies histogram
	delivered int64
	repeated  int64
	reordered int64
	damaged   int64
}

// recordLocked notes a delivery. next is, for each publisher, the least number that this subscriber may see now.
func (l *deliveryCheck) recordLocked(payload []byte, now time.Duration, next []int64) {
	if !bytes.HasPrefix(payload, l.blank[:markBytes]) {
		return // somebody else's, or left from another run
	}
	if len(payload) != len(l.blank) || !bytes.Equal(payload[stampBytes:], l.blank[stampBytes:]) {
		l.damaged++
		return
	}
	s, ok := readStamp(payload)
	if !ok || s.publisher >= len(l.seen) || !l.makeRoomLocked(s) {
		l.damaged++
		return
	}
	word, bit := &l.seen[s.publisher][s.number/64], uint64(1)<<(s.number%64)
	if *word&bit != 0 {
		l.repeated++
		return
	}
	*word |= bit
	l.delivered++
	l.latencies.add(now - s.written)
	if s.number < next[s.publisher] {
		l.reordered++
	}
	next[s.publisher] = max(next[s.publisher], s.number+1)
}

// makeRoomLocked makes sure that s has a bit, unless no such message was sent.
func (l *deliveryCheck) makeRoomLocked(s stamp) bool {
	missing := int(s.number/64) + 1 - len(l.seen[s.publisher])
	if missing > 0 {
		if s.number >= l.sent(s.publisher) {
			return false
		}
		l.seen[s.publisher] = append(l.seen[s.publisher], make([]uint64, missing)...)
	}
	return true
}

// A histogram counts durations in buckets that are under 2% wide.
type histogram struct{ counts []int64 }

// precision is how many bits of a duration, after the highest, choose its bucket.
const precision = 6

func (h *histogram) add(d time.Duration) {
	n := uint64(max(d, 0))
	shift := max(bits.Len64(n)-precision-1, 0)
	h.addTo(shift<<precision+int(n>>shift), 1)
}

func (h *histogram) addTo(bucket int, n int64) {
	if bucket >= len(h.counts) {
		h.counts = append(h.counts, make([]int64, bucket+1-len(h.counts))...)
	}
	h.counts[bucket] += n
}

func (h *histogram) merge(other histogram) {
	for bucket, n := range other.counts {
		h.addTo(bucket, n)
	}
}

// quantile returns a duration that the part q of all do not exceed.
func (h *histogram) quantile(q float64) time.Duration {
	var total, sofar int64
	for _, n := range h.counts {
		total += n
	}
	for bucket, n := range h.counts {
		sofar += n
		if n > 0 && float64(sofar) >= q*float64(total) {
			shift := max(bucket>>precision-1, 0)
			return time.Duration(bucket-shift<<precision+1)<<shift - 1
		}
	}
	return 0
}

func (h *histogram) summary() Latency {
	return Latency{h.quantile(0.5), h.quantile(0.9), h.quantile(0.99), h.quantile(0.999), h.quantile(1)}
}
