package scale

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"bridge/integration/internal/harness"
	"bridge/integration/internal/peer"
)

// list measures a command that prints at least n rows.
func list(b *testing.B, broker *harness.Broker, n int, args ...string) {
	measure(b, broker, func() {
		if result := broker.Run(args...); strings.Count(result.Stdout, "\n") <= n {
			b.Fatalf("it printed too little: %.200s%s", result.Stdout, result.Stderr)
		}
	})
}

func BenchmarkListQueues(b *testing.B) {
	atBothSizes(b, 6000, func(b *testing.B, n int) {
		broker := harness.Start(b, "")
		connect(b, broker, "filler").exchange(each(n, "$queue/jobs-%d", publish)...)
		b.Run("all", func(b *testing.B) { list(b, broker, n, "queues") })
		b.Run("glob", func(b *testing.B) { list(b, broker, n, "queues", "*s-*") })
	})
}

func BenchmarkListTopics(b *testing.B) {
	atBothSizes(b, 6000, func(b *testing.B, n int) {
		broker := harness.Start(b, "")
		connect(b, broker, "filler").exchange(each(n, "site/%d/temp", retain)...)
		list(b, broker, n, "topics", "site/+/temp", "--listen", "0")
	})
}

func BenchmarkListUsers(b *testing.B) {
	atBothSizes(b, 3000, func(b *testing.B, n int) {
		users := each(n, "  - {name: user-%d, password: secret-enough}\n", strings.Clone)
		broker := harness.Start(b, "users:\n  - {name: ops, password: secret-enough, admin: true}\n"+strings.Join(users, ""))
		broker.Env = append(broker.Env, "BRIDGE_USER=ops", "BRIDGE_PASSWORD=secret-enough")
		list(b, broker, n, "users")
	})
}

// connectAll gives each client a subscription of its own, and one that all have.
func connectAll(b *testing.B, broker *harness.Broker, n int) []client {
	return each(n, "device-%d", func(id string) client {
		c := connect(b, broker, id)
		c.exchange(subscribe("devices/"+id+"/#", "devices/all"))
		return c
	})
}

func closeAll(clients []client) {
	for _, c := range clients {
		c.close()
	}
}

func BenchmarkListClients(b *testing.B) {
	atBothSizes(b, 1500, func(b *testing.B, n int) {
		broker := harness.Start(b, "")
		defer closeAll(connectAll(b, broker, n))
		list(b, broker, n, "clients")
	})
}

func BenchmarkConnectAndDisconnect(b *testing.B) {
	atBothSizes(b, 1000, func(b *testing.B, n int) {
		broker := harness.Start(b, "")
		measure(b, broker, func() { closeAll(connectAll(b, broker, n)) })
	})
}

func BenchmarkSubscribeToManyFilters(b *testing.B) {
	atBothSizes(b, 6000, func(b *testing.B, n int) {
		broker := harness.Start(b, "")
		request := subscribe(each(n, "site/+/%d", strings.Clone)...)
		measure(b, broker, func() {
			c := connect(b, broker, "reader")
			c.exchange(request)
			c.close()
		})
	})
}

// withSessions returns a broker that has yet to start.
func withSessions(b *testing.B, config string, n int) *harness.Broker {
	broker := harness.New(b, config)
	storeSessions(b, broker, n)
	return broker
}

func BenchmarkRestartWithSessions(b *testing.B) {
	empty := harness.Start(b, "")
	base := peer.AnonymousMemory(empty.PID())
	atBothSizes(b, 10_000, func(b *testing.B, n int) {
		broker := withSessions(b, "", n)
		var spent time.Duration
		var memory int64
		for b.Loop() {
			broker.Start()
			b.StopTimer()
			time.Sleep(time.Second) // for what follows the start
			spent, memory = spent+cpuTime(b, broker), peer.AnonymousMemory(broker.PID())
			broker.Stop()
			b.StartTimer()
		}
		reportCPU(b, spent)
		b.ReportMetric(float64(memory)/(1<<20), "MB")
		b.ReportMetric(float64(memory-base)/float64(n), "B/session")
	})
}

// BenchmarkAmongSessions measures what monitoring systems and the console ask for again and again, and a reload.
func BenchmarkAmongSessions(b *testing.B) {
	const config = `
users:
  - {name: ops, password: secret-enough, admin: true}
  - {name: ann, password: secret-enough, allow: [{queue: "mqtt:Device-1*", actions: [browse]}]}
anonymous: {allow: [{actions: [publish, subscribe], topic: "#", queue: bystander}]}
`
	atBothSizes(b, 10_000, func(b *testing.B, n int) {
		broker := withSessions(b, config, n)
		broker.Env = append(broker.Env, "BRIDGE_USER=ops", "BRIDGE_PASSWORD=secret-enough")
		broker.Start()
		time.Sleep(time.Second) // for what follows the start
		for _, r := range []struct{ name, user, path string }{
			{"metrics", "ops", "/metrics"},
			{"metrics of a user", "ann", "/metrics"},
			{"page", "ops", "/api/v1/queues"},
			{"later page", "ops", "/api/v1/queues?after=mqtt:Device-5"},
			{"page by glob", "ops", "/api/v1/queues?match=*e-*9"},
			{"page by search", "ops", "/api/v1/queues?search=e-99"},
			{"page of a user", "ann", "/api/v1/queues"},
			{"overview", "ops", "/api/v1/stats"},
			{"attention", "ops", "/api/v1/attention"},
			{"dead stores", "ops", "/api/v1/dead-stores"},
			{"one client", "ops", "/api/v1/clients/Device-5"},
			{"page of offline", "ops", "/api/v1/clients?offline=true"},
		} {
			b.Run(r.name, func(b *testing.B) {
				admin := peer.Admin{Addr: r.user + ":secret-enough@" + broker.Addr("admin")}
				measure(b, broker, func() {
					_, err := admin.Do(http.MethodGet, r.path, "")
					peer.Check(b, err)
				})
			})
		}
		b.Run("all offline", func(b *testing.B) { list(b, broker, n, "clients", "--offline") })
		b.Run("reload", func(b *testing.B) { list(b, broker, 0, "reload") })
	})
}

func BenchmarkSessionsExpire(b *testing.B) {
	atBothSizes(b, 10_000, func(b *testing.B, n int) {
		var spent time.Duration
		for b.Loop() {
			broker := withSessions(b, "mqtt: {session_expiry: 4s}", n)
			broker.Start()
			time.Sleep(time.Second) // for what follows the start
			before, stop := cpuTime(b, broker), func() {}
			if *bystander {
				stop = watch(b, broker)
			}
			for left := n; left > 1; time.Sleep(500 * time.Millisecond) { // one may be the bystander's
				stats, err := peer.AdminOf(broker).Stats()
				peer.Check(b, err)
				left = stats.Queues
			}
			stop()
			spent += cpuTime(b, broker) - before
			b.ReportMetric(float64(peer.AnonymousMemory(broker.PID()))/(1<<20), "MB")
			broker.Stop()
		}
		reportCPU(b, spent)
	})
}
