package link

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"bridge/core"
	"bridge/internal/stompframe"
	"bridge/internal/transport"
	"bridge/mapping"
)

const disconnectReceipt = "disconnect"

// stomp is the codec of STOMP 1.1 and 1.2. It writes the headers of ActiveMQ and
// of RabbitMQ side by side wherever each ignores the other's.
type stomp struct {
	reader     *transport.Reader
	limits     func() *core.Limits
	decoder    stompframe.Decoder
	readLimits core.Limits // the decoder's
	unpacker   stompframe.Unpacker
	oversized  *oversized // the message that is being read in parts

	clientID         string
	version          stompframe.Version
	bridge, rabbitMQ bool
	queues           map[string]core.Address // those that the link takes from, by subscription
}

func loginSTOMP(c *connection, l login) error {
	s := &stomp{reader: c.reader, limits: l.limits, clientID: l.clientID, queues: map[string]core.Address{}}
	for _, r := range l.in {
		if r.From.Queue {
			s.queues[s.subscriptionName(r.From)] = r.From
		}
	}
	beat := strconv.FormatInt(l.KeepAlive.Milliseconds(), 10)
	connect := stompframe.Encode(s.version, stompframe.Connect,
		"accept-version", "1.1,1.2", "host", l.endpoint.virtualHost(), "heart-beat", beat+","+beat,
		"client-id", l.clientID, "login", l.endpoint.username, "passcode", l.endpoint.password)
	if err := l.exchange(c, connect, "not speak STOMP on this port"); err != nil {
		return err
	}
	f, err := s.next()
	switch {
	case err != nil:
		return explain(err)
	case f.Command == stompframe.Error:
		return fmt.Errorf("the remote says: %s", stompErrorText(f))
	}
	version, ok := stompframe.ParseVersion(f.Get("version"))
	if f.Command != stompframe.Connected || !ok || version < stompframe.V11 {
		return errors.New("the remote speaks neither STOMP 1.1 nor 1.2")
	}
	server, _, _ := strings.Cut(f.Get("server"), "/")
	s.version, s.decoder.Version, s.bridge, s.rabbitMQ = version, version, server == "Bridge", server == "RabbitMQ"
	c.codec = s
	c.capabilities = capabilities{protocol: "STOMP " + version.String(), window: maxInFlight, maxQoS: 1, mayLinkBack: s.bridge}
	sends, wants, _ := strings.Cut(f.Get("heart-beat"), ",")
	c.idleTimeout, c.pingInterval = agreeOnBeat(sends, l.KeepAlive)*2, agreeOnBeat(wants, l.KeepAlive)/2
	return nil
}

func agreeOnBeat(theirs string, ours time.Duration) time.Duration {
	if ms, _ := stompframe.ParseNumber([]byte(theirs)); ms > 0 {
		return max(time.Duration(min(ms, math.MaxInt32))*time.Millisecond, ours)
	}
	return 0
}

func (s *stomp) next() (*stompframe.Frame, error) {
	// A message with too many headers is read all the same, so that it can go to the dead store.
	limits := s.limits()
	s.readLimits = core.Limits{MessageSize: limits.MessageSize}
	if limits.HeaderSize > 0 {
		s.readLimits.HeaderSize = limits.HeaderSize + packetOverhead
	}
	s.decoder.Limits = &s.readLimits
	return s.decoder.Read(s.reader)
}

// beginOversized returns the first part of a MESSAGE that the decoder has refused.
func (s *stomp) beginOversized() (frame, error) {
	f, left, err := s.decoder.ReadStart(s.reader)
	if err != nil {
		return frame{}, err
	}
	s.oversized = &oversized{head: s.messageFrame(f), left: left, limits: s.limits()}
	return s.readOversized()
}

func (s *stomp) readOversized() (frame, error) {
	in, err := s.oversized.read(s.reader)
	if s.oversized.left == 0 {
		s.oversized = nil // the decoder passes over the NUL that follows
	}
	return in, err
}

func (s *stomp) read() (frame, error) {
	if s.oversized != nil {
		return s.readOversized()
	}
	f, err := s.next()
	switch {
	case errors.Is(err, core.ErrTooLarge) && f.Command == stompframe.Message:
		return s.beginOversized()
	case err != nil:
		return frame{}, err
	case f.Command == stompframe.Message:
		return s.messageFrame(f), nil
	}
	receipt := f.Get("receipt-id")
	id, _ := strconv.ParseUint(receipt, 10, 16) // 0 answers nothing
	switch {
	case receipt == disconnectReceipt:
		return frame{}, io.EOF
	case f.Command == stompframe.Receipt:
		return frame{answers: uint16(id)}, nil
	case f.Command != stompframe.Error:
		return frame{}, fmt.Errorf("the remote sent a %v frame, which is not due here", f.Command)
	case id == 0:
		return frame{}, &refusal{unexplained, "the remote says: " + stompErrorText(f)}
	}
	return frame{answers: uint16(id), refusal: &refusal{unexplained, stompErrorText(f)}}, nil
}

// stompErrorText leaves the body out if it can: ActiveMQ puts a stack trace there, and others the frame that they refuse.
func stompErrorText(f *stompframe.Frame) string {
	return fmt.Sprintf("%.300s", cmp.Or(f.Get("message"), mapping.Headline(string(f.Body)), "no reason given"))
}

func (s *stomp) messageFrame(f *stompframe.Frame) (in frame) {
	to, err := s.source(f)
	if err == nil {
		in.message, err = s.unpacker.Unpack(f, to)
	}
	if err != nil {
		in.message, in.malformed, in.part = rawMessage(f, to), err, &part{last: true}
		in.part.of = partsName(in.message, 0)
	}
	in.message.Due = 0 // the remote has served the delay
	names := []string{"id", f.Get("ack")}
	if s.version == stompframe.V11 {
		names = []string{"message-id", f.Get("message-id"), "subscription", f.Get("subscription")}
	}
	in.ack, in.nack = stompframe.Encode(s.version, stompframe.Ack, names...), stompframe.Encode(s.version, stompframe.Nack, append(names, "requeue", "false")...)
	return in
}

// rawMessage returns a MESSAGE that makes no sense as one, with all its headers as they are.
func rawMessage(f *stompframe.Frame, to core.Address) *core.Message {
	m := &core.Message{To: to, Body: bytes.Clone(f.Body), Guarantee: core.AtLeastOnce}
	for _, h := range f.Headers {
		m.Headers = append(m.Headers, core.Header{Name: "remote-" + string(h.Name), Value: string(h.Value)})
	}
	return m
}

// source returns the queue or the topic that a MESSAGE comes from. Its destination
// does not tell a queue: RabbitMQ puts there the exchange that fed it.
func (s *stomp) source(f *stompframe.Frame) (core.Address, error) {
	if queue, ok := s.queues[f.Get("subscription")]; ok {
		return queue, nil
	}
	destination := f.Get("destination")
	if s.rabbitMQ {
		destination = strings.ReplaceAll(destination, "%2F", "/")
	}
	return mapping.ParseDestination(destination)
}

// destination returns a as the remote writes it. RabbitMQ takes no bare slash in a name, and has its own wildcard.
func (s *stomp) destination(a core.Address) string {
	destination := mapping.Destination(a)
	if !s.rabbitMQ {
		return destination
	}
	if strings.HasSuffix(a.Name, "#") {
		destination = strings.TrimSuffix(destination, ">") + "#"
	}
	kind, name, _ := strings.Cut(destination[1:], "/")
	return "/" + kind + "/" + strings.ReplaceAll(name, "/", "%2F")
}

func (s *stomp) publish(id uint16, m *core.Message, _ byte) ([]byte, error) {
	b := stompframe.Start(make([]byte, 0, 256+m.Size()), stompframe.Send)
	b = stompframe.AppendHeader(b, s.version, "destination", s.destination(m.To))
	b = stompframe.AppendNumber(b, "receipt", int64(id))
	if m.Retain {
		b = stompframe.AppendHeader(b, s.version, "retain", "true")
	}
	if m.Deadline != 0 && s.rabbitMQ {
		b = stompframe.AppendNumber(b, "expiration", int64(max(m.Deadline-core.Now(), 1)))
	}
	contentLength := len(b)
	b = stompframe.AppendSendHeaders(b, s.version, m, m.Deadline)
	if isText(m) { // ActiveMQ makes a BytesMessage of whatever has that header, and a TextMessage of the rest
		b = slices.Delete(b, contentLength, contentLength+bytes.IndexByte(b[contentLength:], '\n')+1)
	}
	return stompframe.Finish(b, m.Body), nil
}

// isText reports whether m's body is text that a frame can carry without a length.
func isText(m *core.Message) bool {
	kind, _, _ := strings.Cut(strings.ToLower(m.ContentType), ";")
	kind = strings.TrimSpace(kind)
	saysText := m.UTF8 || kind == "" || strings.HasPrefix(kind, "text/") || strings.HasSuffix(kind, "json") || strings.HasSuffix(kind, "xml")
	return saysText && utf8.Valid(m.Body) && bytes.IndexByte(m.Body, 0) < 0
}

func (s *stomp) subscribe(id uint16, sub subscription) ([]byte, error) {
	window := strconv.Itoa(maxInFlight)
	headers := []string{
		"id", s.subscriptionName(sub.from), "destination", s.destination(sub.from), "receipt", strconv.Itoa(int(id)),
		"ack", "client-individual", "activemq.prefetchSize", window, "prefetch-count", window,
	}
	if hasRemoteBacklog(sub.from) {
		headers = append(headers, s.durable(sub.from)...)
	}
	if s.bridge && !sub.from.Queue { // ActiveMQ ties it to one connection, which a link outlives
		headers = append(headers, "activemq.noLocal", "true")
	}
	return stompframe.Encode(s.version, stompframe.Subscribe, headers...), nil
}

func (s *stomp) unsubscribe(id uint16, from core.Address) []byte {
	headers := []string{"id", s.subscriptionName(from), "receipt", strconv.Itoa(int(id))}
	if hasRemoteBacklog(from) {
		headers = append(headers, s.durable(from)...)
	}
	return stompframe.Encode(s.version, stompframe.Unsubscribe, headers...)
}

// hasRemoteBacklog reports whether a subscription outlives its connection. A queue keeps
// its messages anyway, and only a new subscription gets a retained announcement.
func hasRemoteBacklog(from core.Address) bool { return !from.Queue && !isAnnouncement(from) }

func (s *stomp) durable(from core.Address) []string {
	return []string{"activemq.subscriptionName", s.subscriptionName(from), "durable", "true", "auto-delete", "false"}
}

// subscriptionName depends on the client id, because RabbitMQ lets all who use one name share its messages.
func (s *stomp) subscriptionName(from core.Address) string {
	return digest(s.clientID, []byte(from.String()))
}

func (s *stomp) ping() []byte { return []byte{'\n'} }

func (s *stomp) disconnect() []byte {
	return stompframe.Encode(s.version, stompframe.Disconnect, "receipt", disconnectReceipt)
}
