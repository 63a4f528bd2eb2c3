package amqp

import (
	"errors"
	"slices"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/transport"
)

func (ch *channel) selectConfirms(r codec.Confirm) error {
	if ch.tx != nil {
		return raise(preconditionFailed, "cannot switch from tx to confirm mode")
	}
	ch.confirms = true
	ch.answer(r.NoWait, ch.method(codec.ConfirmSelectOK))
	return nil
}

// publish takes the incoming message, which so far has only its body.
func (ch *channel) publish(m *core.Message) error {
	in := &ch.incoming
	ch.assembly.handOver(in.held)
	defer ch.dropIncoming()
	in.template.fill(m)
	m.AsSent = true
	blind := in.template.blind
	if len(m.Via.Properties) > keptPropertyBytes {
		in.template = template{}
	}
	routed, err := ch.route(m, blind)
	if err != nil {
		return err
	}
	var returned []byte
	if in.publish.Mandatory && !slices.ContainsFunc(routed, ch.reaches) {
		returned = ch.returnFrames(m)
	} else if len(routed) == 0 {
		ch.publisher.Discard()
	}
	if ch.tx != nil {
		return ch.stagePublish(routed, returned)
	}
	if returned != nil {
		if err := ch.sendBack(returned); err != nil {
			return err
		}
	}
	return ch.submit(routed)
}

func (ch *channel) reaches(m *core.Message) bool { return ch.server.broker.Reaches(m.To, m.Headers) }

// route returns a message for each destination.
func (ch *channel) route(m *core.Message, blind []string) ([]*core.Message, error) {
	if publish := &ch.incoming.publish; publish.Exchange == core.DefaultExchange {
		if to, ok := ch.replyTopic(publish.Key); ok {
			m.To = to
			return []*core.Message{m}, nil
		}
	}
	return ch.publisher.Route(m, blind)
}

func (ch *channel) returnFrames(m *core.Message) []byte {
	publish := &ch.incoming.publish
	var w codec.Writer
	w.Method(ch.number, codec.BasicReturn).Short(uint16(noRoute)).ShortString(replyNames[noRoute]).ShortString(publish.Exchange).ShortString(publish.Key).End()
	w.Header(ch.number, len(m.Body))
	w.B = append(w.B, m.Via.Properties...)
	return ch.appendBodyFrames(w.End(), ch.number, m.Body)
}

// appendBodyFrames copies a body.
func (c *connection) appendBodyFrames(b []byte, channel uint16, body []byte) []byte {
	for piece := range slices.Chunk(body, c.frameMax-codec.FrameOverhead) {
		b = codec.AppendPrefix(b, codec.Prefix{Type: codec.BodyFrame, Channel: channel, Size: uint32(len(piece))})
		b = append(append(b, piece...), codec.FrameEnd)
	}
	return b
}

// sendBack returns a message. A large one slows the publisher, or they would pile up for the writer.
func (ch *channel) sendBack(frames []byte) error {
	ch.client.Reply(frames, core.InOrder)
	if len(frames) < transport.LargeBytes {
		return nil
	}
	ch.client.Flush()
	return ch.client.AwaitWritten()
}

// submit hands the core a publish, with its basic.ack if the channel has confirms.
func (ch *channel) submit(routed []*core.Message) error {
	r := core.Request{Answers: true, Done: ch.done}
	if ch.confirms {
		ch.published++
		r.Data = ch.method(codec.BasicAck).LongLong(ch.published).Bit(false).End()
	}
	if len(routed) > 0 {
		return ch.publisher.Submit(routed, r)
	}
	if ch.confirms {
		ch.client.Reply(r.Data, core.InOrder)
	}
	return nil
}

// finishPublish is the Done of every publish.
func (ch *channel) finishPublish(r core.Request, outcome error) (answer []byte, end error) {
	switch {
	case outcome == nil && ch.closed.Load():
		return nil, nil
	case outcome == nil && len(r.Data) > 0 && r.TurnedAway():
		return nackOf(r.Data), nil
	case outcome == nil:
		return r.Data, nil
	case !errors.Is(outcome, core.ErrFull):
	case len(r.Data) > 0 && !ch.closed.Load():
		return nackOf(r.Data), nil
	case r.Message != nil && ch.server.broker.Explain(r.Message.To).Policy.WhenFull == core.Reject:
		return nil, nil // The queue's rule asks for that, and the publisher has not asked to know.
	}
	return ch.refuse(codec.BasicPublish, outcome)
}

// nackOf returns the basic.nack that takes the place of a basic.ack. Their arguments are alike.
func nackOf(ack []byte) []byte {
	prefix := codec.ParsePrefix(ack)
	w := new(codec.Writer).Method(prefix.Channel, codec.BasicNack)
	w.B = append(w.B, ack[len(w.B):len(ack)-1]...)
	return w.End()
}

// refuse is what a Done returns for a request that has failed. If the client has closed the
// channel meanwhile, the connection ends instead, or it would take its close-ok for a success.
func (ch *channel) refuse(m codec.Method, outcome error) (answer []byte, end error) {
	e := exceptionOf(outcome, m)
	if !e.endsOnlyChannel() {
		return nil, e
	}
	if frame := ch.fail(e); frame != nil || ch.failed.Load() {
		return frame, nil
	}
	return nil, &exception{resourceError, e.text, m}
}
