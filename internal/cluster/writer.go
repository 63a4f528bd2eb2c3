package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"bridge/core"
	"bridge/internal/clock"
)

const (
	// JetStream takes 1,000 messages in a batch, and one is the head.
	batchMessages = 999
	batchBytes    = 8 << 20

	// commitTimeout outlasts an election.
	commitTimeout = 20 * time.Second
)

// A position is how far a stream has been read or written.
type position struct {
	Sequence uint64 `json:"sequence"`
	Head     head   `json:"head"` // the last one up to there
}

// A writer appends to a stream for one epoch.
type writer struct {
	stream  *stream
	epoch   string
	at      position
	entries int // in the log
}

// fence succeeds only if the writer stands at the stream's end. No earlier owner's batch is taken after it.
func (w *writer) fence(ctx context.Context) error { return w.append(ctx, nil, w.at.Head) }

// commit makes all of i take effect or none, and returns once a majority has synced it.
func (w *writer) commit(ctx context.Context, i intent) error {
	if fitting(i.Messages) == len(i.Messages) {
		return w.append(ctx, i.Messages, i.head())
	}
	value, err := i.encode()
	if err != nil {
		return err
	}
	parts, unfinished := partsOf(len(value)), w.at.Head
	unfinished.Unfinished = true
	if err := w.appendAll(ctx, appendParts(nil, intentSubject, value, 0), unfinished); err != nil {
		return err
	}
	return w.finish(ctx, i, parts)
}

// finish carries out an intent, and deletes its parts.
func (w *writer) finish(ctx context.Context, i intent, parts int) error {
	if err := w.appendAll(ctx, i.Messages, w.at.Head); err != nil {
		return err
	}
	return w.appendAll(ctx, appendParts(nil, intentSubject, nil, max(parts, 1)), i.head())
}

func (w *writer) appendAll(ctx context.Context, messages []message, h head) error {
	for len(messages) > 0 {
		n := fitting(messages)
		if err := w.append(ctx, messages[:n], h); err != nil {
			return err
		}
		messages = messages[n:]
	}
	return nil
}

// fitting returns how many of messages go into one batch.
func fitting(messages []message) int {
	bytes := 0
	for n, m := range messages {
		bytes += len(m.Data)
		if n == batchMessages || bytes > batchBytes {
			return n
		}
	}
	return len(messages)
}

// append writes one atomic batch that ends in h.
func (w *writer) append(ctx context.Context, messages []message, h head) error {
	h.Format, h.Epoch = formatVersion, w.epoch
	data, _ := json.Marshal(h) // it has nothing that could fail
	return w.write(ctx, append(slices.Clip(messages), message{headSubject, data}), h)
}

// write sends messages, after which h is the last head, until it knows what became of them:
// the expected sequence number lets only one of the attempts take effect.
func (w *writer) write(ctx context.Context, messages []message, h head) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	next := position{w.at.Sequence + uint64(len(messages)), h}

	var err error
	for timeout, first := requestTimeout, true; ctx.Err() == nil; first = false {
		err = w.send(ctx, messages, timeout)
		if errors.Is(err, core.ErrFenced) && !first {
			err = w.resolve(ctx, messages[len(messages)-1].Subject, next)
		}
		switch {
		case err == nil:
			w.at = next
			return nil
		case errors.Is(err, core.ErrFenced):
			return err
		case errors.Is(err, context.DeadlineExceeded):
			timeout += requestTimeout // the disks may just be slow
		}
		clock.Sleep(ctx, retryPause)
	}
	return fmt.Errorf("writing to the stream %s: %w", w.stream.name, cmp.Or(err, context.Cause(ctx)))
}

func (w *writer) send(ctx context.Context, messages []message, timeout time.Duration) error {
	batch := rand.Text()
	var last *nats.Msg
	for n, m := range messages {
		last = &nats.Msg{Subject: w.stream.prefix + m.Subject, Data: m.Data, Header: make(nats.Header)}
		if n == 0 {
			last.Header.Set(jetstream.ExpectedLastSeqHeader, strconv.FormatUint(w.at.Sequence, 10))
		}
		if len(m.Data) == 0 {
			last.Header.Set(jetstream.MsgTTLHeader, tombstoneLife.String())
		}
		if len(messages) > 1 {
			last.Header.Set("Nats-Batch-Id", batch)
			last.Header.Set("Nats-Batch-Sequence", strconv.Itoa(n+1))
		}
		if n < len(messages)-1 {
			if err := w.stream.nc.PublishMsg(last); err != nil {
				return err
			}
		} else if n > 0 {
			last.Header.Set("Nats-Batch-Commit", "1")
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := w.stream.nc.RequestMsgWithContext(ctx, last)
	if err != nil {
		return err
	}
	var ack struct {
		Error    *jetstream.APIError `json:"error"`
		Sequence uint64              `json:"seq"`
	}
	switch err := json.Unmarshal(reply.Data, &ack); {
	case ack.Error != nil && ack.Error.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence:
		return core.ErrFenced
	case ack.Error != nil:
		return ack.Error
	case ack.Sequence != w.at.Sequence+uint64(len(messages)):
		return cmp.Or(err, fmt.Errorf("NATS answered %.200q", reply.Data))
	}
	return nil
}

var errUnresolved = errors.New("an earlier attempt is still under way")

// resolve finds out whether it was an earlier attempt that moved the stream on.
// A replica shows only what a majority has synced.
func (w *writer) resolve(ctx context.Context, lastSubject string, next position) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if lastSubject != headSubject { // Another owner would have begun with a head, so an entry in that place is this one's.
		m, err := w.stream.js.GetLastMsgForSubject(ctx, w.stream.prefix+lastSubject)
		if err == nil && m.Sequence == next.Sequence {
			return nil
		}
	}
	m, err := w.stream.js.GetLastMsgForSubject(ctx, w.stream.prefix+headSubject)
	if err != nil {
		return err
	}
	switch h, err := parseHead(m.Data); {
	case m.Sequence <= w.at.Sequence:
		return errUnresolved
	case err == nil && (position{m.Sequence, h}) == next:
		return nil
	default:
		return core.ErrFenced
	}
}
