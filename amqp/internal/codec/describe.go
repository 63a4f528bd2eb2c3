package codec

import "fmt"

// DescribeAll is Describe for the frames in b. It may begin with the end of a body frame, and the last frame may lack its payload.
func DescribeAll(b []byte) (texts []string) {
	for {
		if len(b) > 0 && b[0] == FrameEnd {
			b = b[1:]
		}
		if len(b) < PrefixBytes {
			return texts
		}
		prefix := ParsePrefix(b)
		b = b[PrefixBytes:]
		size := min(uint64(prefix.Size), uint64(len(b)))
		texts = append(texts, Describe(prefix, b[:size]))
		b = b[size:]
	}
}

// Describe returns a line about a frame of either side, for a trace. It leaves out
// the login's response, tables, properties and bodies, any of which may be secret.
func Describe(p Prefix, payload []byte) string {
	switch p.Type {
	case MethodFrame:
		r := reader{rest: string(payload)}
		m := Method(r.long())
		name, known := methodNames[m]
		if !known {
			name = fmt.Sprintf("method %d.%d", m>>16, uint16(m))
		}
		return fmt.Sprintf("%s channel=%d%s", name, p.Channel, describeArguments(m, &r))
	case HeaderFrame:
		return fmt.Sprint("header channel=", p.Channel)
	case BodyFrame:
		return fmt.Sprintf("body channel=%d bytes=%d", p.Channel, p.Size)
	case HeartbeatFrame:
		return "heartbeat"
	}
	return fmt.Sprint("frame of type ", p.Type)
}

// describeArguments gives those that say what a method is about. Any that are missing read as zero.
func describeArguments(m Method, r *reader) string {
	switch m {
	case ConnectionOpen:
		return fmt.Sprintf(" vhost=%q", r.shortString())
	case ConnectionClose, ChannelClose, BasicReturn:
		return fmt.Sprintf(" code=%d text=%q", r.short(), r.shortString())
	case ExchangeDeclare, ExchangeDelete:
		return fmt.Sprintf(" exchange=%q", r.name())
	case QueueDeclare, QueuePurge, QueueDelete, BasicConsume, BasicGet:
		return fmt.Sprintf(" queue=%q", r.name())
	case QueueBind, QueueUnbind, ExchangeBind, ExchangeUnbind:
		return fmt.Sprintf(" destination=%q source=%q key=%q", r.name(), r.shortString(), r.shortString())
	case BasicPublish:
		return fmt.Sprintf(" exchange=%q key=%q", r.name(), r.shortString())
	case BasicDeliver:
		r.shortString() // the consumer's tag
		fallthrough
	case BasicGetOK:
		return fmt.Sprintf(" tag=%d redelivered=%t exchange=%q key=%q", r.longLong(), r.flag(), r.shortString(), r.shortString())
	case BasicAck, BasicNack, BasicReject:
		return fmt.Sprint(" tag=", r.longLong())
	}
	return ""
}

var methodNames = map[Method]string{
	ConnectionStart: "connection.start", ConnectionStartOK: "connection.start-ok",
	ConnectionTune: "connection.tune", ConnectionTuneOK: "connection.tune-ok",
	ConnectionOpen: "connection.open", ConnectionOpenOK: "connection.open-ok",
	ConnectionClose: "connection.close", ConnectionCloseOK: "connection.close-ok",
	ConnectionBlocked: "connection.blocked", ConnectionUnblocked: "connection.unblocked",
	ConnectionUpdateSecret: "connection.update-secret", ConnectionUpdateSecretOK: "connection.update-secret-ok",

	ChannelOpen: "channel.open", ChannelOpenOK: "channel.open-ok",
	ChannelFlow: "channel.flow", ChannelFlowOK: "channel.flow-ok",
	ChannelClose: "channel.close", ChannelCloseOK: "channel.close-ok",

	AccessRequest: "access.request", AccessRequestOK: "access.request-ok",

	ExchangeDeclare: "exchange.declare", ExchangeDeclareOK: "exchange.declare-ok",
	ExchangeDelete: "exchange.delete", ExchangeDeleteOK: "exchange.delete-ok",
	ExchangeBind: "exchange.bind", ExchangeBindOK: "exchange.bind-ok",
	ExchangeUnbind: "exchange.unbind", ExchangeUnbindOK: "exchange.unbind-ok",

	QueueDeclare: "queue.declare", QueueDeclareOK: "queue.declare-ok",
	QueueBind: "queue.bind", QueueBindOK: "queue.bind-ok",
	QueuePurge: "queue.purge", QueuePurgeOK: "queue.purge-ok",
	QueueDelete: "queue.delete", QueueDeleteOK: "queue.delete-ok",
	QueueUnbind: "queue.unbind", QueueUnbindOK: "queue.unbind-ok",

	BasicQoS: "basic.qos", BasicQoSOK: "basic.qos-ok",
	BasicConsume: "basic.consume", BasicConsumeOK: "basic.consume-ok",
	BasicCancel: "basic.cancel", BasicCancelOK: "basic.cancel-ok",
	BasicPublish: "basic.publish", BasicReturn: "basic.return",
	BasicDeliver: "basic.deliver", BasicGet: "basic.get",
	BasicGetOK: "basic.get-ok", BasicGetEmpty: "basic.get-empty",
	BasicAck: "basic.ack", BasicReject: "basic.reject",
	BasicRecoverAsync: "basic.recover-async", BasicRecover: "basic.recover",
	BasicRecoverOK: "basic.recover-ok", BasicNack: "basic.nack",

	ConfirmSelect: "confirm.select", ConfirmSelectOK: "confirm.select-ok",

	TxSelect: "tx.select", TxSelectOK: "tx.select-ok",
	TxCommit: "tx.commit", TxCommitOK: "tx.commit-ok",
	TxRollback: "tx.rollback", TxRollbackOK: "tx.rollback-ok",
}
