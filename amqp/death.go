package amqp

import (
	"slices"

	"bridge/amqp/internal/codec"
	"bridge/core"
)

// These are the headers in which RabbitMQ tells of a message's deaths.
const (
	deathHeader      = "x-death"
	firstDeathPrefix = "x-first-death-"
	lastDeathPrefix  = "x-last-death-"
)

// reasonOf returns RabbitMQ's word for a reason, if it has one.
func reasonOf(why core.Reason) string {
	switch why {
	case core.Overflowed:
		return "maxlen"
	case core.MaxDeliveries:
		return "delivery_limit"
	default:
		return string(why)
	}
}

// writeDeaths writes the headers of a message that has passed a dead-letter exchange.
// The first death took away its expiration, if it had one.
func (c *connection) writeDeaths(w *codec.Writer, deaths []core.PastDeath, own codec.Table, expiration string) {
	first := len(deaths) - 1
	for i := range slices.Backward(deaths) {
		if deaths[i].At < deaths[first].At {
			first = i
		}
	}
	list := w.Field(deathHeader, codec.Array).BeginLong()
	for i := range deaths {
		d := &deaths[i]
		entry := w.Octet(byte(codec.Nested)).BeginLong()
		c.writeDeath(w, "", d)
		w.Field("count", codec.Int64).LongLong(uint64(d.Count))
		w.Field("time", codec.Timestamp).LongLong(uint64(d.At.Time().Unix()))
		keys := w.Field("routing-keys", codec.Array).BeginLong()
		for _, key := range d.Keys {
			w.Octet(byte(codec.String)).LongString(key)
		}
		w.EndLong(keys)
		if i == first && expiration != "" {
			w.Text("original-expiration", expiration)
		}
		w.EndLong(entry)
	}
	w.EndLong(list)
	if _, republished := own.Get(firstDeathPrefix + "queue"); !republished {
		c.writeDeath(w, firstDeathPrefix, &deaths[first])
	}
	c.writeDeath(w, lastDeathPrefix, &deaths[0])
}

func (c *connection) writeDeath(w *codec.Writer, prefix string, d *core.PastDeath) {
	queue, _ := c.namespace.Key(core.QueueAddress(d.Queue))
	exchange, _ := c.namespace.Local(d.Exchange)
	w.Text(prefix+"queue", queue)
	w.Text(prefix+"reason", reasonOf(d.Reason))
	w.Text(prefix+"exchange", exchange)
}
