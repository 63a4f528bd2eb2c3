package mqtt

import (
	"context"
	"math"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"bridge/core"
	"bridge/core/operator"
	"bridge/mqtt/internal/codec"
)

const (
	sysRoot   = "$SYS/"
	sysPrefix = sysRoot + "broker/"
)

// loadMinutes are the spans of the moving averages.
var loadMinutes = [...]int{1, 5, 15}

// sys publishes the broker's figures under Mosquitto's names. They behave as
// retained messages do, but are kept here, since retaining would write each to the store.
type sys struct {
	server  *Server
	started time.Time
	woken   chan struct{}
	latest  atomic.Pointer[[]sysValue]

	// The rest belongs to whoever calls update.
	updated     time.Time
	mostClients int64
	loads       map[string]*load
	held        queueTotals
	heldAt      activity // when held was measured
}

type sysValue struct{ topic, value string }

// A load is a counter's moving averages, per minute.
type load struct {
	count    int64
	averages [len(loadMinutes)]float64
}

func newSys(s *Server) *sys {
	now := time.Now()
	return &sys{server: s, started: now, updated: now, woken: make(chan struct{}, 1), loads: make(map[string]*load)}
}

// wait reports true when the next update is due, and false when ctx ends.
func (y *sys) wait(ctx context.Context) bool {
	select {
	case <-time.After(y.server.options.Load().SysInterval):
	case <-y.woken:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

func (y *sys) wake() {
	select {
	case y.woken <- struct{}{}:
	default:
	}
}

// update publishes the figures that have changed since the last time.
func (y *sys) update(ctx context.Context) {
	figures := y.measure()
	before := y.latest.Swap(&figures)
	if before == nil {
		return
	}
	for i, f := range figures {
		if f != (*before)[i] {
			// One that a limit turns away is no loss: a newer one follows.
			_ = y.server.broker.Commit(ctx, core.NewTx(core.NewMessage(core.TopicAddress(f.topic), []byte(f.value))))
		}
	}
}

// measure returns the same topics every time, in the same order.
func (y *sys) measure() []sysValue {
	stats, now := y.server.broker.Operator().Stats(), time.Now()
	held, traffic := y.queueTotals(stats), stats.Protocols[protocol]
	y.mostClients = max(y.mostClients, traffic.Clients)
	dropped := total(stats.Dropped)
	figures := []sysValue{
		{sysPrefix + "version", strings.TrimSpace("bridge version " + y.server.options.Load().Version)},
		{sysPrefix + "uptime", strconv.Itoa(int(now.Sub(y.started).Seconds())) + " seconds"},
	}
	gauge := func(value int64, names ...string) {
		for _, name := range names {
			figures = append(figures, sysValue{sysPrefix + name, strconv.FormatInt(value, 10)})
		}
	}
	gauge(traffic.Clients, "clients/connected", "clients/active")
	gauge(held.absent, "clients/disconnected", "clients/inactive")
	gauge(traffic.Clients+held.absent, "clients/total")
	gauge(y.mostClients, "clients/maximum")
	gauge(traffic.Received, "messages/received", "publish/messages/received")
	gauge(traffic.Sent, "messages/sent", "publish/messages/sent")
	gauge(traffic.ReceivedBytes, "bytes/received", "publish/bytes/received")
	gauge(traffic.SentBytes, "bytes/sent", "publish/bytes/sent")
	gauge(dropped, "publish/messages/dropped")
	gauge(held.unacked, "messages/inflight")
	gauge(held.messages+stats.Retained, "messages/stored", "store/messages/count")
	gauge(held.bytes, "store/messages/bytes")
	gauge(stats.Retained, "retained messages/count")
	gauge(stats.Subscriptions, "subscriptions/count")
	gauge(heapBytes(), "heap/current")

	elapsed := now.Sub(y.updated)
	y.updated = now
	figures = y.appendLoad(figures, elapsed, traffic.Received, "messages/received", "publish/received")
	figures = y.appendLoad(figures, elapsed, traffic.Sent, "messages/sent", "publish/sent")
	figures = y.appendLoad(figures, elapsed, traffic.ReceivedBytes, "bytes/received")
	figures = y.appendLoad(figures, elapsed, traffic.SentBytes, "bytes/sent")
	return y.appendLoad(figures, elapsed, dropped, "publish/dropped")
}

type queueTotals struct{ absent, messages, unacked, bytes int64 }

// An activity holds counters of which one moves whenever a queue's holdings do.
type activity struct {
	operator.Usage
	queues, commits, traffic, losses int64
}

// queueTotals spares an idle broker the look at every queue.
func (y *sys) queueTotals(stats operator.Stats) queueTotals {
	now := activity{Usage: stats.Usage, queues: stats.Queues, commits: stats.Commits, losses: total(stats.Dead) + total(stats.Dropped)}
	for _, t := range stats.Protocols {
		now.traffic += t.Received + t.Sent
	}
	if now != y.heldAt {
		y.held, y.heldAt = y.measureQueues(), now
	}
	return y.held
}

func total(counts map[core.Reason]int64) (sum int64) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

func (y *sys) measureQueues() queueTotals {
	s, _ := y.server.broker.Operator().Summarize(operator.SummaryQuery{}) // like the other figures, these are of the partitions that are there
	return queueTotals{absent: s.Unconsumed[sessionPrefix], messages: s.Ready + s.Delayed + s.Unacked, unacked: s.Unacked, bytes: s.Bytes}
}

func heapBytes() int64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

func (y *sys) appendLoad(figures []sysValue, elapsed time.Duration, count int64, names ...string) []sysValue {
	l := y.loads[names[0]]
	if l == nil {
		l = &load{count: count}
		y.loads[names[0]] = l
	}
	minutes := max(elapsed, time.Millisecond).Minutes()
	rate := float64(count-l.count) / minutes
	l.count = count
	for i, span := range loadMinutes {
		l.averages[i] = rate + (l.averages[i]-rate)*math.Exp(-minutes/float64(span))
		for _, name := range names {
			topic := sysPrefix + "load/" + name + "/" + strconv.Itoa(span) + "min"
			figures = append(figures, sysValue{topic, strconv.FormatFloat(l.averages[i], 'f', 2, 64)})
		}
	}
	return figures
}

// replay sends c the figures that its new filters match, once each, as retained messages.
func (y *sys) replay(c *conn, filters []codec.Filter) {
	if len(filters) == 0 {
		return
	}
	for _, f := range *y.latest.Load() {
		e := codec.Envelope{Retain: true}
		for _, filter := range filters {
			if core.MatchFilter(filter.Text, f.topic) {
				e.Topic, e.Properties = f.topic, codec.AppendSubscriptionID(nil, filter.ID)
				break
			}
		}
		if e.Topic != "" && e.Size(c.peer.Version, len(f.value)) <= c.peer.MaxPacket &&
			y.server.broker.Authorize(c.user(), core.ActionSubscribe, core.TopicAddress(f.topic)) == nil {
			c.client.Reply(append(e.Append(nil, c.peer.Version, len(f.value)), f.value...), 0)
		}
	}
}
