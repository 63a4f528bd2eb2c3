package cluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// formatVersion is the newest format of a stream that this release reads, and the one that it writes.
// Format 2 is format 1 with a log, and with optional fields in the records, which a reader of format 1 would misread.
const formatVersion = 2

const (
	replicas = 3

	// partBytes keeps a message well below NATS's default limit of 1 MB.
	partBytes = 256 << 10

	// tombstoneLife is how far a standby may lag before it has to read the whole stream again.
	tombstoneLife = time.Minute

	// requestTimeout is how long an answer may take before the request is made again.
	requestTimeout = time.Second
	retryPause     = 50 * time.Millisecond
)

// The subjects of a stream, after its prefix. Each keeps only its last message.
const (
	headSubject   = "head"
	recordSubject = "record." // then the key in hex, a dot and the part's number
	logSubject    = "log."    // then the entry's number
	intentSubject = "intent"  // then a dot and the part's number
)

// The keys of a stream's metadata.
const (
	identityKey   = "bridge.identity"
	partitionsKey = "bridge.partitions"
)

// A partitionsError says that a node's configuration is not that of the cluster which it has found.
type partitionsError struct {
	found string
	own   int
}

func (e partitionsError) Error() string {
	return fmt.Sprintf("cluster.partitions is %d, but the cluster was made with %s; to change that, import a backup into a new one", e.own, e.found)
}

var errNewerFormat = errors.New("run a newer release")

// A stream holds one partition's records.
type stream struct {
	nc       *nats.Conn
	js       jetstream.Stream
	name     string
	prefix   string
	identity string // tells it from an earlier stream of the same name
	meter    meter
}

// A message is one part of a record. With no data it is a tombstone.
type message struct {
	Subject string
	Data    []byte // the number of parts, then this one's bytes
}

// A head ends every batch. Alone, it is a new owner's fence.
type head struct {
	Format int    `json:"format"`
	Epoch  string `json:"term"`
	// Count is how many records a copy must have. One that has missed a tombstone has more.
	Count uint64 `json:"count"`
	// Unfinished says that a commit of several batches is under way. Count is from before it.
	Unfinished bool `json:"unfinished,omitempty"`
	logState
}

func parseHead(data []byte) (h head, err error) {
	if err := json.Unmarshal(data, &h); err != nil {
		return h, fmt.Errorf("reading the stream's head: %w", err)
	}
	if h.Format > formatVersion {
		return h, fmt.Errorf("the stream has format %d, and this release reads up to %d; %w", h.Format, formatVersion, errNewerFormat)
	}
	return h, nil
}

func streamName(partition int) string { return "bridge-partition-" + strconv.Itoa(partition) }

// openStream finds a partition's stream, or makes it.
func openStream(ctx context.Context, js jetstream.JetStream, partition, partitions int, allowed allowance) (*stream, error) {
	s := &stream{nc: js.Conn(), name: streamName(partition), prefix: fmt.Sprintf("bridge.partition.%d.", partition)}
	var err error
	s.js, err = js.Stream(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		s.js, err = s.create(ctx, js, partitions, allowed)
	}
	if err != nil {
		return nil, fmt.Errorf("opening the stream %s: %w", s.name, err)
	}
	c := s.js.CachedInfo().Config
	if !c.AllowAtomicPublish || !c.AllowMsgTTL {
		return nil, fmt.Errorf("the stream %s takes no atomic batches or no TTL; NATS must be 2.12 or later", s.name)
	}
	if found := c.Metadata[partitionsKey]; found != strconv.Itoa(partitions) {
		return nil, partitionsError{found, partitions}
	}
	s.identity = c.Metadata[identityKey]
	return s, checkKeeping(c)
}

func (s *stream) create(ctx context.Context, js jetstream.JetStream, partitions int, allowed allowance) (jetstream.Stream, error) {
	if err := allowed.check(); err != nil {
		return nil, err
	}
	c := jetstream.StreamConfig{
		Name: s.name, Subjects: []string{s.prefix + ">"}, Replicas: replicas, Storage: jetstream.FileStorage,
		MaxMsgsPerSubject: 1, AllowAtomicPublish: true, AllowMsgTTL: true, AllowDirect: true,
		Metadata: map[string]string{identityKey: rand.Text(), partitionsKey: strconv.Itoa(partitions)},
	}
	if allowed.streamBytes == 0 {
		return js.CreateStream(ctx, c)
	}
	c.MaxBytes, c.Discard = allowed.streamBytes, jetstream.DiscardNew
	made, err := js.CreateStream(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes for its share of limits.store: %w", c.MaxBytes, err)
	}
	return made, nil
}

// checkKeeping refuses a stream that somebody has set to lose what it confirmed.
func checkKeeping(c jetstream.StreamConfig) error {
	var fault string
	switch {
	case c.Replicas < replicas:
		fault = "has fewer than three replicas"
	case c.Storage != jetstream.FileStorage || c.PersistMode == jetstream.AsyncPersistMode:
		fault = "is not kept on disk"
	case c.Retention != jetstream.LimitsPolicy || c.MaxAge > 0 || c.Discard == jetstream.DiscardOld && (c.MaxMsgs > 0 || c.MaxBytes > 0):
		fault = "drops messages by itself"
	case c.MaxMsgsPerSubject != 1 || !c.AllowDirect:
		fault = "must keep one message per subject, and allow direct gets"
	default:
		return nil
	}
	return fmt.Errorf("the stream %s %s; change that in NATS", c.Name, fault)
}

// A stored message is one that was read back.
type stored struct {
	message
	sequence uint64
}

const (
	readMessages = 2000
	readBytes    = 1 << 20
)

var errReadLost = errors.New("part of a read was lost")

// read returns the messages after a sequence number, and whether they were all.
// Any replica may answer, so they may be from a moment ago. It uses no consumer,
// because making one needs a further election to be over after a node has died.
func (s *stream) read(ctx context.Context, after uint64) (messages []stored, all bool, err error) {
	answers, err := s.nc.SubscribeSync(s.nc.NewInbox())
	if err != nil {
		return nil, false, err
	}
	defer answers.Unsubscribe() //nolint:errcheck // fails only if the connection is gone
	request := fmt.Appendf(nil, `{"seq":%d,"batch":%d,"max_bytes":%d}`, after+1, readMessages, readBytes)
	if err := s.nc.PublishRequest("$JS.API.DIRECT.GET."+s.name, answers.Subject, request); err != nil {
		return nil, false, err
	}
	for previous := "0"; ; {
		soon, cancel := context.WithTimeout(ctx, requestTimeout)
		m, err := answers.NextMsgWithContext(soon)
		cancel()
		if err != nil {
			return messages, false, err
		}
		switch status := m.Header.Get("Status"); {
		case status == "404":
			return messages, len(messages) == 0, nil
		case status != "" && status != "204":
			return messages, false, fmt.Errorf("NATS answered %s %s", status, m.Header.Get("Description"))
		case m.Header.Get(jetstream.LastSequenceHeader) != previous:
			return messages, false, errReadLost
		case status == "204":
			return messages, m.Header.Get("Nats-Num-Pending") == "0", nil
		}
		previous = m.Header.Get(jetstream.SequenceHeader)
		sequence, err := strconv.ParseUint(previous, 10, 64)
		if err != nil {
			return messages, false, err
		}
		subject := strings.TrimPrefix(m.Header.Get(jetstream.SubjectHeader), s.prefix)
		messages = append(messages, stored{message{subject, m.Data}, sequence})
	}
}
