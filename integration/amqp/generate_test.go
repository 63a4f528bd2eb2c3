package amqp_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

const steps = 250

// A player makes up methods from a seed, and notes the answers. It stays clear of the differences that
// the manual lists: it nacks no message twice, and does not purge while it holds a message.
type player struct {
	*rand.Rand
	*session
	sessions [2]*session
	prefix   string // keeps its names apart from those of other runs
	sent     int
	fresh    map[uint64]bool // by tag: it is no redelivery
}

// play returns a line for each step.
func play(t *testing.T, url string, seed int, prefix string) (transcript []string) {
	t.Helper()
	p := &player{Rand: rand.New(rand.NewPCG(uint64(seed), 0)), sessions: [2]*session{dial(t, url), dial(t, url)}, prefix: prefix, fresh: map[uint64]bool{}}
	setup := []func() string{p.declareExchange, p.declareQueue, p.declareQueue, p.bind, p.bind}
	work := slices.Concat(setup, []func() string{
		p.bind, p.unbind, p.bindExchange, p.inspect, p.remove, p.change, p.consume, p.consume, p.get, p.get, p.get,
		p.settle, p.settle, p.settle, p.publish, p.publish, p.publish, p.publish, p.publish, p.publish, p.publish, p.publish,
	})
	for i := range steps {
		p.session = p.sessions[0]
		moves := work
		if i < steps/5 {
			moves = setup
		}
		transcript = append(transcript, strings.ReplaceAll(pick(p, moves...)(), prefix, ""))
	}
	for _, s := range p.sessions {
		s.must(s.conn.Close())
	}
	return transcript
}

func pick[T any](p *player, choices ...T) T { return choices[p.IntN(len(choices))] }

func (p *player) rarely() bool { return p.IntN(12) == 0 }

// The name of a queue or an exchange says how it is usually declared.
func (p *player) queue() string {
	return p.prefix + pick(p, "plain", "transient", "exclusive", "auto", "ranked", "capped", "refusing", "spilling", "zero", "lettered", "rekeyed", "letters")
}

func (p *player) exchange() string {
	if p.rarely() {
		return pick(p, "", "amq.direct", "amq.topic", "amq.nothing")
	}
	return p.prefix + pick(p, "direct", "fanout", "topic", "topic-auto", "headers", "direct-alternate", "fanout-internal")
}

func (p *player) key(exchange string, words ...string) string {
	if exchange == "" {
		return p.queue()
	}
	var key []string
	if strings.HasPrefix(exchange, "amq.") {
		key = append(key, p.prefix)
	}
	for range pick(p, 0, 1, 1, 1, 2, 2, 3) {
		key = append(key, pick(p, words...))
	}
	return strings.Join(key, ".")
}

func (p *player) headers() amqp.Table {
	table := amqp.Table{}
	for _, name := range []string{"a", "b", "x-c"} {
		if p.IntN(2) == 0 {
			table[name] = pick[any](p, "one", int32(2), true)
		}
	}
	return table
}

// anybody sometimes lets the other connection take the step.
func (p *player) anybody() string {
	if p.rarely() {
		p.session = p.sessions[1]
		return "other "
	}
	return ""
}

func (p *player) declareExchange() string {
	name := p.exchange()
	kind, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(name, p.prefix), "amq."), "-")
	if p.rarely() || kind == "" || kind == "nothing" {
		kind = pick(p, "direct", "fanout", "topic", "headers", "odd")
	}
	var arguments amqp.Table
	if strings.HasSuffix(name, "alternate") {
		arguments = amqp.Table{"alternate-exchange": p.prefix + "fanout"}
	}
	durable := !p.rarely()
	err := p.ch.ExchangeDeclare(name, kind, durable, strings.HasSuffix(name, "auto"), strings.HasSuffix(name, "internal"), false, arguments)
	return fmt.Sprintln("exchange.declare", name, kind, durable, p.outcome(err))
}

func (p *player) declareQueue() string {
	who, name := p.anybody(), p.queue()
	role := strings.TrimPrefix(name, p.prefix)
	// Each bounded queue has its own target, since RabbitMQ keeps no order between the letters of two queues.
	arguments := map[string]amqp.Table{
		"ranked":   {"x-max-priority": int32(5)},
		"capped":   {"x-max-length": int32(2), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": p.prefix + "letters"},
		"refusing": {"x-max-length": int32(1), "x-overflow": "reject-publish"},
		"spilling": {"x-max-length": int32(1), "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": p.prefix + "plain"},
		"zero":     {"x-max-length": int32(0), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": p.prefix + "transient"},
		"lettered": {"x-dead-letter-exchange": p.prefix + "topic", "x-message-ttl": int64(3_600_000)},
		"rekeyed":  {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": p.prefix + "lettered"},
	}[role]
	if p.rarely() {
		arguments = pick(p, amqp.Table{"x-expires": int32(0)}, amqp.Table{"x-message-ttl": "1"}, amqp.Table{"x-expires": int32(3_600_000)},
			amqp.Table{"x-dead-letter-routing-key": "k"}, amqp.Table{"x-overflow": "odd"}, amqp.Table{"x-max-priority": int32(256)})
	}
	durable := (role != "transient") != p.rarely()
	q, err := p.ch.QueueDeclare(name, durable, role == "auto", role == "exclusive", false, arguments)
	return fmt.Sprintln(who+"queue.declare", name, durable, describe(arguments), q, p.outcome(err))
}

func (p *player) binding() (exchange, key string, arguments amqp.Table) {
	exchange = p.exchange()
	if strings.HasSuffix(exchange, "headers") {
		arguments = p.headers()
		arguments["x-match"] = pick(p, "all", "any", "all-with-x", "any-with-x")
	}
	return exchange, p.key(exchange, "a", "b", "*", "#"), arguments
}

func (p *player) bind() string {
	who, queue := p.anybody(), p.queue()
	exchange, key, arguments := p.binding()
	return fmt.Sprintln(who+"queue.bind", queue, exchange, key, describe(arguments), p.outcome(p.ch.QueueBind(queue, key, exchange, false, arguments)))
}

func (p *player) unbind() string {
	queue := p.queue()
	exchange, key, arguments := p.binding()
	return fmt.Sprintln("queue.unbind", queue, exchange, key, describe(arguments), p.outcome(p.ch.QueueUnbind(queue, key, exchange, arguments)))
}

func (p *player) bindExchange() string {
	to := p.exchange()
	from, key, arguments := p.binding()
	switch {
	case from == "amq.topic" || to == "amq.topic":
		return p.inspect()
	case p.rarely():
		return fmt.Sprintln("exchange.unbind", to, from, key, describe(arguments), p.outcome(p.ch.ExchangeUnbind(to, key, from, false, arguments)))
	}
	return fmt.Sprintln("exchange.bind", to, from, key, describe(arguments), p.outcome(p.ch.ExchangeBind(to, key, from, false, arguments)))
}

func (p *player) inspect() string {
	who := p.anybody()
	if p.IntN(3) == 0 {
		name := p.exchange()
		return fmt.Sprintln("exchange.declare passive", name, p.outcome(p.ch.ExchangeDeclarePassive(name, "direct", false, false, false, false, nil)))
	}
	name := p.queue()
	q, err := p.ch.QueueDeclarePassive(name, false, false, false, false, nil)
	return fmt.Sprintln(who+"queue.declare passive", name, q, p.outcome(err))
}

func (p *player) remove() string {
	who, queue, conditional := p.anybody(), p.queue(), p.IntN(3) > 0
	switch p.IntN(3) {
	case 0:
		if p.sessions[0].hasHeld {
			return p.get()
		}
		n, err := p.ch.QueuePurge(queue, false)
		return fmt.Sprintln(who+"queue.purge", queue, n, p.outcome(err))
	case 1:
		n, err := p.ch.QueueDelete(queue, conditional, conditional, false)
		return fmt.Sprintln(who+"queue.delete", queue, conditional, n, p.outcome(err))
	}
	name := p.exchange()
	if name == "amq.direct" || name == "amq.topic" || !conditional && p.IntN(2) == 0 {
		name = "amq.fanout"
	}
	return fmt.Sprintln("exchange.delete", name, conditional, p.outcome(p.ch.ExchangeDelete(name, conditional, false)))
}

// change acts on the channel as a whole.
func (p *player) change() string {
	switch move := pick(p, "confirm", "tx", "commit", "rollback", "recover", "close"); {
	case move == "close":
		p.must(p.ch.Close())
		p.reopen()
		return "channel.close\n"
	case move == "recover" && p.mode != "tx":
		p.unacked = nil
		return fmt.Sprintln(move, p.quiet(p.ch.Recover(true))) //nolint:staticcheck // applications still send it
	case move == "confirm":
		p.mode = move
		return fmt.Sprintln(move, p.outcome(p.ch.Confirm(false)))
	case move == "tx":
		p.mode = move
		return fmt.Sprintln(move, p.outcome(p.ch.Tx()))
	case move == "rollback":
		return fmt.Sprintln(move, p.outcome(p.ch.TxRollback()))
	}
	return fmt.Sprintln("commit", p.quiet(p.ch.TxCommit()), p.returned())
}

// quiet is outcome, and also waits until RabbitMQ's queues have passed their dead letters on.
func (p *player) quiet(err error) string {
	outcome := p.outcome(err)
	ch, err := p.conn.Channel()
	p.must(err)
	for _, role := range []string{"rekeyed", "lettered", "capped", "spilling", "zero"} {
		if _, err := ch.QueueDeclarePassive(p.prefix+role, false, false, false, false, nil); err != nil {
			ch, err = p.conn.Channel()
			p.must(err)
		}
	}
	p.must(ch.Close())
	return outcome
}

func (p *player) returned() (all []string) {
	for len(p.returns) > 0 {
		r := <-p.returns
		all = append(all, fmt.Sprint("returned ", r.ReplyCode, r.ReplyText, r.Exchange, r.RoutingKey, string(r.Body), describe(r.Headers)))
	}
	return all
}

func (p *player) publish() string {
	exchange := pick(p, "", p.exchange(), p.exchange())
	key := p.key(exchange, "a", "b")
	p.sent++
	m := amqp.Publishing{Body: []byte(strconv.Itoa(p.sent)), Headers: p.headers(), DeliveryMode: pick[uint8](p, 0, 1, 2)}
	m.Priority = pick[uint8](p, 0, 1, 4, 9)
	if p.rarely() && exchange != "amq.topic" {
		m.Headers[pick(p, "CC", "BCC")] = []any{p.key(exchange, "a", "b")}
	}
	if exchange == "" && p.IntN(4) == 0 {
		m.Expiration, m.UserId = pick(p, "3600000", "3600000", "soon"), pick(p, "", "guest", "mallory")
	}
	mandatory := p.IntN(2) == 0
	confirmation, err := p.ch.PublishWithDeferredConfirm(exchange, key, mandatory, false, m)
	confirmed := confirmation != nil && confirmation.Wait()
	return fmt.Sprintln("publish", exchange, key, p.sent, m.Priority, describe(m.Headers), m.Expiration, m.UserId, mandatory, confirmed, p.quiet(err), p.returned())
}

func (p *player) take(d amqp.Delivery, autoAck bool) string {
	if !autoAck {
		p.unacked = append(p.unacked, d.DeliveryTag)
		p.hasHeld = true
		p.fresh[d.DeliveryTag] = !d.Redelivered
	}
	return fmt.Sprintf("(%d %s %q %q %t %d %d %q %s)", d.DeliveryTag, d.Body, d.Exchange, d.RoutingKey, d.Redelivered, d.DeliveryMode, d.Priority, d.Expiration, describe(d.Headers))
}

func (p *player) get() string {
	queue := p.queue()
	autoAck := p.IntN(3) == 0
	d, found, err := p.ch.Get(queue, autoAck)
	if !found {
		return fmt.Sprintln("get", queue, "nothing", p.outcome(err))
	}
	return fmt.Sprintln("get", queue, autoAck, p.take(d, autoAck), d.MessageCount)
}

// consume takes what its prefetch allows, lets the other connection try the queue meanwhile, and cancels.
func (p *player) consume() string {
	queue, prefetch, exclusive := p.queue(), 1+p.IntN(3), p.rarely()
	q, err := p.ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	autoAck := p.rarely()
	if err != nil {
		return fmt.Sprintln("consume", queue, p.outcome(err))
	}
	p.must(p.ch.Qos(prefetch, 0, false))
	deliveries, err := p.ch.Consume(queue, "tag", autoAck, exclusive, false, false, nil)
	p.must(err)
	if autoAck {
		prefetch = q.Messages
	}
	var got []string
	for range min(prefetch, q.Messages) {
		got = append(got, p.take(receive(p.t, deliveries), autoAck))
	}
	other := p.sessions[1]
	if exclusive {
		_, err = other.ch.Consume(queue, "", false, false, false, false, nil)
	} else {
		_, err = other.ch.QueueDelete(queue, true, false, false)
	}
	p.must(p.ch.Cancel("tag", false))
	for d := range deliveries {
		got = append(got, "beyond the prefetch: "+p.take(d, autoAck))
	}
	return fmt.Sprintln("consume", queue, prefetch, exclusive, got, other.outcome(err))
}

func (p *player) settle() string {
	if len(p.unacked) == 0 && !p.rarely() {
		return p.get()
	}
	tag, multiple := uint64(999), p.IntN(4) == 0
	if len(p.unacked) > 0 && !p.rarely() {
		tag = pick(p, p.unacked...)
	}
	move := pick(p, "ack", "reject", "reject", "requeue")
	if move == "requeue" && !p.fresh[tag] {
		move = "ack"
	}
	multiple = multiple && move == "ack"
	p.unacked = slices.DeleteFunc(p.unacked, func(other uint64) bool { return other == tag || multiple && other < tag })
	var err error
	switch move {
	case "ack":
		err = p.ch.Ack(tag, multiple)
	case "reject":
		err = p.ch.Reject(tag, false)
	default:
		err = p.ch.Nack(tag, false, true)
	}
	return fmt.Sprintln(move, tag, multiple, p.quiet(err))
}
