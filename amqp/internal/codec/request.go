package codec

import "errors"

// ErrUnknownMethod means that no client sends a method, or that Bridge does not have it.
var ErrUnknownMethod = errors.New("unknown method")

// The arguments of the methods that clients send, but for Publish and Settlement.
type (
	// StartOK is connection.start-ok.
	StartOK struct {
		Properties          Table
		Mechanism, Response string
	}
	// TuneOK is connection.tune-ok.
	TuneOK struct {
		ChannelMax uint16
		FrameMax   uint32
		Heartbeat  uint16 // in seconds
	}
	// Open is connection.open.
	Open struct{ VirtualHost string }
	// Flow is channel.flow.
	Flow struct{ Active bool }
	// DeclareExchange is exchange.declare.
	DeclareExchange struct {
		Name, Type                                     string
		Passive, Durable, AutoDelete, Internal, NoWait bool
		Arguments                                      Table
	}
	// DeleteExchange is exchange.delete.
	DeleteExchange struct {
		Name             string
		IfUnused, NoWait bool
	}
	// Bind is bind or unbind, of a queue or of an exchange.
	Bind struct {
		Destination, Source, Key string
		NoWait                   bool
		Arguments                Table
	}
	// DeclareQueue is queue.declare.
	DeclareQueue struct {
		Name                                            string
		Passive, Durable, Exclusive, AutoDelete, NoWait bool
		Arguments                                       Table
	}
	// Purge is queue.purge.
	Purge struct {
		Queue  string
		NoWait bool
	}
	// DeleteQueue is queue.delete.
	DeleteQueue struct {
		Name                      string
		IfUnused, IfEmpty, NoWait bool
	}
	// QoS is basic.qos.
	QoS struct {
		Size   uint32
		Count  uint16
		Global bool
	}
	// Consume is basic.consume.
	Consume struct {
		Queue, Tag                        string
		NoLocal, NoAck, Exclusive, NoWait bool
		Arguments                         Table
	}
	// Cancel is basic.cancel.
	Cancel struct {
		Tag    string
		NoWait bool
	}
	// Get is basic.get.
	Get struct {
		Queue string
		NoAck bool
	}
	// Recover is basic.recover or basic.recover-async.
	Recover struct{ Requeue bool }
	// Confirm is confirm.select.
	Confirm struct{ NoWait bool }
	// Plain is any method whose arguments, if it has any, change nothing.
	Plain struct{}
)

// ParseRequest returns one of the types above.
func ParseRequest(m Method, arguments string) (any, error) {
	parse := parsers[m]
	if parse == nil {
		return nil, ErrUnknownMethod
	}
	r := reader{rest: arguments}
	request := parse(&r)
	return request, r.end()
}

var parsers = map[Method]func(*reader) any{
	ConnectionStartOK: parseStartOK,
	ConnectionTuneOK:  func(r *reader) any { return TuneOK{r.short(), r.long(), r.short()} },
	ConnectionOpen:    parseOpen,
	ConnectionClose:   parsePlain,
	ConnectionCloseOK: parsePlain,
	ChannelOpen:       parsePlain,
	ChannelFlow:       func(r *reader) any { return Flow{r.flag()} },
	ChannelClose:      parsePlain,
	ChannelCloseOK:    parsePlain,
	AccessRequest:     parsePlain,
	ExchangeDeclare:   parseDeclareExchange,
	ExchangeDelete:    parseDeleteExchange,
	ExchangeBind:      parseBind,
	ExchangeUnbind:    parseBind,
	QueueDeclare:      parseDeclareQueue,
	QueueBind:         parseBind,
	QueueUnbind:       parseUnbindQueue,
	QueuePurge:        func(r *reader) any { return Purge{r.name(), r.flag()} },
	QueueDelete:       parseDeleteQueue,
	BasicQoS:          func(r *reader) any { return QoS{r.long(), r.short(), r.flag()} },
	BasicConsume:      parseConsume,
	BasicCancel:       func(r *reader) any { return Cancel{r.shortString(), r.flag()} },
	BasicCancelOK:     parsePlain,
	BasicGet:          func(r *reader) any { return Get{r.name(), r.flag()} },
	BasicRecover:      parseRecover,
	BasicRecoverAsync: parseRecover,
	ConfirmSelect:     func(r *reader) any { return Confirm{r.flag()} },
	TxSelect:          parsePlain,
	TxCommit:          parsePlain,
	TxRollback:        parsePlain,
}

// name takes the unused ticket with which many methods begin, and the name that follows it.
func (r *reader) name() string {
	r.short()
	return r.shortString()
}

func (r *reader) flag() bool { return r.octet()&1 != 0 }

func parsePlain(r *reader) any { //nolint:unparam // it has the form of the other parsers
	r.rest = ""
	return Plain{}
}

func parseRecover(r *reader) any { return Recover{r.flag()} }

func parseStartOK(r *reader) any {
	s := StartOK{r.table(), r.shortString(), r.longString()}
	r.shortString() // the locale
	return s
}

func parseOpen(r *reader) any {
	o := Open{r.shortString()}
	r.shortString() // It and the flag are unused.
	r.flag()
	return o
}

func parseDeclareExchange(r *reader) any {
	d := DeclareExchange{Name: r.name(), Type: r.shortString()}
	r.bits(&d.Passive, &d.Durable, &d.AutoDelete, &d.Internal, &d.NoWait)
	d.Arguments = r.table()
	return d
}

func parseDeleteExchange(r *reader) any {
	d := DeleteExchange{Name: r.name()}
	r.bits(&d.IfUnused, &d.NoWait)
	return d
}

func parseBind(r *reader) any {
	return Bind{Destination: r.name(), Source: r.shortString(), Key: r.shortString(), NoWait: r.flag(), Arguments: r.table()}
}

func parseUnbindQueue(r *reader) any {
	return Bind{Destination: r.name(), Source: r.shortString(), Key: r.shortString(), Arguments: r.table()}
}

func parseDeclareQueue(r *reader) any {
	d := DeclareQueue{Name: r.name()}
	r.bits(&d.Passive, &d.Durable, &d.Exclusive, &d.AutoDelete, &d.NoWait)
	d.Arguments = r.table()
	return d
}

func parseDeleteQueue(r *reader) any {
	d := DeleteQueue{Name: r.name()}
	r.bits(&d.IfUnused, &d.IfEmpty, &d.NoWait)
	return d
}

func parseConsume(r *reader) any {
	c := Consume{Queue: r.name(), Tag: r.shortString()}
	r.bits(&c.NoLocal, &c.NoAck, &c.Exclusive, &c.NoWait)
	c.Arguments = r.table()
	return c
}

// ParseSecret reads the arguments of connection.update-secret.
func ParseSecret(arguments string) (string, error) {
	r := reader{rest: arguments}
	secret := r.longString()
	r.shortString() // the reason
	return secret, r.end()
}
