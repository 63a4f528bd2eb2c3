package admin

import (
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"bridge/core"
	"bridge/core/operator"
	"bridge/internal/admin/api"
	"bridge/internal/link"
)

// mostQueueSeries is how many queues get series of their own. Clients choose
// queues' names, so without a bound they could flood the monitoring system.
const mostQueueSeries = 200

func (h *Handler) metrics(c *call) error {
	var s samples
	s.gauge("build_info", "The broker's version.", 1, "version", h.options.Version)
	if h.broker != nil {
		stats := h.broker.Operator().Stats()
		s.addUsage(stats.Usage)
		s.addStats(stats)
		s.addLargeBacklogs(h.visibleBacklogs(c, stats.LargeBacklogs))
		query := operator.SummaryQuery{Viewer: c.viewer()}
		query.Deepest[operator.AllQueues] = mostQueueSeries
		queues, _ := h.broker.Operator().Summarize(query) // a failover is when the rest is needed most, and cluster_partition_healthy shows it
		s.addQueues(queues)
		s.addLinks(h.visibleLinks(c))
	}
	s.addAccess(h.options)
	s.addComponents(h.options)
	s.addCluster(h.clusterStatus(c))

	registry := prometheus.NewRegistry()
	registry.MustRegister(&s, collectors.NewGoCollector(liveHeap), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(c.w, c.r)
	return nil
}

// liveHeap adds what the last collection found in use. The usual figures include garbage, which hides a slow leak.
var liveHeap = collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:bytes$`)})

// samples are the broker's metrics at one scrape.
type samples []prometheus.Metric

// Describe names no metric beforehand, which the library calls an unchecked collector.
func (s *samples) Describe(chan<- *prometheus.Desc) {}

func (s *samples) Collect(out chan<- prometheus.Metric) {
	for _, m := range *s {
		out <- m
	}
}

// gauge adds a sample. Its labels are names and values in turn.
func (s *samples) gauge(name, help string, value int64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

func (s *samples) counter(name, help string, value int64, labels ...string) {
	s.add(prometheus.CounterValue, name, help, value, labels)
}

func (s *samples) add(kind prometheus.ValueType, name, help string, value int64, labels []string) {
	named := prometheus.Labels{}
	for pair := range slices.Chunk(labels, 2) {
		named[pair[0]] = strings.ToValidUTF8(pair[1], "\uFFFD")
	}
	*s = append(*s, prometheus.MustNewConstMetric(prometheus.NewDesc("bridge_"+name, help, nil, named), kind, float64(value)))
}

func (s *samples) addUsage(u operator.Usage) {
	for resource, g := range map[string]operator.Gauge{"memory": u.Memory, "store": u.Store, "temp": u.Temp} {
		s.gauge("used_bytes", "Bytes that count against a broker limit.", g.Used, "resource", resource)
		if g.Limit > 0 {
			s.gauge("limit_bytes", "A broker limit; absent if there is none.", g.Limit, "resource", resource)
		}
	}
}

func (s *samples) addAccess(o Options) {
	if o.FailedLogins != nil {
		for kind, n := range o.FailedLogins() {
			s.counter("login_failures_total", "Logins that did not succeed.", n, "protocol", kind.Protocol, "reason", string(kind.Reason))
		}
	}
	if o.CertificateExpiry != nil {
		s.gauge("tls_certificate_expiry_timestamp_seconds", "When the served certificate expires.", o.CertificateExpiry().Unix())
	}
}

func (s *samples) addComponents(o Options) {
	if o.Components == nil {
		return
	}
	for domain, attached := range o.Components() {
		s.gauge("xmpp_component_up", "1 while a domain is attached to the other XMPP server.", oneIf(attached), "domain", domain)
	}
}

// reasons get their series from the start, because an alert on an increase misses a series' first sample.
var reasons = []core.Reason{
	core.Expired, core.Overflowed, core.Rejected, core.MaxDeliveries, core.NoConsumers, core.Undeliverable, core.Denied,
}

func (s *samples) addStats(stats operator.Stats) {
	for protocol, t := range stats.Protocols {
		s.gauge("clients", "Connected clients.", t.Clients, "protocol", protocol)
		s.counter("received_messages_total", "Messages that clients have published.", t.Received, "protocol", protocol)
		s.counter("received_bytes_total", "Bytes that clients have published.", t.ReceivedBytes, "protocol", protocol)
		s.counter("sent_messages_total", "Messages written to clients.", t.Sent, "protocol", protocol)
		s.counter("sent_bytes_total", "Bytes written to clients.", t.SentBytes, "protocol", protocol)
	}
	s.gauge("blocked_clients", "Publishers that a limit holds back.", stats.Blocked)
	s.gauge("subscriptions", "Subscriptions to topics.", stats.Subscriptions)
	s.gauge("retained_messages", "Retained messages.", stats.Retained)
	s.gauge("queues", "Named queues and backlogs.", stats.Queues)
	s.counter("refused_messages_total", "Publishes that were refused.", stats.Refused)
	s.counter("format_failures_total", "Times that a message did not fit a format.", stats.FormatFailures)
	s.counter("store_syncs_total", "Batches synced to disk.", stats.Syncs)
	s.addReasons("dead_messages_total", "Messages moved to a dead store.", stats.Dead)
	s.addReasons("dropped_messages_total", "Messages dropped with no dead store to take them.", stats.Dropped)
}

func (s *samples) addReasons(name, help string, counts map[core.Reason]int64) {
	all := byReason(counts)
	for _, reason := range reasons {
		all[string(reason)] = counts[reason]
	}
	for reason, n := range all {
		s.counter(name, help, n, "reason", reason)
	}
}

func (s *samples) addLargeBacklogs(backlogs []api.LargeBacklog) {
	for _, b := range backlogs {
		s.gauge("large_backlog_bytes", "One of the largest backlogs, while backlogs fill over half of their share of the store.",
			b.Bytes, "queue", b.Name, "rule", b.Rule)
		s.gauge("large_backlog_blocking", "1 while publishes that would enter that backlog wait or are refused.", oneIf(b.Blocking), "queue", b.Name)
	}
}

func (s *samples) addQueues(sum operator.QueueSummary) {
	s.gauge("held_messages", "Failed messages that wait for room in a dead store, in all queues together.", sum.Held)
	for state, n := range map[string]int64{"ready": sum.Ready, "delayed": sum.Delayed, "unacked": sum.Unacked} {
		s.gauge("queued_messages", "Messages in all queues together.", n, "state", state)
	}
	all := sum.Groups[operator.AllQueues]
	s.gauge("queues_without_series", "Queues that are not among the deepest, and have no series of their own.", int64(all.Total-len(all.Items)))
	for _, q := range all.Items {
		s.addQueue(q.QueueStats)
	}
}

func (s *samples) addQueue(q operator.QueueStats) {
	for state, n := range map[string]int64{"ready": q.Ready, "delayed": q.Delayed, "unacked": q.Unacked} {
		s.gauge("queue_messages", "Messages in a queue.", n, "queue", q.Name, "state", state)
	}
	for outcome, n := range map[string]int64{"acked": q.Acked, "purged": q.Purged, "dead": q.Dead, "dropped": q.Dropped} {
		s.counter("queue_left_total", "Messages that have left a queue.", n, "queue", q.Name, "outcome", outcome)
	}
	s.counter("queue_enqueued_total", "Messages that have entered a queue.", q.Enqueued-q.Recovered, "queue", q.Name)
	s.gauge("queue_held_messages", "Those of a queue's delayed messages that wait for room in its dead store.", q.Held, "queue", q.Name)
	s.gauge("queue_bytes", "Bytes in a queue.", q.Bytes, "queue", q.Name)
	s.gauge("queue_consumers", "Consumers of a queue.", q.Consumers, "queue", q.Name)
}

func (s *samples) addLinks(links []link.Status) {
	for _, l := range links {
		s.gauge("link_up", "1 while a link is connected.", oneIf(l.State.Up()), "link", l.Name)
		for _, state := range link.States {
			s.gauge("link_state", "1 for the state that a link is in.", oneIf(l.State == state), "link", l.Name, "state", string(state))
		}
		s.gauge("link_held_topics", "Topics that wait because the remote refuses them.", l.HeldTopics, "link", l.Name)
		s.counter("link_retries_total", "Refusals after which a link kept the message.", l.Retries, "link", l.Name)
		s.counter("link_sessions_lost_total", "Times that the remote had forgotten a link's session.", l.SessionsLost, "link", l.Name)
		if l.SessionExpiry != nil {
			s.gauge("link_session_expiry_seconds", "How long the remote keeps a link's session, if it has set a limit.",
				int64(*l.SessionExpiry), "link", l.Name)
		}
		s.gauge("link_waiting_messages", "Messages that wait for the remote's confirmation.", l.Waiting, "link", l.Name)
		s.counter("link_connects_total", "Times that a link has connected.", l.Connects, "link", l.Name)
		for outcome, n := range map[string]int64{"sent": l.Sent, "received": l.Received, "refused": l.Refused, "echo": l.Echoes} {
			s.counter("link_messages_total", "Messages that a link has handled.", n, "link", l.Name, "outcome", outcome)
		}
		if l.LastError != "" {
			s.gauge("link_last_error_timestamp_seconds", "When a link last failed, and why.",
				l.LastErrorAt.Unix(), "link", l.Name, "error", errorLabel(l.LastError))
		}
	}
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// localAddress is the part of a network error that differs on each attempt.
var localAddress = regexp.MustCompile(`\S+:\d+->`)

// errorLabel makes the same failure give the same series.
func errorLabel(text string) string {
	return string(clip([]byte(localAddress.ReplaceAllString(text, "")), 200))
}
