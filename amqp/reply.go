package amqp

import (
	"encoding/base64"
	"strings"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// A reply_to names a queue. One that begins with replyQueue and a dot stands for a topic instead: that
// of a requester who uses RabbitMQ's direct reply-to, or the response topic of another protocol's.
const replyQueue = "amq.rabbitmq.reply-to"

// replyName returns the reply_to for an address.
func (c *connection) replyName(to core.Address) string {
	if !to.Queue {
		return replyQueue + "." + base64.RawURLEncoding.EncodeToString([]byte(to.Name))
	}
	name, _ := c.namespace.Key(to)
	return name
}

// replyTopic reverses replyName for a topic. It leads into no other virtual host, but to a temporary topic.
func (c *connection) replyTopic(name string) (core.Address, bool) {
	encoded, ok := strings.CutPrefix(name, replyQueue+".")
	if !ok {
		return core.Address{}, false
	}
	topic, err := base64.RawURLEncoding.DecodeString(encoded)
	to := core.TopicAddress(string(topic))
	_, within := c.namespace.Local(to.Name)
	return to, err == nil && to.Check() == nil && (within || to.IsReplyAddress())
}

// replyAddress reverses replyName.
func (c *connection) replyAddress(name string) core.Address {
	if topic, ok := c.replyTopic(name); ok {
		return topic
	}
	return c.namespace.Queue(name)
}

// readReplyTo tells the other protocols where to reply, if the sender could read or write there.
func (ch *channel) readReplyTo(t *template, p *codec.Properties) error {
	if p.ReplyTo == "" {
		return nil
	}
	if p.ReplyTo == replyQueue {
		if ch.replies == nil {
			return raise(preconditionFailed, "fast reply consumer does not exist")
		}
		t.replyTo, t.rewritten = ch.replies.topic, true
		p.ReplyTo = ch.replyName(t.replyTo)
		return nil
	}
	to := ch.replyAddress(p.ReplyTo)
	may := func(action core.Action) bool { return ch.server.broker.Authorize(ch.user, action, to) == nil }
	if to.Check() == nil && (may(core.ActionSubscribe) || may(core.ActionPublish)) {
		t.replyTo = to
	}
	return nil
}

// listenForReplies starts the channel's consumer of replyQueue.
func (ch *channel) listenForReplies(k *consumer, o core.ConsumerOptions) (*core.Consumer, error) {
	switch {
	case o.AckAll:
		return nil, raise(preconditionFailed, "reply consumer cannot acknowledge")
	case ch.replies != nil:
		return nil, raise(preconditionFailed, "reply consumer already set")
	}
	var err error
	if k.topic, err = ch.client.Temporary(false); err != nil {
		return nil, err
	}
	listener, err := ch.client.Listen(o)
	if err != nil {
		return nil, err
	}
	ch.replies = k
	_, err = listener.Subscribe(core.Subscription{Filter: k.topic.Name}, core.NoReplay)
	return listener, err
}

// inspectReplyQueue answers a responder who asks whether its requester is still there.
func (ch *channel) inspectReplyQueue(r codec.DeclareQueue) error {
	if to, ok := ch.replyTopic(r.Name); r.Name != replyQueue && (!ok || !ch.server.broker.Reaches(to, nil)) {
		return raise(notFound, "no queue %.200q", r.Name)
	}
	ch.answer(r.NoWait, ch.method(codec.QueueDeclareOK).ShortString(r.Name).Count(0).Count(1))
	return nil
}
