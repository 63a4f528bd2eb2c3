package amqp

import (
	"cmp"
	"errors"
	"net"
	"strings"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

// remoteChannel is the one that a Remote uses.
const remoteChannel = 1

// A Remote is a broker to which the benchmark is connected, with one channel. The load shares its cores with
// the broker, so it writes and skims the frames of its messages itself. Only the methods that return an error wait.
type Remote struct {
	c *connection // It has no server, and only reads and encodes.
}

// A RemoteLogin says who a client is.
type RemoteLogin struct{ User, Password, Name string }

// ProtocolHeader is what the caller of LogIn must have written.
const ProtocolHeader = codec.ProtocolHeader

// LogIn opens the connection and its channel.
func LogIn(conn net.Conn, reader *transport.Reader, l RemoteLogin) (*Remote, error) {
	r := &Remote{c: &connection{conn: conn, reader: reader, frameMax: frameMax}}
	if first, err := reader.Peek(1); err == nil && first[0] != byte(codec.MethodFrame) {
		return nil, errors.New("the remote does not speak AMQP 0-9-1 on this port")
	}
	if _, err := r.call(nil, codec.ConnectionStart); err != nil {
		return nil, err
	}
	w := new(codec.Writer).Method(0, codec.ConnectionStartOK)
	writePeerProperties(w, "connection_name", l.Name)
	tune, err := r.call(w.ShortString("PLAIN").LongString("\x00"+l.User+"\x00"+l.Password).ShortString("en_US").End(), codec.ConnectionTune)
	if err != nil {
		return nil, err
	}
	r.c.frameMax = int(max(min(cmp.Or(tune.FrameMax, frameMax), frameMax), smallestFrameMax))
	w = new(codec.Writer)
	w.Method(0, codec.ConnectionTuneOK).Short(remoteChannel).Long(uint32(r.c.frameMax)).Short(0).End()
	w.Method(0, codec.ConnectionOpen).ShortString(defaultHost).ShortString("").Bit(false)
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

// readAnswer fails with an exception if the method closes the channel or the connection.
func (r *Remote) readAnswer() (codec.Answer, error) {
	prefix, err := r.c.readPrefix()
	if err != nil {
		return codec.Answer{}, err
	}
	payload, err := r.c.peekPayload(prefix)
	if err != nil {
		return codec.Answer{}, err
	}
	a, err := codec.ParseAnswer(string(payload))
	r.c.reader.Discard(codec.FrameOverhead + len(payload))
	if a.Method == codec.ChannelClose || a.Method == codec.ConnectionClose {
		err = &exception{code: replyCode(a.Code), text: strings.TrimPrefix(codec.TextOf(a.Text), replyNames[replyCode(a.Code)]+" - ")}
	}
	return a, err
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

// EnsureQueue makes a durable queue, unless there is one of that name with whatever arguments. Call it before Prepare.
func (r *Remote) EnsureQueue(queue string) error {
	_, err := r.call(r.writeDeclare(new(codec.Writer), queue, passiveFlag), codec.QueueDeclareOK)
	if e, ok := errors.AsType[*exception](err); !ok || e.code != notFound {
		return err
	}
	if err := r.openChannel(remoteMethod(codec.ChannelCloseOK).End()); err != nil {
		return err
	}
	_, err = r.call(r.writeDeclare(new(codec.Writer), queue, durableFlag), codec.QueueDeclareOK)
	return err
}

// Consume starts a consumer of a queue. For a topic, it first makes an exclusive queue with the consumer's tag as its name.
func (r *Remote) Consume(from core.Address, tag string, noAck bool) error {
	var w codec.Writer
	queue := r.key(from)
	if !from.Queue {
		r.writeDeclare(&w, tag, exclusiveFlag|noWaitFlag)
		w.Method(remoteChannel, codec.QueueBind).Short(0).ShortString(tag).ShortString(core.TopicSpace).ShortString(queue).Bit(true).Long(0).End()
		queue = tag
	}
	var flags uint8
	if noAck {
		flags = 1 << 1
	}
	w.Method(remoteChannel, codec.BasicConsume).Short(0).ShortString(queue).ShortString(tag).Octet(flags).Long(0)
	_, err := r.call(w.End(), codec.BasicConsumeOK)
	return err
}

// Delete returns the frame that deletes a queue.
func (r *Remote) Delete(queue string) []byte {
	return remoteMethod(codec.QueueDelete).Short(0).ShortString(r.key(core.QueueAddress(queue))).Octet(0).End()
}

// Publish returns the frames that send m to a queue, which must exist, or to amq.topic.
func (r *Remote) Publish(m *core.Message) ([]byte, error) {
	o, err := NewOutgoing(m, r.c.frameMax)
	if err != nil {
		return nil, err
	}
	w := remoteMethod(codec.BasicPublish)
	w.Short(0).ShortString(o.Exchange).ShortString(o.Key).Bit(m.To.Queue).End()
	w.Header(remoteChannel, len(m.Body))
	w.B = append(w.B, o.Properties...)
	return r.AppendBody(w.End(), m.Body), nil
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

// Close returns the frames that say goodbye. The channel closes first, since RabbitMQ may
// otherwise drop its last acks.
func (*Remote) Close() []byte {
	const replySuccess = 200
	w := remoteMethod(codec.ChannelClose)
	w.Short(replySuccess).ShortString("").Long(0).End()
	return w.Method(0, codec.ConnectionClose).Short(replySuccess).ShortString("").Long(0).End()
}
