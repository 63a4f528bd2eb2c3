package amqp

import (
	"fmt"
	"sync"
	"sync/atomic"

	"bridge/amqp/internal/codec"
	"bridge/core"
	"bridge/internal/unacked"
)

// A channel's fields belong to the goroutine that reads its connection, unless they say otherwise.
type channel struct {
	*connection
	number uint16
	window *core.Window
	done   func(core.Request, error) ([]byte, error) // published, bound once so that a publish allocates nothing for it

	prefetch  int    // of the consumers that start from now on
	lastQueue string // the one declared last, which an empty name stands for
	replies   *consumer
	getter    *getter

	vacant    bool // it only stands in for one that has failed
	incoming  incoming
	confirms  bool
	published uint64       // since confirm.select
	tx        *transaction // nil before tx.select

	// closed says that either side has sent channel.close. It changes under mu.
	closed atomic.Bool
	failed atomic.Bool // the server has

	// The writer adds deliveries, and a queue's deletion takes a consumer out.
	mu        sync.Mutex
	consumers map[string]*consumer
	unacked   unacked.Table[uint64, staging]
	lastTag   uint64
}

func (c *connection) openChannel(number uint16) error {
	switch {
	case c.channels[number] != nil && !c.channels[number].vacant:
		return exceptionOf(raise(channelError, "second 'channel.open' seen on channel %d", number), codec.ChannelOpen)
	case number > c.channelMax:
		return exceptionOf(raise(notAllowed, "channel %d is past channel_max, which is %d", number, c.channelMax), codec.ChannelOpen)
	case c.channels == nil:
		c.channels = make(map[uint16]*channel)
	}
	ch := &channel{connection: c, number: number, window: c.client.NewWindow()}
	ch.done = ch.finishPublish
	c.channels[number], c.recent = ch, ch
	ch.send(ch.method(codec.ChannelOpenOK).LongString(""))
	return nil
}

// method opens a frame on the channel.
func (ch *channel) method(m codec.Method) *codec.Writer { return ch.connection.method(ch.number, m) }

// send ends an answer and queues it. It does not wait for blocked publishes, or deliveries could overtake it.
func (ch *channel) send(answer *codec.Writer) { ch.client.Reply(answer.End(), 0) }

// answer is send, unless the client has asked for no answer.
func (ch *channel) answer(noWait bool, answer *codec.Writer) {
	if !noWait {
		ch.send(answer)
	}
}

// conclude closes the channel for the error of a method, or else returns what ends the connection.
func (ch *channel) conclude(m codec.Method, err error) error {
	if err == nil {
		return nil
	}
	e := exceptionOf(err, m)
	if !e.endsOnlyChannel() {
		return e
	}
	ch.client.Wait() // What it has published so far is confirmed first.
	if frame := ch.fail(e); frame != nil {
		ch.client.Reply(frame, core.InOrder)
	}
	return nil
}

// fail shuts the channel, and returns its channel.close unless it was closed before. It may be called from any goroutine.
func (ch *channel) fail(e *exception) []byte {
	if !ch.shut() {
		return nil
	}
	ch.failed.Store(true)
	ch.server.options.Load().Log.Info("channel closed", "protocol", "amqp",
		"client", ch.name, "user", ch.user.Name, "remote", ch.conn.RemoteAddr().String(), "channel", ch.number, "reason", e)
	return e.frame(ch.number)
}

// shut ends the consumers and gives the unacked deliveries back. It reports
// whether the channel was open, and may be called from any goroutine.
func (ch *channel) shut() bool {
	ch.mu.Lock()
	wasClosed := ch.closed.Swap(true)
	ch.mu.Unlock()
	ch.window.CloseConsumers()
	return !wasClosed
}

// remove frees the channel's number.
func (ch *channel) remove() {
	ch.shut()
	ch.dropIncoming()
	ch.rollBack()
	delete(ch.channels, ch.number)
	ch.recent = nil
}

// vacate is remove for a channel that has failed. Until its number is used again, its frames are passed over: in
// some clients a method can slip in behind the close-ok, and that should not cost the other channels their connection.
func (ch *channel) vacate() {
	ch.remove()
	standIn := &channel{connection: ch.connection, number: ch.number, window: ch.window, vacant: true}
	standIn.closed.Store(true)
	ch.channels[ch.number] = standIn
}

func (ch *channel) handleMethod(m codec.Method, arguments []byte) error {
	switch {
	case m == codec.ChannelClose:
		ch.client.Wait()
		ch.remove()
		ch.client.Reply(ch.method(codec.ChannelCloseOK).End(), core.InOrder)
		return nil
	case m == codec.ChannelCloseOK && ch.closed.Load():
		ch.vacate()
		return nil
	case ch.closed.Load():
		return nil // The client sent it before it knew.
	case ch.incoming.expects != 0:
		return raise(unexpectedFrame, "a method came in the middle of a message")
	case m == codec.BasicPublish:
		return ch.handlePublish(arguments)
	case m == codec.BasicAck || m == codec.BasicNack || m == codec.BasicReject:
		return ch.settle(m, arguments)
	}
	ch.reader.Yield() // The rest are rare, and can take long.
	request, err := codec.ParseRequest(m, string(arguments))
	if err != nil {
		return fmt.Errorf("method %d of class %d: %w", uint16(m), m>>16, err)
	}
	return ch.handleRequest(m, request)
}

func (ch *channel) handleRequest(m codec.Method, request any) error {
	switch r := request.(type) {
	case codec.Flow:
		return ch.flow(r)
	case codec.DeclareExchange:
		return ch.declareExchange(r)
	case codec.DeleteExchange:
		return ch.deleteExchange(r)
	case codec.Bind:
		return ch.bind(m, r)
	case codec.DeclareQueue:
		return ch.declareQueue(r)
	case codec.Purge:
		return ch.purge(r)
	case codec.DeleteQueue:
		return ch.deleteQueue(r)
	case codec.QoS:
		return ch.setPrefetch(r)
	case codec.Consume:
		return ch.consume(r)
	case codec.Cancel:
		ch.cancel(r)
		return nil
	case codec.Get:
		return ch.get(r)
	case codec.Recover:
		return ch.recover(r, m == codec.BasicRecoverAsync)
	case codec.Confirm:
		return ch.selectConfirms(r)
	}
	switch m {
	case codec.TxSelect:
		return ch.selectTransactions()
	case codec.TxCommit:
		return ch.commit()
	case codec.TxRollback:
		return ch.abort()
	case codec.AccessRequest: // Clients from before 0-9-1 still ask for a ticket.
		ch.send(ch.method(codec.AccessRequestOK).Short(1))
		return nil
	case codec.BasicCancelOK: // Some answer a cancel notice.
		return nil
	}
	return raise(commandInvalid, "the channel is not closing")
}

func (ch *channel) flow(r codec.Flow) error {
	if !r.Active {
		return raise(notImplemented, "active=false: use basic.qos or basic.cancel")
	}
	ch.send(ch.method(codec.ChannelFlowOK).Bit(true))
	return nil
}
