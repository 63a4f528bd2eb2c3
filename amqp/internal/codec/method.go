package codec

import "encoding/binary"

// A Method is a class's number in the high 16 bits, and a method's in the low ones.
type Method uint32

// The methods.
const (
	ConnectionStart     Method = 10<<16 | 10
	ConnectionStartOK   Method = 10<<16 | 11
	ConnectionTune      Method = 10<<16 | 30
	ConnectionTuneOK    Method = 10<<16 | 31
	ConnectionOpen      Method = 10<<16 | 40
	ConnectionOpenOK    Method = 10<<16 | 41
	ConnectionClose     Method = 10<<16 | 50
	ConnectionCloseOK   Method = 10<<16 | 51
	ConnectionBlocked   Method = 10<<16 | 60
	ConnectionUnblocked Method = 10<<16 | 61

	ConnectionUpdateSecret   Method = 10<<16 | 70
	ConnectionUpdateSecretOK Method = 10<<16 | 71

	ChannelOpen    Method = 20<<16 | 10
	ChannelOpenOK  Method = 20<<16 | 11
	ChannelFlow    Method = 20<<16 | 20
	ChannelFlowOK  Method = 20<<16 | 21
	ChannelClose   Method = 20<<16 | 40
	ChannelCloseOK Method = 20<<16 | 41

	AccessRequest   Method = 30<<16 | 10
	AccessRequestOK Method = 30<<16 | 11

	ExchangeDeclare   Method = 40<<16 | 10
	ExchangeDeclareOK Method = 40<<16 | 11
	ExchangeDelete    Method = 40<<16 | 20
	ExchangeDeleteOK  Method = 40<<16 | 21
	ExchangeBind      Method = 40<<16 | 30
	ExchangeBindOK    Method = 40<<16 | 31
	ExchangeUnbind    Method = 40<<16 | 40
	ExchangeUnbindOK  Method = 40<<16 | 51

	QueueDeclare   Method = 50<<16 | 10
	QueueDeclareOK Method = 50<<16 | 11
	QueueBind      Method = 50<<16 | 20
	QueueBindOK    Method = 50<<16 | 21
	QueuePurge     Method = 50<<16 | 30
	QueuePurgeOK   Method = 50<<16 | 31
	QueueDelete    Method = 50<<16 | 40
	QueueDeleteOK  Method = 50<<16 | 41
	QueueUnbind    Method = 50<<16 | 50
	QueueUnbindOK  Method = 50<<16 | 51

	BasicQoS          Method = 60<<16 | 10
	BasicQoSOK        Method = 60<<16 | 11
	BasicConsume      Method = 60<<16 | 20
	BasicConsumeOK    Method = 60<<16 | 21
	BasicCancel       Method = 60<<16 | 30
	BasicCancelOK     Method = 60<<16 | 31
	BasicPublish      Method = 60<<16 | 40
	BasicReturn       Method = 60<<16 | 50
	BasicDeliver      Method = 60<<16 | 60
	BasicGet          Method = 60<<16 | 70
	BasicGetOK        Method = 60<<16 | 71
	BasicGetEmpty     Method = 60<<16 | 72
	BasicAck          Method = 60<<16 | 80
	BasicReject       Method = 60<<16 | 90
	BasicRecoverAsync Method = 60<<16 | 100
	BasicRecover      Method = 60<<16 | 110
	BasicRecoverOK    Method = 60<<16 | 111
	BasicNack         Method = 60<<16 | 120

	ConfirmSelect   Method = 85<<16 | 10
	ConfirmSelectOK Method = 85<<16 | 11

	TxSelect     Method = 90<<16 | 10
	TxSelectOK   Method = 90<<16 | 11
	TxCommit     Method = 90<<16 | 20
	TxCommitOK   Method = 90<<16 | 21
	TxRollback   Method = 90<<16 | 30
	TxRollbackOK Method = 90<<16 | 31
)

// OfConnection reports whether the method belongs on channel 0.
func (m Method) OfConnection() bool { return m>>16 == ConnectionStart>>16 }

// SplitMethod returns the method in the payload of a method frame, and its encoded arguments.
func SplitMethod(payload []byte) (Method, []byte, error) {
	if len(payload) < 4 {
		return 0, nil, ErrMalformed
	}
	return Method(binary.BigEndian.Uint32(payload)), payload[4:], nil
}

// DeliveryTag returns the tag in the payload of a method frame, if that is basic.deliver.
func DeliveryTag(payload []byte) (uint64, bool) {
	r := reader{rest: string(payload)}
	m := Method(r.long())
	r.shortString() // the consumer
	tag := r.longLong()
	return tag, m == BasicDeliver && !r.failed
}

// A Settlement is basic.ack, basic.nack or basic.reject.
type Settlement struct {
	Tag               uint64
	Multiple, Requeue bool
}

// ParseSettlement reads the arguments of one of those three, and allocates nothing.
func ParseSettlement(m Method, arguments []byte) (Settlement, error) {
	if len(arguments) != 9 {
		return Settlement{}, ErrMalformed
	}
	tag, first, second := binary.BigEndian.Uint64(arguments), arguments[8]&1 != 0, arguments[8]&2 != 0
	if m == BasicReject {
		return Settlement{Tag: tag, Requeue: first}, nil
	}
	return Settlement{Tag: tag, Multiple: first, Requeue: second && m == BasicNack}, nil
}

// A Publish is basic.publish.
type Publish struct {
	Exchange, Key        string
	Mandatory, Immediate bool
}

// ParsePublish reads its arguments.
func ParsePublish(arguments string) (p Publish, err error) {
	r := reader{rest: arguments}
	r.short()
	p.Exchange, p.Key = r.shortString(), r.shortString()
	r.bits(&p.Mandatory, &p.Immediate)
	return p, r.end()
}
