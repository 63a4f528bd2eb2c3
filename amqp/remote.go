package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

// remoteChannel is the one that a Remote uses.
const remoteChannel = 1

// A Remote is another broker, to which a link or the benchmark is connected as a client, with one channel.
// Its caller writes the frames that it makes. Those methods may be called from any goroutine, but
// the ones that return only an error, and Read, wait for the remote and belong to one.
type Remote struct {
	c *connection // It has no server, and only reads and encodes.
}

// A RemoteLogin says who a client is. With no User, it logs in by its certificate if the remote offers that.
type RemoteLogin struct {
	User, Password string
	VirtualHost    string // The default is "/".
	Name           string
	Heartbeat      time.Duration
}

// A RemoteError is the exception with which a remote has closed the channel or the connection.
type RemoteError struct {
	Code      int
	Text      string
	OfChannel bool // the connection itself is still open
}

func (e *RemoteError) Error() string { return fmt.Sprintf("the remote says: %d %s", e.Code, e.Text) }

// Denied reports whether a permission is lacking.
func (e *RemoteError) Denied() bool { return e.Code == int(accessRefused) }

// ProtocolHeader is what the caller of LogIn must have written.
const ProtocolHeader = codec.ProtocolHeader

// LogIn opens the connection and its channel.
func LogIn(conn net.Conn, reader *transport.Reader, l RemoteLogin) (*Remote, error) {
	r := &Remote{c: &connection{conn: conn, reader: reader, frameMax: frameMax}}
	if first, err := reader.Peek(1); err == nil && first[0] != byte(codec.MethodFrame) {
		return nil, errors.New("the remote does not speak AMQP 0-9-1 on this port")
	}
	start, err := r.call(nil, codec.ConnectionStart)
	if err != nil {
		return nil, err
	}
	mechanism, response := "PLAIN", "\x00"+l.User+"\x00"+l.Password
	if l.User == "" && strings.Contains(start.Mechanisms, "EXTERNAL") {
		mechanism, response = "EXTERNAL", ""
	}
	w := new(codec.Writer).Method(0, codec.ConnectionStartOK)
	writePeerProperties(w, "connection_name", l.Name)
	tune, err := r.call(w.ShortString(mechanism).LongString(response).ShortString("en_US").End(), codec.ConnectionTune)
	if err != nil {
		return nil, err
	}
	r.c.frameMax = int(max(min(cmp.Or(tune.FrameMax, frameMax), frameMax), smallestFrameMax))
	w = new(codec.Writer)
	w.Method(0, codec.ConnectionTuneOK).Short(remoteChannel).Long(uint32(r.c.frameMax)).Short(uint16(l.Heartbeat / time.Second)).End()
	w.Method(0, codec.ConnectionOpen).ShortString(cmp.Or(l.VirtualHost, defaultHost)).ShortString("").Bit(false)
	if _, err := r.call(w.End(), codec.ConnectionOpenOK); err != nil {
		return nil, err
	}
	return r, r.openChannel(nil)
}

func remoteMethod(m codec.Method) *codec.Writer { return new(codec.Writer).Method(remoteChannel, m) }

// openChannel writes some frames first.
func (r *Remote) openChannel(before []byte) error {
	_, err := r.call(append(before, remoteMethod(codec.ChannelOpen).ShortString("").End()...), codec.ChannelOpenOK)
	return err
}

// call writes frames, and waits for a method.
func (r *Remote) call(frames []byte, want codec.Method) (codec.Answer, error) {
	if len(frames) > 0 {
		if _, err := r.c.conn.Write(frames); err != nil {
			return codec.Answer{}, err
		}
	}
	for {
		answer, err := r.readAnswer()
		if err != nil || answer.Method == want {
			return answer, err
		}
	}
}

// Prepare asks for confirms, if confirms is set, and sets the prefetch of each consumer.
func (r *Remote) Prepare(confirms bool, prefetch uint16) error {
	var frames []byte
	if confirms {
		frames = remoteMethod(codec.ConfirmSelect).Bit(true).End()
	}
	_, err := r.call(append(frames, remoteMethod(codec.BasicQoS).Long(0).Short(prefetch).Bit(false).End()...), codec.BasicQoSOK)
	return err
}

// The flags of queue.declare.
const (
	passiveFlag   = 1 << 0
	durableFlag   = 1 << 1
	exclusiveFlag = 1 << 2
	noWaitFlag    = 1 << 4
)

func (r *Remote) writeDeclare(w *codec.Writer, queue string, flags uint8) []byte {
	return w.Method(remoteChannel, codec.QueueDeclare).Short(0).ShortString(r.key(core.QueueAddress(queue))).Octet(flags).Long(0).End()
}

func (r *Remote) key(a core.Address) string { return string(r.c.namespace.AppendKey(nil, a)) }

// EnsureQueue makes a durable queue, unless there is one of that name with whatever
// arguments. Call it before Prepare. After an error of the channel, the Remote can go on.
func (r *Remote) EnsureQueue(queue string) error {
	err := r.declare(queue, passiveFlag)
	if e, ok := errors.AsType[*RemoteError](err); ok && e.Code == int(notFound) {
		return r.declare(queue, durableFlag)
	}
	return err
}

// declare opens the channel again if the remote closes it.
func (r *Remote) declare(queue string, flags uint8) error {
	_, err := r.call(r.writeDeclare(new(codec.Writer), queue, flags), codec.QueueDeclareOK)
	if e, ok := errors.AsType[*RemoteError](err); ok && e.OfChannel {
		return cmp.Or(r.openChannel(remoteMethod(codec.ChannelCloseOK).End()), err)
	}
	return err
}

// Bind returns the frames that make a queue, durable or else exclusive, and bind it to a filter of amq.topic. They have no answer.
func (r *Remote) Bind(queue, filter string, durable bool) []byte {
	flags := uint8(exclusiveFlag | noWaitFlag)
	if durable {
		flags = durableFlag | noWaitFlag
	}
	var w codec.Writer
	r.writeDeclare(&w, queue, flags)
	key := r.key(core.TopicAddress(strings.ReplaceAll(filter, "+", "*")))
	w.Method(remoteChannel, codec.QueueBind).Short(0).ShortString(queue).ShortString(core.TopicSpace).ShortString(key).Bit(true).Long(0)
	return w.End()
}

// Consume returns the frame that starts a consumer. Its answer is Done.
func (r *Remote) Consume(queue, tag string, noAck bool) []byte {
	var flags uint8
	if noAck {
		flags = 1 << 1
	}
	return remoteMethod(codec.BasicConsume).Short(0).ShortString(r.key(core.QueueAddress(queue))).ShortString(tag).Octet(flags).Long(0).End()
}

// Delete returns the frame that deletes a queue. Its answer is Done.
func (r *Remote) Delete(queue string) []byte {
	return remoteMethod(codec.QueueDelete).Short(0).ShortString(r.key(core.QueueAddress(queue))).Octet(0).End()
}

// Publish returns the frames that send m to a queue, which must exist, or to amq.topic.
func (r *Remote) Publish(m *core.Message) ([]byte, error) {
	w := remoteMethod(codec.BasicPublish).Short(0)
	r.c.writeAddress(w, m.To)
	start := len(w.Bit(m.To.Queue).End())
	p := r.c.propertiesOf(m)
	p.Present &^= codec.HasUserID // The remote would take it for a claim about this client.
	if m.Deadline != 0 {
		setExpiration(&p, m.Deadline)
	}
	r.c.writeProperties(w.Header(remoteChannel, len(m.Body)), m, &p, 0)
	if err := r.c.checkFits(w, len(w.End())-start); err != nil {
		return nil, fmt.Errorf("%w message: %w", core.ErrInvalid, err)
	}
	return r.c.appendBodyFrames(w.B, remoteChannel, m.Body), nil
}

// AppendBody appends the frames of a body, for a caller who repeats what comes before them in Publish.
func (r *Remote) AppendBody(b, body []byte) []byte {
	return r.c.appendBodyFrames(b, remoteChannel, body)
}

// AppendAck appends the frame that accepts a delivery.
func (*Remote) AppendAck(b []byte, tag uint64) []byte {
	w := codec.Writer{B: b}
	return w.Method(remoteChannel, codec.BasicAck).LongLong(tag).Bit(false).End()
}

// Reject returns the frame that refuses a delivery for good.
func (*Remote) Reject(tag uint64) []byte {
	return remoteMethod(codec.BasicReject).LongLong(tag).Bit(false).End()
}

// Ping returns a heartbeat.
func (*Remote) Ping() []byte { return codec.Heartbeat() }

// Close returns the frames that say goodbye. The channel closes first, since RabbitMQ may
// otherwise drop its last acks. Once the remote has answered, Read fails with io.EOF.
func (*Remote) Close() []byte {
	const replySuccess = 200
	w := remoteMethod(codec.ChannelClose)
	w.Short(replySuccess).ShortString("").Long(0).End()
	return w.Method(0, codec.ConnectionClose).Short(replySuccess).ShortString("").Long(0).End()
}
